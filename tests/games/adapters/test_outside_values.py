"""What another library's game, schema or error holds reaches the other side as it was, or is refused by name."""

import json
import random
import string
from contextlib import closing
from urllib.parse import quote

import gymnasium
import jsonschema
import minari
import numpy as np
import pydantic
import pytest
from gymnasium import spaces

import trialyard as ty
from trialyard.agents.llm.tools import Toolbox
from trialyard.games.adapters.spaces import describe
from trialyard.spec.schema_spec import schema_spec
from trialyard.spec.spaces.json_schema import simplified
from trialyard.spec.spaces.json_space import space_for
from trialyard.spec.spec import compiled
from trialyard.wire.status_text import status_text


class Shows(gymnasium.Env):
    """Shows seeded samples of a space for two steps, with the infos that it is given."""

    action_space = spaces.Discrete(2)

    def __init__(self, space, infos=({}, {}, {})):
        self.observation_space = space
        self.infos = infos

    def reset(self, *, seed=None, options=None):
        self.observation_space.seed(0)
        self.time = 0
        return self.observation_space.sample(), self.infos[0]

    def step(self, action):
        self.time += 1
        return self.observation_space.sample(), 0.0, self.time == 2, False, self.infos[self.time]


def record(space, *infos):
    with closing(ty.GymnasiumEnv(lambda: Shows(space, *infos))) as env:
        env.reset(seed=1)
        env.step(0)
        env.step(0)


SPACES = [
    spaces.Text(6, min_length=2, charset="TGCA"),
    spaces.Text(6, charset=string.printable),
    spaces.Dict([("z", spaces.Text(3, charset="ba")), ("a", spaces.Discrete(3, start=-7))]),
    spaces.Tuple([spaces.Discrete(3, start=5, dtype=np.uint8), spaces.MultiBinary([2, 3])]),
    spaces.MultiDiscrete([[2, 3], [4, 5]], dtype=np.int16, start=[[1, -1], [0, 9]]),
    spaces.MultiBinary(3),
    spaces.Box(0, 1, (2,), np.float16),
    spaces.Box(-np.inf, np.inf, (2,), np.int32),
    spaces.Box(0, np.inf, (2,), np.int64),
]


@pytest.mark.parametrize("space", SPACES, ids=range(len(SPACES)))
def test_a_bridges_space_is_the_games_own_and_flattens_alike(space):
    with closing(ty.GymnasiumEnv(lambda: Shows(space))) as env:
        assert env.observation_space == space
        through_bridge = spaces.flatten(env.observation_space, env.reset(seed=1)[0])
    direct = spaces.flatten(space, Shows(space).reset()[0])
    assert through_bridge.dtype == direct.dtype
    assert through_bridge.tolist() == direct.tolist()


def test_characters_that_came_as_a_set_are_sorted_whichever_gymnasium_it_is():
    space = spaces.Text(4)
    space._char_list = tuple(space.character_set)  # as before Gymnasium 1.4
    assert describe(space, "").characters == "".join(sorted(space.character_set))


def test_a_record_with_sorted_characters_is_still_of_the_same_game():
    def spec(charset):
        return compiled(ty.game(lambda: Shows(spaces.Tuple([spaces.Text(4, charset=charset)]))).spec)

    assert spec("ACGT").mismatch(spec("TGCA")) is None
    assert spec("ACGT").mismatch(spec("ACGU"))


class Plain(Shows):
    """Has neither a `render_mode` argument nor modes in its metadata."""

    def __init__(self):
        super().__init__(spaces.Discrete(2))

    def render(self):
        return f"{self.render_mode} at {self.time}"


class FixedMode(Plain):
    render_mode = "ansi"


class ListedMode(Plain):
    metadata = {"render_modes": ["ansi"], "render_fps": 1}  # noqa: RUF012


def passes_arguments_on(**arguments):
    return ListedMode(**arguments)


def fails_with_a_mode(render_mode=None):
    if render_mode:
        raise TypeError("the font is no string")
    return ListedMode()


def play_reading_text(name):
    texts = []

    class Reader(ty.Actor):
        uses = ("text",)

        def act(self, turn):
            texts.append(turn.text)
            return 0

    with ty.embedded() as client:
        end = client.start(ty.game(f"gymnasium:{__name__}:{name}").with_actors(Reader)).result().end
    return end, texts


@pytest.mark.parametrize("name", ["FixedMode", "ListedMode", "passes_arguments_on"])
def test_a_game_with_no_render_mode_argument_is_rendered(name):
    end, texts = play_reading_text(name)
    assert end.ok
    assert texts == ["ansi at 0", "ansi at 1"]


