"""A game is run again only if that is asked for and allowed, and then as the same game."""

import asyncio
import json
from fractions import Fraction

import effects
import gymnasium
import pytest
from commands import json_lines, trialyard
from helpers import TABLE, Hangs, One, Table, play, until

import trialyard as ty
from trialyard import pb
from trialyard.client.results import wire_of
from trialyard.runtime.names.recorded import is_harmless
from trialyard.spec.notation import is_recorded_whole

WALK = "gymnasium:effects:Walk-v0"


@pytest.fixture
def ran(tmp_path, monkeypatch):
    """Returns a function that counts the steps that have had their effect."""
    path = tmp_path / "ran"
    path.touch()
    monkeypatch.setenv("RAN", str(path))
    return lambda: len(path.read_text().splitlines())


def test_a_game_that_is_not_replayable_is_not_verified_forked_reviewed_or_replayed_for_an_export(ran, tmp_path):
    trialyard("run", "effects:Refunds", "--actor", "effects:Asker", "--id", "one")
    named = ("--environment", "effects:Refunds")
    for command in (
        ("replay", "one", "--verify", *named),
        ("fork", "one", "--tick", 1, *named),
        ("review", "one", "--seat", "player", *named),
        ("export", tmp_path / "chat.jsonl", "--format", "chat", *named),
    ):
        assert "not replayable" in trialyard(*command, status=2).stderr, command
    assert "refund" in trialyard("replay", "one").stdout
    assert ran() == 2


async def test_nor_is_an_earlier_record_played_into_a_game_that_has_said_so_since(ran, embedded):
    result, _ = await play(embedded, ty.game(effects.Shell).with_actors(effects.Asker))
    with pytest.raises(ty.InputError, match="not replayable"):
        await embedded.fork(result.id, tick=1, environment=effects.Refunds)
    verify = ("replay", result.id, "--verify", "--environment", "effects:Refunds")
    assert "not replayable" in (await asyncio.to_thread(trialyard, *verify, status=2)).stderr
    assert ran() == 2


@pytest.mark.parametrize(
    "game", ["gymnasium:effects:Robot-v0", effects.Robot, lambda: gymnasium.Wrapper(effects.Motors(effects.Walk()))]
)
async def test_a_gymnasium_environment_can_say_so_too(embedded, game):
    result, _ = await play(embedded, ty.game(game))
    with pytest.raises(ty.InputError, match="not replayable"):
        await embedded.fork(result.id, tick=1)


async def test_an_instance_that_says_so_too_late_is_refused_before_any_step(ran, embedded):
    result, _ = await play(embedded, ty.game(effects.LateToSay).with_actors(effects.Asker))
    assert (result.end.permanent, "on its class" in result.end.detail, ran()) == (True, True, 0)


def test_it_is_not_probed_or_played_twice_on_a_seed(ran):
    with pytest.raises(ty.InputError, match="--versus or --cooperative"):
        ty.evaluate(effects.Haggling, [effects.Asker, "random"], trials=2)
    assert ran() == 0
    report = ty.evaluate(effects.Haggling, ["a=effects:Asker", "b=effects:Asker"], trials=2, versus=True)
    assert ran() == 2 * report.trials
    before = ran()
    assert "no seed was played twice" in trialyard("check", "effects:Refunds", "--trials", 3).stdout
    assert ran() == before + 6


@pytest.mark.usefixtures("no_retry_pause")
def test_after_an_outage_it_starts_again_and_no_recorded_action_is_played_into_it(ran):
    answers = iter(["first", None, "second", "third"])

    class Flaky(ty.Actor):
        def act(self, turn):
            if (answer := next(answers)) is None:
                raise ty.Unavailable("down")
            return answer

    ty.evaluate(effects.Refunds, [Flaky], trials=1)
    with ty.embedded() as client:
        (last,) = (one for one in client.results() if one.end.ok)
    assert (wire_of(last).continued, wire_of(last).restarted) == (False, True)
    assert ran() == 3


class Lasting(Table):
    replayable = False


async def test_it_is_not_rebuilt_when_its_service_is_lost(orchestrator, remote):
    params = TABLE.with_environment("service:table").with_actors(Hangs, One).replace(reconnect_timeout=30)
    async with ty.connect(orchestrator.address) as host:
        await host.serve(TABLE.spec, environments={"table": Lasting})
        trial = await remote.start(params)

        async def is_running():
            return (await remote.get(trial.id)).state == "running"

        await until(is_running)
    end = (await asyncio.wait_for(trial.result(), 20)).end
    assert (end.reason, "not replayable" in end.detail) == ("unreachable", True)


