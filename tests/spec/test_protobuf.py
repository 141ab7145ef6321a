"""Valid protobuf, of any syntax, is read as what it says."""

import json
import random

import pyarrow.parquet as pq
import pytest
from commands import json_lines, trialyard
from google.protobuf import json_format
from records import lines, record

import trialyard as ty
from trialyard import pb
from trialyard.spec.protos.sampling import fill_at_random
from trialyard.spec.protos.to_json import to_json

SYNTAXES = {"proto3": 'syntax = "proto3";', "proto2": 'syntax = "proto2";', "editions": 'edition = "2023";'}
PROTO = """
package odd;
import "google/protobuf/any.proto";
import "google/protobuf/struct.proto";
import "google/protobuf/timestamp.proto";
enum Colour { UNKNOWN = 0; RED = 1; BLUE = 2; }
message Seen {
  ? int32 count = 1; ? Colour colour = 2; ? google.protobuf.Any held = 3; ? google.protobuf.Timestamp at = 4;
  ? google.protobuf.Value value = 5; repeated Colour colours = 6;
}
message Move { ? int32 from_peg = 1; ? int32 to_peg = 2; repeated Colour code = 3; }
message Config { ? int32 size = 1; }
"""
TRIAL = """
import: {proto: [odd.proto]}
environment: {config_type: odd.Config}
actor_classes: [{name: player, observation: {space: odd.Seen}, action: {space: odd.Move}}]
bounds: {odd.Move.code: {length: size}}
trial_params:
  environment: {implementation: "test_protobuf:Odd", config: {size: 5}}
  actors: [{name: it, actor_class: player, implementation: random, endpoint: local}]
"""


class Odd(ty.Environment):
    def reset(self, trial):
        seen = trial.spec.message("odd.Seen").FromString(b"\x08\x05\x10\x07\x30\x01\x30\x09")  # colours 7, 1 and 9
        seen.held.type_url, seen.held.value = "type.example.com/far.Away", b"\x08\x01"
        seen.at.seconds, seen.value.number_value = 2**50, float("inf")
        self.view = {"it": seen}
        return ty.Step(self.view)

    def step(self, actions):
        return ty.Step(self.view, done=True)


@pytest.fixture(params=SYNTAXES)
def odd(request, tmp_path):
    label = "optional" if request.param == "proto2" else ""
    (tmp_path / "odd.proto").write_text(SYNTAXES[request.param] + PROTO.replace("?", label))
    (tmp_path / "trial.yaml").write_text(TRIAL)
    return ty.TrialParams.load(tmp_path / "trial.yaml")


def test_values_that_json_has_no_form_for_are_shown_and_exported(odd, tmp_path):
    (result,) = record(odd)
    expected = {
        "count": 5,
        "colour": 7,
        "held": {"@type": "type.example.com/far.Away", "@base64": "CAE="},
        "at": {"seconds": str(2**50), "nanos": 0},
        "value": {"number_value": "Infinity"},
        "colours": ["RED", 9],
    }
    assert (
        json_lines(trialyard("trials", "show", result.id, "--json"))[0]["history"][0]["observations"]["it"] == expected
    )
    ty.export(tmp_path / "rows.jsonl")
    assert lines(tmp_path / "rows.jsonl")[0]["observation"] == expected
    ty.export(tmp_path / "rows.parquet")
    (seen,) = pq.read_table(tmp_path / "rows.parquet")["observation"].to_pylist()
    assert (seen["colour"], seen["colours"], json.loads(seen["held"])) == ("7", ["RED", "9"], expected["held"])


def test_a_move_that_leaves_a_field_out_is_refused_and_each_move_reads_back(odd):
    space = odd.spec.actor_classes["player"].action_space
    for text in ("from_peg=1", '{"from_peg": 1}'):
        with pytest.raises(ty.InputError, match="to_peg must be given"):
            space.from_text(text)
    for move in (space.message_class(from_peg=1), space.message_class(from_peg=1, to_peg=0), space.message_class()):
        assert space.from_text(space.to_text(move)) == move


@pytest.mark.parametrize("size", [0, 5])
async def test_random_moves_and_the_schema_follow_a_length_from_the_config(odd, remote, size):
    schemas = []

    class Looking(ty.Actor):
        def act(self, turn):
            schemas.append(turn.seat.action_space.schema()["properties"]["code"])
            return turn.seat.action_space.sample(turn.rng)

    for actor in ("random", Looking):
        for trial in await remote.start_many(odd.with_config(size=size).with_actors(actor).replace(seed=0).series(10)):
            await trial.result()
            code = (await trial.history())[0].actions["it"].code
            assert len(code) == size and 0 not in code
    assert {(schema["minItems"], schema["maxItems"]) for schema in schemas} == {(size, size)}


def test_ordinary_messages_have_protobufs_own_json():
    rng = random.Random(0)
    for kind in [pb.TrialInfo, pb.Record, pb.Batch, pb.Spec] * 50:
        fill_at_random(message := kind(), rng, {})
        options = {"preserving_proto_field_name": True, "always_print_fields_with_no_presence": True}
        assert to_json(message) == json_format.MessageToDict(message, **options)
