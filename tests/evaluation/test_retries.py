"""A game that meets an outage goes on from where it stopped, and an agent gains nothing by having one."""

import asyncio
import itertools
import random
from collections import Counter
from typing import ClassVar

import pytest
from commands import trialyard
from helpers import TABLE, Action, One, comparable, seat, with_judge
from model_server import Status, first_legal

import trialyard as ty
from trialyard.client.results import wire_of
from trialyard.parallel.source import Processes
from trialyard.spec.params import RetryParams

pytestmark = pytest.mark.usefixtures("no_retry_pause")


def stored(**filters):
    with ty.embedded() as client:
        return list(client.results(**filters))


def game_of(seat):
    return seat.trial_id.rpartition("-")[0]


def first_time(seen, *key):
    return key not in seen and not seen.add(key)


def sampler(*, fails=lambda turn: True):
    """Returns an actor that draws from no seed, and meets one outage at each turn that `fails`; and its answers."""
    failed, answers, rng = set(), Counter(), random.Random(0)

    class Sampler(ty.Actor):
        def act(self, turn):
            key = game_of(turn.seat), turn.seat.name, turn.tick
            if fails(turn) and first_time(failed, *key):
                raise ty.Unavailable("down")
            answers[key] += 1
            legal = turn.legal_actions or [turn.seat.action_space.sample(rng)]
            return ty.Reply(rng.choice(legal), usage={"cost": 1, "output_tokens": 10})

    return Sampler, answers


@pytest.mark.parametrize("game", ["tictactoe", "werewolf", "pettingzoo:leduc_holdem_v4"])
def test_no_move_is_drawn_or_paid_for_twice_and_it_is_one_game_everywhere(tmp_path, game):
    agent, answers = sampler(fails=lambda turn: turn.tick % 2 == 0 and turn.seat.name in ("x", "p1", "player_0"))
    report = ty.evaluate(game, [agent, "random"], trials=4, seed=1, name="r")
    own = report.agents[0]
    assert (report.trials, report.no_result, own.tokens_per_move) == (4, [], 10) and report.outages["unreachable"] > 1
    if game != "werewolf":  # whose seats answer at once, so that an outage can cut another's answer off
        assert set(answers.values()) == {1} and own.cost == own.moves == len(answers)
    last = [trial for trial in stored() if trial.end.ok]
    assert len(last) == 4 and any(trial.retry_of and not trial.parent for trial in last)
    rows = ty.export(tmp_path / "rows.jsonl")
    assert rows == sum(one.moves for one in report.agents) == len(list(ty.decisions()))
    continued = next(trial for trial in last if trial.retry_of)
    assert "replays exactly" in trialyard("replay", continued.id, "--verify").stdout
    with ty.embedded() as client:
        assert client.fork(continued.id, tick=1, actors=["random"] * len(continued.actors)).result().end.ok


def test_an_outage_that_lasts_uses_the_retries_up_and_a_resumed_run_goes_on_from_there():
    is_down, asked = True, Counter()

    class Down(ty.Actor):
        def act(self, turn):
            asked[turn.tick] += 1
            if is_down and turn.tick == 2:
                raise ty.Unavailable("down")
            return turn.legal_actions[0]

    settings = {"target": "tictactoe", "actors": [Down], "fixed": {"o": "minimax"}, "trials": 1, "gate": 0.4}
    report = ty.evaluate(**settings, name="r")
    assert report.no_result == [ty.NoResult("missing", "Down", 1)] and not report.passes_gate
    assert asked == {0: 1, 2: 3}
    is_down = False
    assert (ty.evaluate(**settings, name="r").missing, asked[0], asked[2]) == (0, 1, 4)