async def test_it_is_not_resumed_by_the_next_orchestrator():
    asked = []

    class Waits(Hangs):
        async def act(self, turn):
            asked.append(turn.tick)
            await asyncio.Event().wait()

    first = await ty.Orchestrator(port=0).__aenter__()
    async with ty.connect(first.address) as client:
        trial = await client.start(TABLE.with_environment(Lasting).with_actors(Waits).replace(reconnect_timeout=30))
        await until(lambda: asked)
        await first.__aexit__()
    async with ty.embedded() as client:
        assert (await client.get(trial.id)).end.reason == "interrupted"


def test_a_recorded_config_is_kept_whether_the_game_is_found_or_named():
    trialyard("run", WALK, "--config", "pay=5", "--id", "first")
    for named, total in (((), 20), (("--environment", WALK), 20), (("--environment", f"{WALK}?pay=2"), 8)):
        (fork,) = json_lines(trialyard("fork", "first", "--tick", 0, "--json", *named))
        assert fork["actors"][0]["return"] == total
    for named in ((), ("--environment", WALK), ("--environment", "gymnasium:effects:Walk")):
        assert "replays exactly" in trialyard("replay", "first", "--verify", *named).stdout


@pytest.mark.parametrize(("name", "value"), [("api_key", "secret"), ("pay", Fraction(5))])
async def test_an_argument_that_the_record_cannot_hold_must_be_given_again(embedded, name, value):
    params = ty.game(WALK)
    params = params.replace(
        environment=ty.EnvironmentParams(implementation=WALK, endpoint="local", options={name: value})
    )
    result, _ = await play(embedded, params)
    with pytest.raises(ty.InputError, match=f"leaves out {name}"):
        await embedded.fork(result.id, tick=0, environment=WALK)
    fork = await embedded.fork(result.id, tick=0, environment=f"{WALK}?{name}=5")
    assert (await fork.result()).end.ok


async def test_a_nested_value_is_changed_and_its_neighbours_are_kept(embedded):
    result, _ = await play(embedded, ty.game(WALK, prices={"a": 2, "b": 3}))
    fork = await embedded.fork(result.id, tick=0, environment=f"{WALK}?prices.a=12")
    assert (await fork.result()).actors[0].total_reward == 4 * 15


@pytest.mark.parametrize(
    ("game", "config"),
    [(WALK, {"prices": {1: 5}}), (WALK, {"api_key": (0, 0), "pay": 5}), (effects.Walk, {"pay": 5})],
)
async def test_an_argument_that_would_come_back_changed_is_played_as_given_and_not_guessed(embedded, game, config):
    result, _ = await play(embedded, ty.game(game, **config))
    assert result.actors[0].total_reward == 20
    with pytest.raises(ty.InputError, match=f"leaves out {next(iter(config))}"):
        await embedded.fork(result.id, tick=0, environment=WALK)


@pytest.mark.parametrize(("value", "expected"), [([0, {"a": None}], True), ((0, 0), False), ([{1: 5}], False)])
def test_only_what_json_gives_back_counts_as_recorded(value, expected):
    assert is_recorded_whole("goal", value) is expected


async def test_a_pettingzoo_game_that_a_user_registers_is_found_and_is_not_drawn_unasked(embedded):
    import registered_game

    result, _ = await play(embedded, ty.game(registered_game.NAME))
    assert not is_harmless(pb.ParticipantParams(implementation=registered_game.NAME))
    assert "replays exactly" in (await asyncio.to_thread(trialyard, "replay", result.id, "--verify")).stdout


async def test_a_game_that_an_import_had_registered_is_found_from_its_record(embedded):
    result, _ = await play(embedded, ty.game("gymnasium:Walk-v0", pay=3))
    done = await asyncio.to_thread(trialyard, "fork", result.id, "--tick", 2, "--json")
    assert json.loads(done.stdout)["actors"][0]["return"] == 12


@pytest.mark.parametrize(
    ("recorded", "expected"),
    [
        ({"implementation": "tictactoe"}, True),
        ({"implementation": "gymnasium:CartPole-v1"}, True),
        ({"implementation": "gymnasium:ale_py:ALE/Pong-v5"}, True),
        ({"implementation": "pettingzoo:connect_four"}, True),
        ({"implementation": "tictactoe", "endpoint": "grpc://127.0.0.1:1"}, False),
        ({"implementation": "effects:Shell"}, False),
        ({"implementation": WALK}, False),
        ({"implementation": "gymnasium:Walk-v0"}, False),
        ({"implementation": "gymnasium:Other-v0", "registered_by": "theirs"}, False),
        ({"implementation": "openenv:ws://127.0.0.1:1"}, False),
    ],
)
def test_only_bundled_games_and_the_libraries_own_are_drawn_with_no_click(recorded, expected):
    assert is_harmless(pb.ParticipantParams(**recorded)) is expected
