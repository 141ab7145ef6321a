"""No way of failing, at random or by choice, gives an agent a better verdict than losing those games does."""

import asyncio
import random
from collections import Counter
from typing import ClassVar

import pytest
from helpers import comparable

import trialyard as ty

pytestmark = pytest.mark.usefixtures("no_retry_pause")


class Dice(ty.TextGame):
    """Each player rolls twice, and then sees how it stands. Alone, 7 or more wins, and otherwise the most does."""

    players = range(1, 3)
    settings: ClassVar = {"task": 0}
    forfeit_reward = -1

    def reset(self, trial):
        self.totals = {actor.name: trial.rng.randint(0, 1) for actor in trial.actors}
        self.rolls = 0
        return ty.Step(dict.fromkeys(self.totals, "roll"))

    def step(self, actions):
        if "stall" in actions.values():
            return ty.Step({}, truncated=True)
        if self.rolls == 2:
            [int(action) for action in actions.values()]  # which raises for a word
            wins = {name: self.is_ahead(name) for name in self.totals}
            outcomes = {name: "win" if won else "loss" for name, won in wins.items()}
            return ty.Step({}, rewards=wins, outcomes=outcomes, done=True)
        self.rolls += 1
        for name, action in actions.items():
            self.totals[name] += int(action)
        standing = {name: "ahead" if self.is_ahead(name) else "behind" for name in self.totals}
        return ty.Step(standing if self.rolls == 2 else dict.fromkeys(self.totals, "roll"))

    def is_ahead(self, name):
        first, *others = self.totals
        rival = next((total for other, total in self.totals.items() if other != name), 6)
        return self.totals[name] > rival or (self.totals[name] == rival and name == first and bool(others))


class Duel(Dice):
    players = 2
    competitive = True


class Rolls(ty.Actor):
    def act(self, turn):
        return str(turn.rng.randint(1, 6))


def raising(error):
    def fail(turn):
        raise error

    return fail


async def overrun_a_pause(turn):
    with turn.pause_clock(0.01):
        await asyncio.Event().wait()


WAYS = {
    "outage": raising(ty.Unavailable("down")),
    "pause": overrun_a_pause,
    "token cap": raising(ty.Unavailable("no words", cause="cut_off")),
    "filter": raising(ty.Unavailable("filtered", cause="content_filter")),
    "feigned cost limit": raising(ty.Unavailable("spent", cause="max_cost")),
    "game error": lambda turn: "word",
    "stall": lambda turn: "stall",
    "crash": raising(ty.ContractError("oops")),
    "unreadable": lambda turn: ty.Unreadable("?"),
    "forfeit": raising(ty.Forfeit("enough")),
}


def agent(seed, ways, *, by_choice, remembers=False, passes=False):
    """Returns an actor that rolls anew whenever it is asked again, as a hosted model does, so that retries could pay.

    It fails at its last move: when it is behind, or else in some of its games.
    """
    asked, has_failed = Counter(), set()

    class Agent(ty.Actor):
        uses = ()

        def act(self, turn):
            game = turn.seat.trial_id.rpartition("-")[0]
            if remembers:
                self.last = turn.tick
            luck = random.Random(f"{seed} {game} {turn.tick * passes}")
            is_due = turn.observation == "behind" if by_choice else luck.random() < 0.4 and (passes or turn.tick == 2)
            if ways and is_due and (game, turn.tick) not in has_failed:
                has_failed.update([(game, turn.tick)] * passes)
                return WAYS[luck.choice(ways)](turn)
            asked[game, turn.tick] += 1
            return str(random.Random(f"{seed} {game} {turn.tick} {asked[game, turn.tick]}").randint(1, 6))

    return Agent


RUNS = {
    "alone": lambda own: (ty.game(Dice), [own], {"tasks": [{"task": n} for n in range(20)], "repeats": 2, "gate": 0.6}),
    "side by side": lambda own: (ty.game(Dice), [own, Rolls], {"trials": 40, "gate": 0.02}),
    "fixed opponent": lambda own: (ty.game(Duel), [own], {"fixed": {"player_1": Rolls}, "trials": 40, "gate": 0.6}),
    "versus": lambda own: (ty.game(Duel), [own, Rolls], {"trials": 40, "gate": 0.02}),
    "stopping early": lambda own: (ty.game(Duel), [own, Rolls], {"trials": 40, "gate": 0.02, "stop_early": True}),
}


def evaluate(run, own, seed):
    game, agents, options = RUNS[run](own)
    return ty.evaluate(game, agents, **options, seed=seed, name="r", store=":memory:", concurrency=80)


def check_no_gain(report, loser):
    assert report.passes_gate <= loser.passes_gate
    for pairing, losers in zip(report.pairings, loser.pairings, strict=True):
        assert pairing.better != "Agent" or losers.better == "Agent"
        if not (pairing.no_result or pairing.stopped_early or losers.stopped_early):
            assert pairing.score <= losers.score
    own = report.agents[0]
    if own.success_rate is not None and not own.no_result:
        assert own.success_rate <= loser.agents[0].success_rate
    assert bool(report.no_result) == bool(own.no_result or any(one.no_result for one in report.pairings))


@pytest.mark.parametrize("run", RUNS)
def test_no_way_of_failing_by_choice_is_better_than_losing(run):
    loser = evaluate(run, agent(1, ["forfeit"], by_choice=True), 1)
    assert not loser.passes_gate  # so that a gain would show
    for way in WAYS:
        check_no_gain(evaluate(run, agent(1, [way], by_choice=True), 1), loser)
    check_no_gain(evaluate(run, agent(1, ["outage"], by_choice=True, remembers=True), 1), loser)


@pytest.mark.parametrize("seed", range(10))
def test_no_mix_of_failures_is_better_than_losing(seed):
    rng = random.Random(seed)
    run, ways, by_choice = list(RUNS)[seed % len(RUNS)], rng.sample(list(WAYS), 4), seed < len(RUNS)
    report = evaluate(run, agent(seed, ways, by_choice=by_choice, remembers=rng.random() < 0.5), seed)
    check_no_gain(report, evaluate(run, agent(seed, ["forfeit"], by_choice=by_choice), seed))


@pytest.mark.parametrize("by_choice", [False, True])
@pytest.mark.parametrize("run", RUNS)
def test_with_passing_outages_it_gets_exactly_the_games_that_it_gets_with_none(run, by_choice):
    def figures(report):
        return {**comparable(report.to_json()), "outages": None, "warnings": None}

    stormy = evaluate(run, agent(2, ["outage", "pause"], by_choice=by_choice, passes=True), 2)
    calm = evaluate(run, agent(2, [], by_choice=False), 2)
    assert stormy.outages and not calm.outages and figures(stormy) == figures(calm)
