import random
import subprocess
import sys

import pytest
from commands import ROOT, trialyard
from helpers import TABLE

import trialyard as ty
from trialyard.spec.params import params_to_wire
from trialyard.spec.spec import compiled

YAML = (ROOT / "trial.yaml").read_text()
PROTO = (ROOT / "protos/rps.proto").read_text()


def write(folder, yaml=YAML, proto=PROTO, encoding="utf-8", newline="\n"):
    (folder / "protos").mkdir(parents=True, exist_ok=True)
    (folder / "trial.yaml").write_text(yaml, encoding=encoding, newline=newline)
    (folder / "protos/rps.proto").write_text(proto, encoding=encoding, newline=newline)
    return folder / "trial.yaml"


def wire(path):
    params = ty.TrialParams.load(path)
    return compiled(params.spec).wire, params_to_wire(params, None)


@pytest.mark.parametrize(
    ("encoding", "newline"), [("utf-8-sig", "\r\n"), ("utf-16", "\r\n"), ("utf-16-be", "\n"), ("utf-8", "\r")]
)
def test_files_as_people_save_them_read_the_same(tmp_path, encoding, newline):
    assert wire(write(tmp_path / "mes données 1", encoding=encoding, newline=newline)) == wire(ROOT / "trial.yaml")


def test_words_that_yaml_would_convert_stay_names(tmp_path):
    params = ty.TrialParams.load(write(tmp_path, YAML.replace("player_1", "no").replace("player_2", "010")))
    assert [actor.name for actor in params.actors] == ["no", "010"]


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("actor_classes:", "actor_clases:", "did you mean 'actor_classes'"),
        ("rps.Observation", "rps.Observaton", "did you mean 'rps.Observation'"),
        ("target_score: 3", "target_scor: 3", "did you mean 'target_score'"),
        ("target_score: 3", "target_score: three", "whole number"),
        ("target_score: 3", "target_score: -1", "from 0 to"),
        ("protos/rps.proto", "protos/gone.proto", "there is no file"),
        ("name: player_2", "name: player_1", "two participants"),
        ("implementation: heuristic", "name: twice", "given twice"),
        ("implementation: heuristic", "response_timeout: -2", "number of seconds"),
        ("implementation: heuristic", "default_action: ROCK", "optional"),
        ("actor_class: player", "actor_class: playr", "did you mean 'player'"),
        ("grpc://${ENVIRONMENT_HOST:-127.0.0.1}:${ENVIRONMENT_PORT:-9001}", "127.0.0.1:9001", "not an endpoint"),
        ("${ENVIRONMENT_PORT:-9001}", "${NOT_SET_ANYWHERE}", "NOT_SET_ANYWHERE is not set"),
        ("  config_type: rps.TrialConfig", "\tconfig_type: rps.TrialConfig", "tab"),
    ],
)
def test_a_mistake_names_its_file_line_and_cause(tmp_path, old, new, cause):
    path = write(tmp_path, YAML.replace(old, new, 1))
    with pytest.raises(ty.InputError, match=cause) as raised:
        ty.TrialParams.load(path)
    assert (raised.value.file, raised.value.line) == (str(path), YAML[: YAML.index(old)].count("\n") + 1)


def test_a_mistake_in_a_proto_exits_with_2_and_one_line(tmp_path):
    done = trialyard("run", write(tmp_path, proto=PROTO.replace("PlayerState me", "PlayerStat me")), status=2)
    line = PROTO[: PROTO.index("PlayerState me")].count("\n") + 1
    assert done.stderr.startswith(
        f"error: {tmp_path}/protos/rps.proto:{line}: unknown type 'PlayerStat'; did you mean 'PlayerState'?"
    )
    assert done.stderr.count("\n") == 1


def test_aliases_cannot_blow_a_file_up(tmp_path):
    levels = "".join(f"k{n}: &k{n} [{', '.join([f'*k{n - 1}'] * 10)}]\n" for n in range(1, 10))
    with pytest.raises(ty.InputError, match="aliases"):
        ty.Spec.load(write(tmp_path, "k0: &k0 [a]\n" + levels))


def test_the_environment_fills_variables_in(tmp_path, monkeypatch):
    monkeypatch.setenv("AGENT_PORT", "1234")
    assert ty.TrialParams.load(write(tmp_path)).actors[0].endpoint == "grpc://127.0.0.1:1234"


def test_two_specs_may_use_the_same_names(tmp_path):
    other = ty.Spec.load(write(tmp_path, proto=PROTO.replace("Move move = 1;", "string move = 1;")))
    assert other.message("rps.PlayerAction")(move="lizard").move == "lizard"
    assert ty.Spec.load(ROOT / "trial.yaml").message("rps.PlayerAction")(move=2).move == 2


def test_a_proto_imports_its_neighbour_by_either_path(tmp_path):
    proto = PROTO.replace("package rps;", 'package rps; import "extra.proto"; import "google/protobuf/struct.proto";')
    path = write(tmp_path, YAML.replace("- protos/rps.proto", "- protos/rps.proto\n    - protos/extra.proto"), proto)
    (tmp_path / "protos/extra.proto").write_text('syntax = "proto3"; message Extra { int32 n = 1; }')
    assert ty.Spec.load(path).message("Extra")(n=4).n == 4


def test_generated_classes_work_as_well(tmp_path):
    write(tmp_path)
    protoc = [sys.executable, "-m", "grpc_tools.protoc", "-Iprotos", "--python_out=.", "protos/rps.proto"]
    subprocess.run(protoc, cwd=tmp_path, check=True)
    (tmp_path / "mine.py").write_text(
        "import rps_pb2, trialyard as ty\n"
        "class Paper(ty.Actor):\n"
        "    def act(self, turn):\n"
        "        assert isinstance(turn.observation, rps_pb2.Observation)\n"
        "        assert rps_pb2.PlayerAction(move=rps_pb2.PAPER) in turn.legal_actions\n"
        "        return rps_pb2.PlayerAction(move=rps_pb2.PAPER)\n"
    )
    arguments = [
        "--environment",
        "environment_service.main:RockPaperScissors",
        "--actor",
        "mine:Paper",
        "--actor",
        "random",
    ]
    assert "completed" in trialyard("run", "trial.yaml", *arguments, cwd=tmp_path, env={"PYTHONPATH": str(ROOT)}).stdout


def test_options_set_the_seat_its_config_or_its_class():
    (alice, _) = TABLE.with_actors("best=my.module:Net?response_timeout=2&favourite=7&depth=3&api_key=s3").actors
    assert (alice.label, alice.implementation, alice.response_timeout) == ("best", "my.module:Net", 2)
    assert (alice.config.favourite, alice.options) == (7, {"depth": 3, "api_key": "s3"})
    assert TABLE.with_actors("m:N?depth=3&api_key=s3").actors[0].label == "m:N?depth=3"
    with pytest.raises(ty.InputError, match="no option 'favorite'; did you mean 'favourite'"):
        TABLE.with_actors("grpc://127.0.0.1:1/net?favorite=3")


def test_any_message_is_sampled_written_and_read_back():
    space = ty.Spec.load(ROOT / "tests/support/orders/trial.yaml").actor_classes["trader"].action_space
    rng = random.Random(0)
    samples = [space.sample(rng) for _ in range(200)]
    assert {sample.WhichOneof("choice") for sample in samples} == {"place", "cancel", "hold"}
    for sample in samples:
        assert space.from_text(space.to_text(sample)) == space.decode_strictly(space.encode(sample)) == sample
