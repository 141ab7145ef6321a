"""`ty.TextGame`, and the spaces of strings and of JSON."""

import json
import random

import pyarrow.parquet as pq
import pytest
from commands import SUPPORT, json_lines, trialyard
from helpers import play
from hypothesis import given, settings
from hypothesis import strategies as st
from text_games import Echo, Guess, Perfect, Sticks

import trialyard as ty
from trialyard.spec.spaces.json_schema import simplified
from trialyard.spec.spaces.json_space import space_for


def test_a_game_in_one_file_is_run_shown_replayed_and_exported(server, tmp_path):
    server.script = lambda request: (
        "<Action> two" if len(request["messages"]) == 2 and not server.requests[1:] else "<Action> **1**"
    )
    arguments = "run", "text_games:Guess", "--actor", "llm:m", "--config", "high=1", "--id", "one", "--json"
    (result,) = json_lines(trialyard(*arguments, cwd=SUPPORT))
    assert (result["end"]["reason"], result["actors"][0]["rejected"], result["ticks"]) == ("completed", 1, 2)
    system, user = (message["content"] for message in server.requests[0]["messages"])
    assert system.endswith("Guess my number.") and user.startswith(
        "It is from 1 to 1.\nYour guess?\n\nAn action is plain"
    )
    assert "    Your guess?" in trialyard("trials", "show", "one").stdout
    trialyard("replay", "one", "--verify", cwd=SUPPORT)
    trialyard("export", "--format", "parquet", tmp_path / "rows.parquet")
    assert pq.read_table(tmp_path / "rows.parquet").to_pydict()["action"][-1] == "1"


async def test_a_served_game_keeps_its_defaults_for_a_client_that_has_no_copy_of_it(embedded):
    async with ty.Service(environments={"guess": Guess}, port=0) as service:
        params = await ty.threaded(ty.game)(service.endpoint, tries=2)
        _, history = await play(embedded, params)
    assert history[0].observations == {"player": "It is from 1 to 8.\nYour guess?"}


def test_the_command_serves_one_and_evaluates_on_it(spawn):
    address = spawn("trialyard", "serve", "text_games:Sticks", "--port", 0).wait_for("grpc://").split("grpc://")[1]
    target = f"grpc://{address.split()[0].rstrip('.,')}"
    agents = "--actor", "text_games:Perfect", "--actor", "random"
    (report,) = json_lines(trialyard("eval", target, *agents, "--trials", 40, "--seed", 1, "--json"))
    assert report["agents"][0]["rating"] > report["agents"][1]["rating"]


async def test_a_served_game_takes_any_number_of_players_in_its_range(embedded):
    async with ty.Service(environments={"sticks": Sticks}, port=0) as service:
        params = await ty.threaded(ty.game)(f"grpc://127.0.0.1:{service.port}/sticks", players=4)
        result, _ = await play(embedded, params)
    assert (result.end.reason, len(result.actors)) == ("completed", 4)


async def test_the_number_of_players_is_chosen_within_the_games_range(embedded):
    result, _ = await play(embedded, ty.game(Sticks, players=3).with_actors(Perfect))
    assert [actor.name for actor in result.actors] == ["player_0", "player_1", "player_2"]
    assert sorted(actor.outcome for actor in result.actors) == ["loss", "loss", "win"]
    assert result.environment == "text_games:Sticks"
    with pytest.raises(ty.InputError, match="players is from 2 to 4, not 5"):
        ty.game(Sticks, players=5)


@pytest.mark.parametrize("reply", ["<Action> Take two.", '<Action> "take two"', "**<Action> take two**"])
async def test_a_listed_move_is_found_whatever_its_case_and_decoration(embedded, server, reply):
    server.script = lambda _: reply
    _, history = await play(embedded, ty.game(Sticks).with_actors("llm:m").replace(max_steps=1))
    assert history[0].actions == {"player_0": "take two"}


@pytest.mark.parametrize(
    ("reply", "action"),
    [(' "Not [0]."\n<Action> [4] ', ' "Not [0]."\n<Action> [4] '), ("<think>[0]?</think>\n[4]", "[4]")],
)
async def test_a_game_that_reads_replies_itself_gets_them_whole(embedded, server, reply, action):
    server.script = lambda _: reply
    _, history = await play(embedded, ty.game(Echo).with_actors("llm:m"))
    assert history[0].actions == {"player": action}
    assert server.requests[0]["messages"][-1]["content"] == "Say something."


@pytest.mark.parametrize(
    ("attributes", "cause"),
    [
        ({"players": 0}, "players is a number, a range or a list of names, not 0"),
        ({"players": "ab"}, "players is a number"),
        ({"players": ["a"], "judges": ["a"]}, "two seats are named 'a'"),
        ({"settings": {"words": ["a"]}}, "the setting 'words' is a str, int, float or bool, not a list"),
        ({"settings": {"a b": 1}}, "cannot be the name of a setting"),
    ],
)
def test_a_mistake_in_the_class_is_named(attributes, cause):
    with pytest.raises(ty.InputError, match=f"in Wrong, .*{cause}"):
        ty.game(type("Wrong", (ty.TextGame,), attributes))


def test_another_kind_of_class_or_an_unknown_setting_is_refused():
    with pytest.raises(ty.InputError, match=r"'helpers:Table' is not a ty\.TextGame"):
        ty.game("helpers:Table")
    with pytest.raises(ty.InputError, match=r"has no field 'hihg'.*high"):
        ty.game(Guess, hihg=3)


@settings(derandomize=True, max_examples=200, deadline=None)
@given(st.text() | st.text('", \n\\a'))
def test_any_string_comes_back_from_its_bytes_and_its_text(text):
    space = space_for('{"type": "string"}')
    assert space.decode(space.encode(text)) == space.from_text(space.to_text(text)) == text


def order_space():
    import enum
    import typing

    import pydantic

    class Side(enum.Enum):
        BUY, SELL = "buy now", "sell"

    class Leg(pydantic.BaseModel):
        size: int = pydantic.Field(gt=10, le=12)
        rest: "Leg | None" = None

    class Order(pydantic.BaseModel, extra="forbid"):
        side: Side
        legs: list[Leg] = pydantic.Field(min_length=1)
        at: tuple[int, float]
        kind: typing.Literal["limit"] = "limit"
        note: str | None = "none"
        urgent: bool = False

    return Order, space_for(json.dumps(simplified(Order.model_json_schema())))


def test_values_drawn_from_a_schema_are_valid_and_survive_as_bytes_and_text():
    model, space = order_space()
    rng = random.Random(0)
    for value in (space.sample(rng) for _ in range(100)):
        model.model_validate(value)
        assert space.decode(space.encode(value)) == space.from_text(space.to_text(value)) == value


def test_text_is_read_as_the_type_that_the_schema_wants():
    _, space = order_space()
    typed = space.from_text("side=SELL, legs=[{size: '11'}], at=[1, 2], note=007, urgent=yes")
    assert typed == {"side": "sell", "legs": [{"size": 11}], "at": [1, 2.0], "note": "007", "urgent": True}
    with pytest.raises(ty.InputError, match="there is no field 'sid'"):
        space.from_json({"sid": "sell"})