def test_unreadable_answers_messages_and_grades_are_kept_and_not_repeated():
    seen, tries = set(), Counter()

    class Talks(ty.Actor):
        def act(self, turn):
            if turn.tick == 1 and not turn.rejection:
                tries[turn.seat.trial_id] += 1
                return ty.Unreadable("?")
            turn.seat.send(f"at {turn.tick}", "*")
            if is_flaky and first_time(seen, turn.tick):
                raise ty.Unavailable("down")
            return Action(number=1)

    class Grades(ty.Actor):
        def on_observation(self, turn):
            turn.seat.give_feedback("alice", turn.tick)

    histories = []
    for is_flaky in (False, True):
        ty.evaluate(with_judge(TABLE, Grades), [Talks, One], trials=1, seed=1, name=f"r{is_flaky}")
        with ty.embedded() as client:
            histories.append([tick.to_json() for tick in client.trial(client.list()[0].id).history()])
    assert histories[0] == histories[1] and tries.total() == 2 and len(seen) == 3


class Grader(ty.TextGame):
    settings: ClassVar = {"failures": 0}
    calls: ClassVar = Counter()

    def reset(self, trial):
        self.key, self.failures = trial.id.rpartition("-")[0], trial.config.failures
        return ty.Step({"player": "2 + 2?"})

    def step(self, actions):
        self.calls[self.key] += 1
        if self.calls[self.key] <= self.failures:
            raise ConnectionError("the grader is away")
        return ty.Step({}, rewards={"player": int(actions["player"]) == 4}, done=True)


@pytest.mark.parametrize("remembers", [False, True])
def test_the_action_on_which_the_game_failed_is_played_again(request, remembers):
    answers = iter(["4", "four", "4"])

    class Agent(ty.Actor):
        def act(self, turn):
            if remembers:
                self.last = turn.tick
            return next(answers)

    tasks = [{"id": "flaky", "failures": 1}, {"id": "crash"}, {"id": "fine"}]
    name = request.node.name
    report = ty.evaluate(ty.game(Grader), [Agent], tasks=tasks, pass_at=[1], concurrency=1, name=name)
    own = report.agents[0]
    assert (own.success_rate, own.pass_at[1].value, own.failed_tries) == (2 / 3, 2 / 3, {"game_error": 1})
    assert [(row.task, row.agents[0].failed_tries) for row in report.by_task if not row.agents[0].successes] == [
        ("crash", {"game_error": 1})
    ]
    assert report.no_result == [] and [trial.properties["task"] for trial in stored(success=False)] == ["crash"]


class Coin(ty.TextGame):
    """Follows from no seed."""

    flips = itertools.count()

    def reset(self, trial):
        return ty.Step({"player": ("tails", "heads", "heads")[next(self.flips) % 3]})

    def step(self, actions):
        return ty.Step({}, rewards={"player": 1}, done=True)


def test_a_game_that_does_not_repeat_itself_is_started_again_and_counts_against_the_gate():
    class Dodges(ty.Actor):
        def act(self, turn):
            if turn.observation == "tails":
                raise ty.Unavailable("down")
            return "yes"

    report = ty.evaluate(ty.game(Coin), [Dodges], trials=30, gate=0.8, retries=20, concurrency=1)
    (games,) = report.no_result
    assert (games.why, games.whose, report.missing, report.passes_gate) == ("restarted", "Dodges", 0, False)
    assert report.agents[0].no_result == games.games >= 10 and any("started again" in one for one in report.warnings)


class Counts(ty.Actor):
    """Plays the number of its turns so far, in each of the places where an actor can keep it."""

    def __init__(self, where):
        self.where, self.count, self.notes = where, 0, type("Notes", (), {})()
        self.notes.ticks = []

    def act(self, turn):
        if self.where == "attribute":
            self.count += 1
        (turn.seat.state.setdefault("ticks", []) if self.where == "state" else self.notes.ticks).append(0)
        if self.where == "attribute":
            self.notes.ticks.clear()
        return Action(number=self.count + len(self.notes.ticks) + len(turn.seat.state.get("ticks", ())))


