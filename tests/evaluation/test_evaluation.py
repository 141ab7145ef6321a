import asyncio
import json
import os
import signal
from collections import Counter

import pytest
from commands import ROOT, json_lines, trialyard
from helpers import TABLE, Action, One, Table, comparable, until, without_restarts
from tictactoe_values import chances

import trialyard as ty
from trialyard.games.tictactoe.board import best_moves, moves


class Two(ty.Actor):
    def act(self, turn):
        return Action(number=2)


class Dice(ty.Actor):
    def __init__(self, sides=3, pause=0):
        self.sides, self.pause = sides, pause

    async def act(self, turn):
        await asyncio.sleep(self.pause * turn.rng.random())
        return Action(number=turn.rng.randrange(self.sides))


def stored(**properties):
    with ty.embedded() as client:
        return client.list(properties=properties)


def test_random_against_minimax_agrees_with_the_exact_values():
    arguments = ["--actor", "random", "--actor", "minimax", "--trials", 2000, "--seed", 1, "--concurrency", 128]
    (report,) = json_lines(trialyard("eval", "tictactoe", *arguments, "--name", "exact", "--json"))
    (pairing,) = report["pairings"]
    assert (pairing["a"], pairing["b"], pairing["wins"], pairing["better"]) == ("random", "minimax", 0, "minimax")
    assert pairing["draws"] + pairing["losses"] == 2000 and pairing["score"] == pairing["draws"] / 4000
    assert abs(pairing["by_seat"]["x"]["draws"] / 1000 - 61 / 315) < 0.04
    exact = (61 / 315 + chances(lambda board: best_moves(board)[:1], moves)[1]) / 4
    assert pairing["interval"][0] < exact < pairing["interval"][1]
    seatings = Counter((trial.seed, trial.actors[0].label) for trial in stored(run="exact"))
    assert (len(seatings), len({seed for seed, _ in seatings})) == (2000, 1000)
    text = trialyard("eval", "tictactoe", *arguments, "--name", "exact").stdout
    assert "minimax is better than random." in text and "o....." in text.replace("=", "")
    assert len(stored(run="exact")) == 2000


def test_equals_are_not_parted_and_repeated_games_are_pointed_out():
    output = trialyard("eval", "tictactoe", "--actor", "minimax", "--actor", "minimax", "--trials", 20).stdout
    assert "between minimax and minimax#2 is not established" in output
    assert "only 2 of 20 games were distinct" in output


def test_a_round_robin_or_everyone_against_a_baseline():
    everyone = ty.evaluate(TABLE, [One, Two, Dice], trials=20, seed=0)
    assert [(pairing.a, pairing.b, pairing.better) for pairing in everyone.pairings][::2] == [
        ("One", "Two", "Two"),
        ("Two", "Dice", "Two"),
    ]
    assert max(everyone.agents, key=lambda agent: agent.rating).label == "Two"
    assert [agent.mean_return for agent in everyone.agents[:2]] == [3, 6]
    against = ty.evaluate(TABLE, [One, Two, Dice], trials=4, baseline="One")
    assert ([(pairing.a, pairing.b) for pairing in against.pairings], against.trials) == (
        [("Two", "One"), ("Dice", "One")],
        8,
    )
    assert against.agents[0].rating == 0


def test_three_seats_are_rotated():
    third = ty.ActorParams(name="carol", actor_class="player", implementation=One)
    report = ty.evaluate(TABLE.replace(actors=(*TABLE.actors, third)), [Two, One], trials=12, name="three")
    assert (report.pairings[0].wins, {tally.wins for tally in report.pairings[0].by_seat.values()}) == (12, {6})
    assert len({tuple(actor.label for actor in trial.actors) for trial in stored(run="three")}) == 6


