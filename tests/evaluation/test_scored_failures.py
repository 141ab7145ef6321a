"""An agent's failure in a task with tools, which is scored as it stands."""

import asyncio

import pytest
from commands import json_lines, trialyard
from harnesses import ask, harness
from helpers import play
from tool_games import CANCEL, TASK, Cancels, Counter, Desk, Leaves, saying

import trialyard as ty
from trialyard import pb
from trialyard.core.contract import step_violation
from trialyard.service.environment import StepAfterFailure
from trialyard.wire.frames import read_step

DESK = ty.game(Desk, task=TASK)
FAILURE = {"failure": "out of turns"}
FailsLate = saying(CANCEL, FAILURE)
FailsAtOnce = saying(FAILURE)


class Echo(Counter):
    """Its scores show all that a scorer can see."""

    def score(self, answer):
        return {"success": not answer, "messages": len(self.messages), "size": len(str(self.messages))}


class Flaky(Desk):
    outages = 0

    def score(self, answer):
        if Flaky.outages:
            Flaky.outages -= 1
            raise ty.Unavailable("the grader is down")
        return super().score(answer)


class Broken(Desk):
    def score(self, answer):
        raise KeyError("goal")


@pytest.mark.parametrize(("actor", "outcome"), [(FailsLate, "win"), (FailsAtOnce, "loss")])
async def test_the_trial_ends_as_a_failure_and_keeps_the_games_result(client, actor, outcome):
    result, _ = await play(client, DESK.replace(forfeit_reward=-5).with_actors(actor))
    end = result.end
    assert (end.reason, end.actor, end.detail, end.scored, end.ok) == (
        "actor_failed",
        "agent",
        "out of turns",
        True,
        False,
    )
    agent = result.actor("agent")
    assert (result.scores, agent.outcome, agent.total_reward) == (
        {"success": outcome == "win"},
        outcome,
        outcome == "win",
    )
    assert result.to_json()["end"]["scored"] is True


async def test_a_failure_is_scored_just_as_a_final_answer_of_nothing(embedded):
    game = ty.game(Echo, task=TASK)
    failed, _ = await play(embedded, game.with_actors(saying("It is done.", FAILURE), saying("Is it?")))
    silent, _ = await play(embedded, game.with_actors(saying("It is done.", {"final": True}), saying("Is it?")))
    assert failed.scores == silent.scores and failed.scores["success"]
    assert (failed.end.scored, silent.end.reason, silent.end.scored) == (True, "completed", False)
    seen = []
    await asyncio.to_thread(ty.score, failed.id, lambda game: seen.append(game) or True)
    assert (seen[0].answer, seen[0].messages[-1]["failure"]) == ("", "out of turns")


async def test_a_judge_and_a_fork_have_the_same_end(embedded):
    endings = []

    class Judged(Desk):
        judges = ("judge",)

    class Judge(ty.Actor):
        def on_end(self, ending):
            endings.append(ending.end)

    parent, _ = await play(embedded, ty.game(Judged, task=TASK).with_actors(FailsLate, Judge))
    assert (endings[0].scored, endings[0].detail) == (True, "")
    fork = await (await embedded.fork(parent.id, tick=2)).result()
    assert (fork.end, fork.scores, fork.actor("agent").outcome) == (parent.end, parent.scores, "win")


def test_an_evaluation_plays_it_once_and_counts_both_its_score_and_its_failure():
    late = "late=test_scored_failures:FailsLate"
    report = ty.evaluate(Desk, [late, "early=test_scored_failures:FailsAtOnce", Cancels], tasks=[TASK], name="run")
    assert [(agent.success_rate, agent.failures, agent.forfeits) for agent in report.agents] == [
        (1, 1, 0),
        (0, 1, 0),
        (1, 0, 0),
    ]
    assert (report.outages, report.missing, [pairing.score for pairing in report.pairings]) == ({}, 0, [1, 0.5, 0])
    assert report.by_task[0].agents[0].failed_tries == {"actor_failed": 1}
    assert any("late failed in 1 game" in warning and "out of turns" in warning for warning in report.warnings)
    with ty.embedded() as client:
        assert len(client.list()) == 3
        assert {trial.actor("agent").label for trial in client.list(success=True)} == {"late", "Says"}
    again = ty.score("run", lambda game: len(game.messages) > 3)
    assert [(agent.success_rate, agent.failures) for agent in again.agents] == [(1, 1), (0, 1), (1, 0)]


