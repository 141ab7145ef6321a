"""Plays small evaluations with fixed seats and outages, in a game of chance whose true scores are known.

Unlike the simulations in interval_coverage.py, which calls this, they go through the orchestrator, retries and report.
"""

import itertools
import random

import numpy as np

import trialyard as ty
from trialyard.evaluation import player

SAMPLES = 500
TRIALS = 20


class Hunt(ty.TextGame):
    """The hunter catches the prey if its skill is more than a draw of luck, and learns so before the end.

    Half of the time the luck is the seed's, which all hunters share.
    """

    players = 2
    competitive = True

    def reset(self, trial):
        self.hunter, self.prey = (actor.name for actor in trial.actors)
        self.luck = trial.rng.random() if trial.rng.random() < 0.5 else None
        self.is_caught = None
        return ty.Step({self.hunter: "hunt"})

    def step(self, actions):
        if self.is_caught is None:
            skill, own_luck = map(float, actions[self.hunter].split())
            self.is_caught = (own_luck if self.luck is None else self.luck) < skill
            return ty.Step({self.hunter: "caught" if self.is_caught else "lost"})
        winner, loser = (self.hunter, self.prey) if self.is_caught else (self.prey, self.hunter)
        return ty.Step({}, outcomes={winner: "win", loser: "loss"}, done=True)


def hunter(name, skill, seed, outages="none"):
    """Returns an actor that draws anew whenever it is asked, as a hosted model does."""
    rng = random.Random(f"{name} {seed}")
    met = set()

    def is_down(turn):
        game = turn.seat.trial_id.rpartition("-")[0]
        is_due = turn.observation == "lost" if "chosen" in outages else random.Random(f"{seed} {game}").random() < 0.2
        has_passed = "passing" in outages and game in met
        if outages == "none" or turn.tick == 0 or not is_due or has_passed:
            return False
        met.add(game)
        return True

    def act(self, turn):
        if is_down(turn):
            raise ty.Unavailable("down")
        return f"{skill} {rng.random()}"

    return type(name, (ty.Actor,), {"act": act})


def evaluate(hunters, seed, **options):
    options |= {"fixed": {"player_1": "random"}, "trials": TRIALS, "name": "run", "store": ":memory:"}
    return ty.evaluate(ty.game(Hunt), hunters, seed=seed, **options)


def covers(interval, truth):
    return interval is None or interval[0] <= truth <= interval[1]


def success_coverage(seeds, skill, outages="none"):
    reports = (evaluate([hunter("One", skill, seed, outages)], seed) for seed in seeds)
    return np.mean([covers(report.agents[0].success_interval, skill) for report in reports])


def score_coverage(seeds, skill, outages="none"):
    reports = (evaluate([hunter("One", skill, seed, outages), hunter("Other", 0.5, seed)], seed) for seed in seeds)
    return np.mean([covers(report.pairings[0].interval, 0.25 + skill / 2) for report in reports])


def of_fixed_seats(rng):
    seeds = rng.integers(2**31, size=SAMPLES).tolist()
    yield "a fixed seat, success rate", [success_coverage(seeds, skill) for skill in (0.5, 0.9)]
    yield "a fixed seat, one agent against another", [score_coverage(seeds, skill) for skill in (0.5, 0.9)]


def of_outages(rng):
    player.RETRY_PAUSE = 0  # which only gives a real outage time to pass
    seeds = rng.integers(2**31, size=SAMPLES).tolist()
    cases = itertools.product((success_coverage, score_coverage), ("passing at random", "passing and chosen"))
    yield "outages that pass", [measure(seeds, 0.5, outages) for measure, outages in cases]
    lasting = [measure(seeds, 0.5, "lasting at random") for measure in (success_coverage, score_coverage)]
    yield "outages that last, at random", lasting
    # The estimate then lacks the lost games, and is marked so. What must hold is the gate, and the verdict.
    gates = (evaluate([hunter("One", 0.5, seed, "chosen")], seed, gate=0.5001).passes_gate for seed in seeds)
    pairs = (evaluate([hunter("One", 0.5, seed, "chosen"), hunter("Other", 0.5, seed)], seed) for seed in seeds)
    right = [np.mean([not passes for passes in gates]), np.mean([not one.pairings[0].better for one in pairs])]
    yield "outages that last, in each lost game: right gates and verdicts", right