def test_one_seat_and_cooperative_games_are_compared_on_the_same_seeds():
    solo = ty.evaluate("hanoi", ["hanoi-solver", "random"], trials=20, seed=0, name="solo")
    assert (solo.versus, solo.trials, solo.pairings[0].losses, solo.pairings[0].better) == (
        False,
        40,
        0,
        "hanoi-solver",
    )
    assert set(Counter(trial.seed for trial in stored(run="solo")).values()) == {2}
    together = ty.evaluate(
        TABLE.with_environment(type("Shared", (Table,), {"competitive": False})), [One, Two], trials=10, name="team"
    )
    assert (together.versus, together.pairings[0].return_difference) == (False, -3)
    assert all(len({actor.label for actor in trial.actors}) == 1 for trial in stored(run="team"))


def test_a_step_limit_is_not_called_a_draw():
    (pairing,) = ty.evaluate(TABLE.replace(max_steps=1), [One, Two], trials=4).pairings
    assert (pairing.undecided, pairing.draws, pairing.score, pairing.return_difference) == (4, 0, None, -1)
    assert ty.evaluate(TABLE.replace(max_steps=1), [One, Two], trials=4, by_return=True).pairings[0].losses == 4


def test_own_faults_count_and_outages_are_played_again():
    tried = set()

    class Flaky(Two):
        def act(self, turn):
            if (key := turn.rng.random()) < 0.2 and key not in tried:
                tried.add(key)
                raise ty.Unavailable("hiccup")
            return super().act(turn)

    crashing = type("Crashing", (ty.Actor,), {"act": lambda self, turn: 1 / 0})
    report = ty.evaluate(TABLE.with_config(ticks=2), [Flaky, crashing, One], baseline="One", trials=20, seed=0)
    assert [(pairing.wins, pairing.losses) for pairing in report.pairings] == [(20, 0), (0, 20)]
    assert (report.outages, report.missing, report.agents[1].failures) == ({"unreachable": len(tried)}, 0, 20)
    assert tried


class Down(ty.Actor):
    def act(self, turn):
        if os.environ.get("DOWN"):
            raise ty.Unavailable("down")
        return Action(number=2)


class SilentIfDown(ty.Actor):
    """Its answer would race with the outage, and a try that has it would have come further."""

    async def act(self, turn):
        if os.environ.get("DOWN"):
            await asyncio.Event().wait()
        return Action(number=1)


def test_an_outage_that_lasts_is_reported_apart_and_can_be_resumed():
    command = [
        "eval",
        ROOT / "tests/support/table",
        "--actor",
        f"{__name__}:Down",
        "--actor",
        f"{__name__}:SilentIfDown",
        "--trials",
        4,
        "--retries",
        1,
        "--name",
        "n",
        "--json",
    ]
    (report,) = json_lines(trialyard(*command, env={"DOWN": "1"}, status=1))
    assert (report["missing"], report["outages"], report["pairings"][0]["losses"]) == (4, {"unreachable": 8}, 0)
    (report,) = json_lines(trialyard(*command))
    assert (report["missing"], report["pairings"][0]["wins"]) == (0, 4)


def test_early_stopping_takes_pairs_in_the_order_that_they_were_scheduled():
    def run(pause, concurrency):
        agents = [f"a={__name__}:Dice?sides=4&pause={pause}", f"b={__name__}:Dice?pause={pause}"]
        return ty.evaluate(TABLE, agents, trials=2000, seed=3, stop_early=True, concurrency=concurrency).pairings

    (pairing,) = run(0, 1)
    assert (pairing.stopped_early, pairing.better) == (True, "a")
    assert len(stored()) < 400
    assert run(0.02, 64) == [pairing]


@pytest.mark.parametrize(
    ("first", "second", "status"), [("minimax", "minimax?ties=random", 0), ("random", "minimax", 3)]
)
def test_the_gate(first, second, status):
    done = trialyard(
        "eval", "tictactoe", "--actor", first, "--actor", second, "--trials", 60, "--gate", 0.1, status=status
    )
    assert ("Gate FAILED" if status else "Gate passed") in done.stdout