@pytest.mark.parametrize("where", ["attribute", "state", "object"])
def test_an_opponent_with_a_memory_does_not_lose_it_to_anothers_outage(where):
    seen = set()

    class Flaky(One):
        def act(self, turn):
            if turn.tick == 2 and first_time(seen, game_of(turn.seat)):
                raise ty.Unavailable("down")
            return super().act(turn)

    report = ty.evaluate(TABLE, [Flaky, f"{__name__}:Counts?where={where}"], trials=2)
    assert (report.agents[1].mean_return, report.no_result, report.outages) == (6, [], {"unreachable": 2})


def test_a_game_that_had_to_start_again_and_went_otherwise_has_no_result():
    seen, numbers = set(), itertools.count()

    class Learns(ty.Actor):
        def act(self, turn):
            if turn.tick == 1 and first_time(seen, game_of(turn.seat)):
                raise ty.Unavailable("down")
            self.last = next(numbers)
            return Action(number=self.last + 2)

    report = ty.evaluate(TABLE, [Learns, One], trials=20)
    (pairing,) = report.pairings
    assert (pairing.wins, pairing.no_result, pairing.better) == (20, 20, None)


def test_a_game_that_went_on_without_a_player_is_taken_up_where_it_lost_that_player():
    seen = set()

    class Flaky(One):
        def act(self, turn):
            if turn.tick == 1 and first_time(seen, game_of(turn.seat)):
                raise ty.Unavailable("down")
            return super().act(turn)

    params = seat(seat(TABLE, "alice", optional=True), "bob", optional=True)
    report = ty.evaluate(params, [Flaky, One], trials=2)
    assert ([one.mean_return for one in report.agents], report.pairings[0].draws, report.no_result) == ([3, 3], 2, [])


def test_a_model_goes_on_with_its_own_conversation_and_is_not_asked_again(server):
    def run(name, down_at):
        server.requests.clear()
        server.script = lambda request: Status(503) if len(server.requests) == down_at else first_legal(request)
        report = ty.evaluate("tictactoe", ["llm:m?history=true&retries=0", "minimax"], trials=1, seed=1, name=name)
        return comparable(report.to_json())["agents"], [request["messages"] for request in server.requests]

    (agents, prompts), (agents_after, prompts_after) = run("calm", 0), run("stormy", 2)
    assert agents_after == agents and prompts_after == [*prompts[:2], *prompts[1:]]


def test_a_run_that_was_interrupted_goes_on_from_its_records():
    agent, answers = sampler(fails=lambda turn: False)

    class Stops(agent):
        async def act(self, turn):
            if turn.tick == 4 and turn.seat.trial_id.endswith("-0"):
                async with ty.embedded() as client:
                    await client.terminate(turn.seat.trial_id, hard=True)
                await asyncio.Event().wait()
            return super().act(turn)

    report = ty.evaluate("tictactoe", [Stops, "minimax"], trials=1, seed=1)
    assert (report.trials, report.outages, set(answers.values())) == (1, {}, {1})


async def test_a_retry_of_a_trial_that_is_gone_or_has_other_seats_is_not_taken_for_the_same_game(embedded):
    first = await (await embedded.start(TABLE.replace(max_steps=1))).result()
    with pytest.raises(ty.InputError, match="seats"):
        await embedded.start(RetryParams(**vars(ty.game("tictactoe")), retry_of=first.id))
    result = await (await embedded.start(RetryParams(**vars(TABLE), retry_of="gone"))).result()
    assert result.end.reason == "completed" and wire_of(result).restarted


class FailsOnce(One):
    def act(self, turn):
        if turn.tick == 2 and turn.seat.trial_id.endswith("-0"):
            raise ty.Unavailable("down")
        return ty.Reply(super().act(turn), usage={"cost": 1})


@pytest.mark.parametrize("has_own_store", [False, True])
def test_workers_take_each_others_games_up(monkeypatch, has_own_store):
    if has_own_store:  # as on a cluster
        monkeypatch.setattr("trialyard.parallel.running.Processes", lambda home, count: Processes(None, count))
    report = ty.evaluate(TABLE, [f"{__name__}:FailsOnce", One], trials=6, workers=2)
    assert (report.trials, report.no_result, report.agents[0].cost, len(stored())) == (6, [], 18, 12)