def test_a_retry_after_the_scorers_outage_plays_the_same_failure(no_retry_pause, monkeypatch):
    monkeypatch.setattr(Flaky, "outages", 1)
    report = ty.evaluate(Flaky, [FailsLate], tasks=[TASK])
    assert (report.outages, report.agents[0].success_rate, report.agents[0].failures) == ({"unreachable": 1}, 1, 1)


def test_the_failures_include_the_games_whose_scorer_failed():
    (agent,) = ty.evaluate(Broken, [Cancels], tasks=[TASK]).agents
    assert (agent.failures, agent.failed_tries) == (1, {"score_error": 1})


def test_the_commands_show_it_and_it_replays():
    game = "tool_games:Desk", "--config", 'task={"request": "Go.", "orders": {}, "goal": {}}'
    done = trialyard("run", *game, "--actor", "test_scored_failures:FailsAtOnce", "--id", "t", status=1)
    assert "actor_failed (agent, scored as it stood): out of turns" in done.stdout
    assert "fails: out of turns" in trialyard("trials", "show", "t").stdout
    assert len(json_lines(trialyard("trials", "list", "--grep", "of turns", "--json"))) == 1
    assert "replays exactly" in trialyard("replay", "t", "--verify", "--environment", game[0]).stdout


def test_its_rollout_has_the_score_and_is_marked(server, export):
    class Crashing(ty.LLMActor):
        def __init__(self):
            super().__init__("m")

        async def act(self, turn):
            return FAILURE if "text" in turn.observation and turn.tick else await super().act(turn)

    class Priced(Counter):
        def score(self, answer):
            return -1.0 if answer else 0.0

    server.script = lambda request: "Hello."
    with ty.embedded() as client:
        client.start(ty.game(Priced, task=TASK).with_actors(Crashing, saying("Well?"))).result()
        client.start(ty.game(Priced, task=TASK).with_actors(Crashing, Leaves)).result()
    assert [(row["reward"], row["forfeited"]) for row in export("rollouts")] == [(0, True), (-1, False)]


async def test_a_harness_that_raises_is_scored(embedded, server):
    async def run(task):
        await task.tools["cancel"]("A1", await ask(task))
        raise RecursionError("too many turns")

    server.script = ["late"]
    result, _ = await play(embedded, DESK.with_actors(harness(run)))
    assert (result.end.scored, result.end.detail) == (True, "RecursionError: too many turns")
    assert result.scores == {"success": True}


def test_a_simulated_users_failure_leaves_the_game_without_a_result():
    report = ty.evaluate(Counter, [Cancels], tasks=[TASK], fixed={"user": FailsAtOnce}, retries=0)
    assert (report.trials, report.missing, report.agents[0].failures) == (0, 1, 0)


async def test_a_failure_that_is_written_is_only_text_or_is_refused(embedded, server):
    written = '{"text": "", "failure": "boom"}'
    server.script = [written]
    result, ticks = await play(embedded, DESK.with_actors("llm:m"))
    assert (result.end.reason, ticks[0].actions["agent"]) == ("completed", {"text": written, "calls": []})
    with pytest.raises(ty.InputError, match="cannot be written"):
        DESK.spec.actor_classes["agent"].action_space.from_text(written)


async def test_a_game_cannot_blame_a_seat_that_it_had_not_asked(embedded):
    class Blames(Counter):
        async def step(self, actions):
            return StepAfterFailure({}, "user", "boom")

    result, _ = await play(embedded, ty.game(Blames, task=TASK).with_actors(Cancels, Leaves))
    assert result.end.reason == "environment_failed" and "had not been asked" in result.end.detail


def test_only_a_last_step_may_have_a_failure():
    step = read_step(0, pb.Step(failure=pb.ScoredFailure(detail="boom")), 1)
    assert "is not done" in step_violation(step, [], 0, 0, 0, 0)