SLOW = [
    "eval",
    ROOT / "tests/support/table",
    "--actor",
    f"a={__name__}:Dice?pause=0.05",
    "--actor",
    "random",
    "--trials",
    300,
    "--seed",
    5,
    "--name",
    "r",
]


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGINT])
@pytest.mark.slow
async def test_a_run_that_is_killed_and_resumed_equals_an_undisturbed_one(spawn, embedded, tmp_path, how):
    run = spawn("trialyard", *SLOW, "--concurrency", 4)

    async def under_way():
        return len(await embedded.list(state="ended")) > 20

    await until(under_way, 60)
    run.popen.send_signal(how)
    assert run.finish()[0] == (130 if how == signal.SIGINT else -9)
    before = {trial.id for trial in await embedded.list(reason="completed")}
    assert len(before) < 300
    (resumed,) = json_lines(trialyard(*SLOW, "--json"))
    (undisturbed,) = json_lines(trialyard(*SLOW, "--json", "--store", tmp_path / "other.db"))
    assert comparable(resumed) == comparable(undisturbed)
    after = {trial.id for trial in await embedded.list(reason="completed")}
    assert before < after and len(after) == 300
    assert ty.export(tmp_path / "rows.jsonl", run="r") == 300 * 6


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"seed": 2}, "seed was 1 and is now 2"),
        ({"trials": 4}, "trials was 2"),
        ({"actors": [One, Dice]}, "actors was"),
        ({"target": TABLE.with_config(ticks=9)}, "the game or its config"),
    ],
)
def test_changed_settings_under_the_same_name_are_refused(change, cause):
    settings = {"target": TABLE, "actors": [One, Two], "trials": 2, "seed": 1, "name": "same"}
    ty.evaluate(**settings)
    with pytest.raises(ty.InputError, match=cause):
        ty.evaluate(**{**settings, **change})


@pytest.mark.timeout(400)
@pytest.mark.slow
def test_a_run_on_two_ray_nodes_of_which_one_is_killed_equals_a_local_one(isolated, tmp_path):
    agents = "--actor", "policies:Slow?pause=0.04", "--actor", "random"
    same = ["eval", "text_games:Sticks", *agents, "--trials", "300", "--name", "r", "--json"]
    report = isolated("ray_scenario.py", *same, "--concurrency", 4)  # Ray probes outside addresses
    (local,) = json_lines(trialyard(*same, "--workers", 2, "--store", tmp_path / "local.db"))
    assert comparable(without_restarts(json.loads(report))) == comparable(local)
    with ty.embedded() as home, ty.embedded(store=tmp_path / "local.db") as other:
        ids = sorted(trial.id for trial in home.list(properties={"run": "r"}))
        assert ids == sorted(trial.id for trial in other.list()) and len(ids) == 300
        assert all(home.trial(trial_id).history() == other.trial(trial_id).history() for trial_id in ids[::10])


class Filtered(ty.Actor):
    def act(self, turn):
        if turn.tick < 2 and turn.rng.random() < 0.3:
            raise ty.Unavailable("that prompt is not allowed", cause="content_filter")
        return turn.rng.choice(turn.legal_actions)


@pytest.mark.parametrize("stop_early", [False, True])
def test_a_game_that_cannot_be_scored_is_set_aside_once_and_counted_by_cause(stop_early):
    settings = {"trials": 200, "seed": 1, "name": "cup", "stop_early": stop_early}
    report = ty.evaluate("tictactoe", [Filtered, "minimax"], **settings)
    assert ty.evaluate("tictactoe", [Filtered, "minimax"], **settings).set_aside == report.set_aside
    with ty.embedded() as client:
        trials = client.list()
    filtered = [trial for trial in trials if trial.end.cause == "content_filter"]
    counted = [
        trial for trial in filtered if int(trial.id.split("-")[1]) < report.trials + report.pairings[0].no_result
    ]
    assert (report.set_aside, report.missing, report.outages) == ({"content_filter": len(counted)}, 0, {})
    assert report.no_result == [ty.NoResult("content_filter", "Filtered", len(counted))]
    assert all(trial.id.endswith("-0") for trial in trials) and report.pairings[0].better == "minimax"
    assert {actor.outcome for trial in filtered for actor in trial.actors} == {None}
    assert any("set aside" in warning for warning in report.warnings)