def test_a_game_with_no_modes_is_played_and_one_that_fails_in_its_mode_says_so():
    assert play_reading_text("Plain")[0].ok
    assert "the font is no string" in play_reading_text("fails_with_a_mode")[0].detail


@pytest.mark.parametrize("letter", ["a", "%", "\n", "\u00e9", "\u8a66", "\U0001f600", "\ud800"], ids=ascii)
def test_a_status_keeps_both_ends_of_a_long_text_within_the_limit_on_metadata(letter):
    text = status_text(f"the name '{letter * 9000}' is unknown")
    assert text.startswith("the name '")
    assert text.endswith("' is unknown")
    assert len(quote(text, safe=string.punctuation.replace("%", "") + " ")) <= 4000


async def test_a_long_error_in_any_script_reaches_the_client_as_its_own_kind(remote):
    for letter in "a%\u8a66\U0001f600":
        with pytest.raises(ty.NotFoundError, match=f"there is no trial '{letter}"):
            await remote.get(letter * 5000)
    with pytest.raises(ty.NotFoundError, match=r"^there is no trial '\u8a66{100}'$"):
        await remote.get("\u8a66" * 100)


@pytest.fixture
def root(tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "datasets"))
    return tmp_path / "datasets"


def exported(root):
    ty.export(root / "mine-v0", format="minari")
    return minari.load_dataset("mine-v0")


@pytest.mark.parametrize(
    "name", ["mine", "my.set-v0", "a/mine-v0", "data/mine-v0", "first-v0/mine-v0", "-v0", "a b-v1"]
)
def test_a_name_that_minari_cannot_list_is_refused(root, name):
    record(spaces.Discrete(2))
    ty.export(root / "first-v0", format="minari")
    with pytest.raises(ty.InputError, match="Minari cannot list"):
        ty.export(root / name, format="minari")
    assert list(minari.list_local_datasets()) == ["first-v0"]


def test_a_namespace_that_is_a_link_is_part_of_the_id(root, tmp_path):
    record(spaces.Discrete(2))
    root.mkdir()
    (tmp_path / "disk").mkdir()
    (root / "ours").symlink_to(tmp_path / "disk")
    ty.export(root / "ours/mine-v0", format="minari")
    assert list(minari.list_local_datasets()) == ["ours/mine-v0"]


@pytest.mark.parametrize("key", ["arm/joint", "/top", "", ".", "a\0b"], ids=ascii)
def test_a_key_that_hdf5_cannot_hold_is_refused_by_name(root, key):
    record(spaces.Tuple([spaces.Dict({key: spaces.Discrete(2)})]))
    with pytest.raises(ty.InputError) as refusal:
        exported(root)
    assert repr(key) in str(refusal.value)
    assert not list(root.glob("*"))


class WithNul(spaces.Text):
    def sample(self):
        return "a\0a"


@pytest.mark.parametrize("space", [WithNul(3, charset="a\0"), spaces.Box(0, 1, (0,))], ids=["nul", "empty"])
def test_a_value_that_hdf5_cannot_hold_is_refused(root, space):
    record(space)
    with pytest.raises(ty.InputError, match="Minari cannot hold"):
        exported(root)


def test_minari_keeps_a_texts_order_and_tells_two_orders_apart(root):
    record(spaces.Dict({"..": spaces.Text(4, charset="TGCA")}))
    assert exported(root).observation_space[".."].character_list == tuple("TGCA")
    record(spaces.Dict({"..": spaces.Text(4, charset="ACGT")}))
    with pytest.raises(ty.InputError, match="other spaces"):
        ty.export(root / "both-v0", format="minari")


def test_an_info_that_is_missing_only_at_reset_stays_beside_its_observation(root):
    def info(time):
        return {"x": np.float32(time), "won": time == 2, "cost": {"fuel": [time, 0]}, "word": "ab"[:time], "all": time}

    record(spaces.Discrete(2), [{"all": 7}, info(1), info(2)])
    dataset = exported(root)
    infos = dataset[0].infos
    assert infos["trialyard_played_by"].tolist() == [b"", b"actor", b"actor"]
    np.testing.assert_array_equal(infos["x"], np.array([np.nan, 1, 2], np.float32), strict=True)
    np.testing.assert_array_equal(infos["won"], np.array([False, False, True]), strict=True)
    assert infos["cost"]["fuel"].tolist() == [[0, 0], [1, 0], [2, 0]]
    assert infos["word"].tolist() == [b"", b"a", b"ab"]
    assert infos["all"].tolist() == [7, 1, 2]
    (metadata,) = dataset.storage.get_episode_metadata([0])
    assert list(metadata["infos_missing_at_reset"]) == ["x", "won", "cost/fuel", "word"]


