"""`openenv:`, against a real server."""

import asyncio
import json
import random

import pyarrow.parquet as pq
import pytest
from commands import ROOT, Process, trialyard
from helpers import free_ports, play
from own_environments import python_for

import trialyard as ty

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def target():
    process = Process(python_for("openenv"), ROOT / "tests/support/openenv_server.py")
    yield process.wait_for("openenv:")
    process.close()


@pytest.fixture(scope="module")
def tool_games():
    process = Process(python_for("openenv"), ROOT / "tests/support/openenv_tools_server.py")
    yield process.wait_for("openenv:").strip()
    process.close()


class Counts(ty.Actor):
    def act(self, turn):
        return {"number": len(turn.observation["tried"]) + 1}


async def test_more_trials_than_there_is_room_for_queue_and_all_end(embedded, target):
    class Watched(Counts):
        inside = most = 0

        async def act(self, turn):
            Watched.inside += 1
            Watched.most = max(Watched.most, Watched.inside)
            await asyncio.sleep(0.002)
            Watched.inside -= 1
            return super().act(turn)

    params = ty.game(target).with_actors(Watched)
    results = [one async for one in embedded.run(params.replace(seed=seed) for seed in range(16))]
    found = {one.seed: (one.end.reason, one.ticks, one.actors[0].total_reward) for one in results}
    assert found == {seed: ("completed", random.Random(seed).randint(1, 19), 1) for seed in range(16)}
    assert Watched.most <= 2


def test_a_model_is_shown_the_schema_and_a_validation_error_is_a_rejection(target, server, tmp_path):
    server.script = ['<Action> {"number": 99}', "<Action> 1"]
    done = trialyard("run", target, "--actor", "llm:m", "--config", "high=1", "--id", "one", "--json")
    assert (json.loads(done.stdout)["actors"][0]["rejected"], json.loads(done.stdout)["ticks"]) == (1, 2)
    first, second = (request["messages"][-1]["content"] for request in server.requests)
    assert '"maximum": 20' in first and "Your guess." in first and "metadata" not in first
    assert "rejected: number: Input should be less than or equal to 20" in second
    trialyard("replay", "one", "--verify")
    trialyard("export", tmp_path / "rows.parquet")
    assert pq.read_table(tmp_path / "rows.parquet").to_pydict()["action"][-1] == '{"number": 1}'


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ("raises", "the abacus broke"),
        ("bad observation", "hint: Input should"),
        ("shared name", "number: Input"),
        ("own validator", "SESSION_ERROR"),
    ],
)
async def test_a_fault_of_the_game_is_not_the_players(embedded, target, fault, cause):
    result, _ = await play(embedded, ty.game(target, fault=fault).with_actors(Counts))
    assert (result.end.reason, result.actors[0].rejected, cause in result.end.detail) == ("environment_failed", 0, True)


async def test_an_action_that_a_custom_validator_refuses_is_rejected_though_the_server_hangs_up(embedded, target):
    class Unlucky(Counts):
        def act(self, turn):
            return {"number": 20} if turn.tick == 2 else super().act(turn)

    result, history = await play(embedded, ty.game(target).with_actors(Unlucky).replace(seed=1))
    assert (result.end.reason, result.actors[0].rejected) == ("completed", 1)
    assert history[-1].observations["player"]["tried"] == [1, 2, 3, 4, 5]


async def test_a_game_that_takes_only_small_seeds_is_given_one(embedded, target):
    result, history = await play(
        embedded, ty.game(target, fault="small seeds").with_actors(Counts).replace(seed=2**40 + 7)
    )
    assert (result.end.reason, history[0].info) == ("completed", {"reduced_seed": 7})


async def test_a_record_from_the_network_is_not_replayed_into_its_url(remote, target):
    result, _ = await play(remote, ty.game(target).with_actors(Counts))
    done = await ty.threaded(trialyard)("replay", result.id, "--verify", status=2)
    assert "name it with --environment" in done.stdout + done.stderr
    await ty.threaded(trialyard)("replay", result.id, "--verify", "--environment", target)


def test_a_game_is_not_replayed_without_an_argument_that_the_record_leaves_out(target):
    trialyard("run", target, "--config", "task_key=7", "--id", "one", "--max-steps", 2, "--seed", 1)
    assert "the record leaves out task_key" in trialyard("replay", "one", "--verify", status=2).stderr
    trialyard("replay", "one", "--verify", "--environment", f"{target}?task_key=7")
    assert "api_key_env=NAME" in trialyard("run", target, "--config", "api_key=7", status=2).stderr


async def test_a_server_that_is_down_is_an_outage(embedded, target):
    nowhere = f"openenv:ws://127.0.0.1:{free_ports(1)[0]}"
    with pytest.raises(ty.UnreachableError, match="cannot reach"):
        ty.game(nowhere)
    result, _ = await play(embedded, ty.game(target).with_environment(nowhere))
    assert (result.end.reason, result.actors[0].outcome) == ("unreachable", None)


@pytest.mark.parametrize(
    ("game", "head"),
    [
        ("plain", {}),
        ("subclass", {}),
        ("union", {"type": "call_tool"}),
        ("wrapper", {"action_type": "ToolCallAction"}),
    ],
)
def test_a_model_is_told_the_tools_of_its_task_at_no_cost_in_steps(tool_games, server, game, head):
    move = json.dumps({**head, "tool_name": "turn_left", "arguments": {"clicks": 3}})
    server.script = [f"<Action> {move}"]
    options = "--config", "way=left", "--actor", "llm:m", "--id", "one", "--json"
    result = json.loads(trialyard("run", f"{tool_games}/{game}", *options).stdout)
    system = server.requests[0]["messages"][0]["content"]
    assert "turn_left: Turns the dial." in system and '"clicks": {"type": "integer"}' in system
    assert (result["ticks"], result["actors"][0]["return"]) == (1, 1)
    trialyard("replay", "one", "--verify")


async def test_a_game_of_tools_that_lists_none_fails_before_anyone_plays(embedded, tool_games):
    result, _ = await play(embedded, ty.game(f"{tool_games}/plain").with_actors("random"))
    assert (result.end.reason, "does not list them" in result.end.detail) == ("environment_failed", True)
