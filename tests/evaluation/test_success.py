"""What counts as a success, and how those games are found again."""

import asyncio
import json

import pytest
from answer_games import Echo, Says, evaluate
from commands import json_lines, trialyard
from helpers import TABLE, One

import trialyard as ty
from trialyard.cli.evaluation_text import render
from trialyard.evaluation.recorded import recorded_scores
from trialyard.evaluation.reporting.analysis import build_report


def tasks_found(**filters):
    with ty.embedded() as client:
        return sorted(trial.properties["task"] for trial in client.results(**filters))


@pytest.mark.parametrize(
    ("say", "least", "success"),
    [
        ("on 1", None, 0),
        ("truncated 1", None, 0),
        ("truncated 7", None, 0),
        ("truncated 0 win", None, 1),
        ("on 1", 1, 1),
        ("done 1", None, 1),
        ("done 1 loss", None, 0),
        ("done 0.5", None, None),
        ("cause cut_off", 0, 0),
    ],
)
def test_what_counts_is_the_same_whoever_else_is_in_the_run(say, least, success):
    company = [
        f"{label}=answer_games:Echo?always={said}" for label, said in (("wins", "done 9 win"), ("odd", "done 7"))
    ]
    for others in ([], company):
        assert evaluate(say, others=others, success_return=least, store=":memory:").agents[0].success_rate == success


def test_a_try_that_ends_in_the_agents_seat_stays_in_its_rates_under_its_name():
    report = evaluate("done 1", "cause cut_off", "cause content_filter", "done 0", repeats=2, pass_at=[2], gate=0.1)
    (own,) = report.agents
    assert (own.success_rate, own.pass_at[2].value, own.games, report.passes_gate) == (0.25, 0.25, 8, False)
    assert (own.failed_tries, report.set_aside, report.no_result) == ({"cut_off": 2, "content_filter": 2}, {}, [])
    rows = [line.split(maxsplit=1) for line in render(report).splitlines() if line[:2] in ("t0", "t1", "t2", "t3")]
    assert dict(rows) == {"t1": "0 of 2 (2 cut_off)", "t2": "0 of 2 (2 content_filter)", "t3": "0 of 2", "t0": "2 of 2"}
    assert rows[-1][0] == "t0"


def test_the_filters_find_the_games_that_the_report_counts(tmp_path):
    says = "done 1", "done 0", "cause cut_off", "truncated 1"
    evaluate(*says, others=["right=answer_games:Echo?always=done 1"], name="r")
    assert tasks_found(success=True, actor="Echo") == ["t0"]
    assert tasks_found(success=False, actor="Echo") == ["t1", "t2", "t3"]
    assert len(json_lines(trialyard("trials", "list", "--run", "r", "--succeeded", "--json"))) == 4
    trialyard("export", tmp_path / "failed.jsonl", "--failed")
    assert "exclude each other" in trialyard("trials", "list", "--failed", "--succeeded", status=2).stderr
    rows = map(json.loads, (tmp_path / "failed.jsonl").read_text().splitlines())
    assert sorted((row["actor"], row["task"]) for row in rows) == [("Echo", "t1"), ("Echo", "t3")]
    evaluate(*says, others=["right=answer_games:Echo?always=done 1"], name="r", success_return=1)
    assert tasks_found(success=True, actor="Echo") == ["t0", "t3"]


async def test_the_filters_judge_each_seat_of_other_trials(embedded):
    down = type("Down", (ty.Actor,), {"act": lambda *_: (_ for _ in ()).throw(ty.Unavailable())})
    for name, actors in {"played": ("minimax", "random"), "outage": (down, "random")}.items():
        await (await embedded.start(ty.game("tictactoe").with_actors(*actors).replace(id=name, seed=1))).result()

    async def found(**filters):
        return [trial.id for trial in await embedded.list(**filters)]

    assert await found(success=True, actor="minimax") == await found(success=False, actor="o") == ["played"]
    assert await found(success=False, actor="x") == []
    with pytest.raises(ty.InputError, match="success is True"):
        await found(success="no")


def test_a_run_keeps_what_it_was_last_asked_to_report():
    def as_stored():
        async def read():
            async with ty.embedded() as client:
                return build_report(await recorded_scores(client, "r"))

        return asyncio.run(read())

    tasks = [{"say": f"done {number % 2 + 2}", "level": "ab"[number % 2]} for number in range(20)]
    settings = {"target": ty.game(Says), "actors": [Echo], "tasks": tasks, "repeats": 2, "name": "r"}
    passed = ty.evaluate(**settings, success_return=2, gate=0.5)
    assert passed.passes_gate and as_stored() == passed
    failed = ty.evaluate(**settings, success_return=3, gate=0.5, pass_at=[2], by="level")
    assert (failed.passes_gate, failed.played_now, len(failed.groups)) == (False, 0, 2) and as_stored() == failed
    assert tasks_found(properties={"task.level": "a"}, success=True) == []
    assert as_stored() != ty.evaluate(**settings) == as_stored()


def test_a_game_that_is_dragged_to_its_step_limit_counts_against_the_verdict():
    class Stalls(ty.TextGame):
        players, competitive = 2, True

        def reset(self, trial):
            self.winner = trial.rng.choice(trial.actors).name
            return ty.Step({actor.name: str(actor.name == self.winner) for actor in trial.actors})

        def step(self, actions):
            is_over = "stall" not in actions.values()
            return ty.Step(dict.fromkeys(actions, "False"), rewards={self.winner: is_over}, done=is_over)

    class Staller(ty.Actor):
        def act(self, turn):
            return "go" if turn.observation == "True" else "stall"

    (pairing,) = ty.evaluate(ty.game(Stalls).replace(max_steps=2), [Staller, "random"], trials=60, gate=0.02).pairings
    assert (pairing.score, pairing.no_result, pairing.better, pairing.passes_gate) == (1, 30, None, False)


@pytest.mark.parametrize("size", [{"trials": 10**9}, {"tasks": [{}] * 2, "repeats": 10**9}, {"trials": 400_000}])
def test_more_games_than_can_be_scheduled_are_refused(size):
    with pytest.raises(ty.InputError, match="TRIALYARD_MAX_EVALUATION_GAMES"):
        ty.evaluate(TABLE, [One, One, One], **size)
    with ty.embedded() as client:
        assert client.list() == []


@pytest.mark.parametrize(
    ("other", "by_return", "score"),
    [("done 1 win", False, 0), ("done -1 loss", False, None), ("done 0 draw", False, None), ("done -1 loss", True, 1)],
)
def test_to_stall_does_not_beat_an_agent_that_played_the_same_task_out(other, by_return, score):
    class Other(ty.Actor):
        def act(self, turn):
            return other

    pairing = evaluate("truncated 0", others=[Other], by_return=by_return).pairings[0]
    assert (pairing.score, pairing.undecided) == (score, score is None)