def test_an_info_that_minari_would_change_is_named(root, caplog):
    def info(number):
        return {"deep": {"id": number, "a\0b": 1}, "huge": 1e300}

    record(spaces.Discrete(2), [info(0.5), info(2**53 + 1), info(1)])
    infos = exported(root)[0].infos
    assert infos["deep"] == {}
    assert infos["huge"].tolist() == [1e300] * 3
    assert "deep/'a\\x00b', deep/id" in caplog.text


def fields(**properties):
    return {"type": "object", "properties": properties, "required": list(properties)}


class Tree(pydantic.BaseModel):
    size: int
    children: "list[Tree]"
    spare: "Tree | None"


DIGIT = {"type": "integer", "minimum": 3, "maximum": 5}
DRAFT_4 = "http://json-schema.org/draft-04/schema#"
SCHEMAS = {
    "definitions": fields(move={"$ref": "#/definitions/M"}) | {"definitions": {"M": DIGIT}},
    "escaped": fields(move={"$ref": "#/$defs/a~1b%20c"}) | {"$defs": {"a/b c": DIGIT}},
    "a sibling": fields(first=DIGIT, second={"$ref": "#/properties/first"}),
    "anchor": fields(move={"$ref": "#m"}) | {"$defs": {"M": DIGIT | {"$anchor": "m"}}},
    "own id": fields(move={"$id": "urn:move", "$ref": "#/$defs/M", "$defs": {"M": DIGIT}}),
    "tighter": fields(move={"$ref": "#/$defs/M", "minimum": 0, "maximum": 4}) | {"$defs": {"M": DIGIT}},
    "tree": Tree.model_json_schema(),
    "itself": fields(size=DIGIT, rest={"type": "array", "items": {"$ref": "#"}}),
    "sum": {"anyOf": [DIGIT, fields(left={"$ref": "#"}, right={"$ref": "#"})]},
    "one allOf": fields(move={"allOf": [{"$ref": "#/definitions/M"}]}) | {"definitions": {"M": DIGIT}},
    "allOf": {"allOf": [fields(a=DIGIT, b={"type": "number"}), fields(b=DIGIT, c={"enum": [1, 2]})]},
    "closed": {"allOf": [fields(a=DIGIT) | {"additionalProperties": False}, {"properties": {"b": DIGIT}}]},
    "nullable": fields(a=DIGIT | {"type": ["integer", "null"]}, b={"type": ["string", "boolean", "null"]}),
    "not nullable": fields(a={"allOf": [{"type": ["integer", "null"]}, DIGIT]}),
    "only null": fields(a={"anyOf": [{"type": "null"}, DIGIT, {"type": "boolean"}]}, b={}),
    "either field": {"properties": {"a": DIGIT, "b": DIGIT}, "anyOf": [{"required": ["a"]}, {"required": ["b"]}]},
    "old tuple": fields(at={"type": "array", "items": [DIGIT, {"type": "boolean"}]}) | {"$schema": DRAFT_4},
    "old bound": fields(a=DIGIT | {"exclusiveMinimum": True}) | {"$schema": DRAFT_4},
    "below": fields(a={"type": "number", "exclusiveMaximum": -5}, b=DIGIT | {"exclusiveMinimum": 3.5}),
    "set": fields(a={"type": "array", "items": DIGIT, "uniqueItems": True, "minItems": 2}),
    "any items": fields(a={"type": "array", "items": True}),
    "optional pattern": {"type": "object", "properties": {"a": DIGIT, "b": {"type": "string", "pattern": "^X$"}}},
}


@pytest.mark.parametrize("name", SCHEMAS)
@pytest.mark.parametrize("prepare", [simplified, dict], ids=["as OpenEnv's", "as a service's"])
def test_drawn_values_fit_the_schema_as_it_was_written_and_survive_as_text(name, prepare):
    space = space_for(json.dumps(prepare(SCHEMAS[name])))
    validator = jsonschema.validators.validator_for(SCHEMAS[name])(SCHEMAS[name])
    rng = random.Random(0)
    values = [space.sample(rng) for _ in range(40)]
    assert len(set(map(json.dumps, values))) > 1
    for value in values:
        validator.validate(value)
        assert space.from_text(space.to_text(value)) == value


@pytest.mark.parametrize(
    ("field", "named"),
    [
        ({"type": "string", "pattern": "^X$"}, "'pattern'"),
        ({"type": "string", "format": "date"}, "'format'"),
        ({"type": "integer", "multipleOf": 7}, "'multipleOf'"),
        ({"not": DIGIT}, "'not'"),
        ({"type": "decimal"}, "'decimal'"),
        ({"$ref": "#/definitions/Gone"}, "definitions/Gone"),
        ({"$ref": "other.json"}, "other.json"),
        ({"$ref": "#"}, "without end"),
        ({"allOf": [DIGIT, {"type": "string"}]}, "'allOf'"),
        ({"allOf": [DIGIT, {"minimum": 6}]}, "no value"),
        ({"type": "array", "minItems": 10**9}, "100,000 parts"),
    ],
)
def test_what_cannot_be_drawn_is_refused_by_name(field, named):
    with pytest.raises(ty.InputError, match=named):
        space_for(json.dumps(fields(move=field))).sample(random.Random(0))


def test_text_is_read_by_its_type_through_references_and_nullable_types():
    leaf = {"size": "7", "children": [], "spare": None}
    typed = {"size": 7, "children": [], "spare": None}
    for _ in range(4):
        leaf = {"size": "7", "children": [leaf], "spare": leaf}
        typed = {"size": 7, "children": [typed], "spare": typed}
    assert space_for(json.dumps(SCHEMAS["tree"])).from_json(leaf) == typed
    last = {"size": 7, "children": [], "spare": None}
    assert space_for(json.dumps(simplified(SCHEMAS["tree"]))).from_text(json.dumps(last)) == last
    space = space_for(json.dumps(fields(a={"type": ["integer", "null"]}, b={"type": ["string", "null"]})))
    assert space.from_text("a=4, b=007") == {"a": 4, "b": "007"}
    assert space.from_text('{"a": null, "b": null}') == {"a": None, "b": None}


def test_a_record_whose_schema_was_simplified_less_is_still_of_the_same_game():
    def spec(action):
        return compiled(schema_spec(["player"], action=action))

    assert spec(SCHEMAS["nullable"]).mismatch(spec(simplified(SCHEMAS["nullable"]))) is None
    assert spec(SCHEMAS["nullable"]).mismatch(spec(SCHEMAS["allOf"]))


def test_a_models_tool_has_the_definitions_where_its_references_look():
    toolbox = Toolbox(space_for(json.dumps(SCHEMAS["itself"])))
    action = {"size": 3, "rest": [{"size": 3, "rest": [{"size": 3, "rest": []}]}]}
    jsonschema.validate({"action": action}, toolbox.definitions[0]["function"]["parameters"])
    jsonschema.validate({"name": "act", "arguments": {"action": action}}, toolbox.call_schema)
    action["rest"][0]["rest"][0]["size"] = 9
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate({"name": "act", "arguments": {"action": action}}, toolbox.call_schema)


def test_definitions_that_double_at_each_level_stay_small():
    levels = {f"L{n}": fields(a={"$ref": f"#/$defs/L{n + 1}"}, b={"$ref": f"#/$defs/L{n + 1}"}) for n in range(40)}
    schema = simplified({"$ref": "#/$defs/L0", "$defs": levels | {"L40": DIGIT}})
    assert len(json.dumps(schema)) < 2**23


def test_definitions_that_all_refer_to_each_other_stay_small():
    every = fields(**{f"to_{n}": {"$ref": f"#/$defs/L{n}"} for n in range(8)})
    schema = json.loads(json.dumps({"$ref": "#/$defs/L0", "$defs": {f"L{n}": every for n in range(8)}}))
    assert len(json.dumps(space_for(json.dumps(simplified(schema))).schema())) < 50_000
    assert space_for(json.dumps(simplified(schema))).schema() == simplified(schema)


def test_a_schema_that_was_read_rightly_before_is_written_the_same():
    optional = {"anyOf": [{"$ref": "#/$defs/M"}, {"type": "null"}], "default": None, "description": "Outer"}
    schema = {"$defs": {"M": {"const": 1, "description": "Inner", "title": "M"}}, "properties": {"a": optional}}
    expected = '{"properties": {"a": {"description": "Outer", "enum": [1], "default": null, "nullable": true}}}'
    assert json.dumps(simplified(schema)) == expected
