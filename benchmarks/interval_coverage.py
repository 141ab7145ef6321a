"""Prints how often each kind of 95% interval covers the truth, and how early stopping fares, in seeded simulations.

python benchmarks/interval_coverage.py [pairs] [teams] [tables] [tasks] [fixed] [outages]
"""

import itertools
import sys
from pathlib import Path

import numpy as np
from played_coverage import of_fixed_seats, of_outages

from trialyard.evaluation.stats.intervals import first_decision, independent_interval, score_interval
from trialyard.evaluation.stats.passing import pass_all, pass_at

sys.path.insert(0, str(Path(__file__).resolve().parent.parent / "tests/evaluation"))
from test_statistics import KINDS, pairs, rating_coverage, task_successes, team_games, true_pass_at, wilson_width

SAMPLES = 4000


def coverage(samples, truth, interval=score_interval):
    lows, highs = np.array([interval(blocks) for blocks in samples]).T
    return np.mean((lows <= truth) & (truth <= highs))


def of_pairs(rng):
    for kind in KINDS:
        covered, widths = [], []
        for score in (0.5, 0.9, 0.99):
            for trials in (10, 50, 200):
                samples = [pairs(rng, trials, score, kind) for _ in range(SAMPLES)]
                lows, highs = np.array([score_interval(blocks) for blocks in samples]).T
                covered.append(np.mean((lows <= score) & (score <= highs)))
            widths.append(np.mean(highs - lows) / np.mean([wilson_width(blocks) for blocks in samples]))
        false, found = (
            np.mean([first_decision(pairs(rng, trials, score, kind), 0.5) is not None for _ in range(1000)])
            for trials, score in ((2000, 0.5), (400, 0.65))
        )
        yield f"{kind}, width {max(widths):.2f}, false wins {false:.1%}, finds 0.65 {found:.1%}", covered


def of_teams(rng):
    whole, one_team = [], []
    for score, trials in itertools.product((0.5, 0.7, 0.95), (10, 50, 200)):
        samples = [team_games(rng, trials, score) for _ in range(SAMPLES)]
        whole.append(coverage(samples, score))
        as_stronger = score + 0.65 * min(score, 1 - score)  # the mean tilt
        one_team.append(coverage([[block[:1] for block in blocks] for blocks in samples], as_stronger))
    yield "teams, an agent's score", whole
    yield "teams, its score as one team", one_team


def of_tables(rng):
    fields = [([0, 0, 0], 3), ([-150, 0, 0, 50, 100], 4), ([-300, 0, 300], 5)]  # Elo strengths, and seats
    for kind in ("full ranks", "winner only", "seed decides"):
        cases = itertools.product(fields, (5, 15, 50))
        yield f"mixed tables, {kind}", [rating_coverage(rng, *field, seeds, kind, 1000) for field, seeds in cases]


def of_tasks(rng):
    covered = {"success rate": [], "pass@3": [], "pass^3": [], "one agent against another": []}
    for rate, spread, tasks, repeats in itertools.product((0.1, 0.5, 0.9), (0.2, 2, 20), (5, 30, 150), (3, 10)):
        samples = np.array([task_successes(rng, tasks, repeats, rate, spread) for _ in range(SAMPLES // 2)])
        at, every = (np.array([one(repeats, wins, 3) for wins in range(repeats + 1)]) for one in (pass_at, pass_all))
        # The other agent solves a try half of the time, and a comparison is 1, a half or 0.
        compared = 0.5 + (samples - rng.binomial(repeats, 0.5, samples.shape)) / (2 * repeats)
        for name, values, truth in (
            ("success rate", samples / repeats, rate),
            ("pass@3", at[samples], true_pass_at(rate, spread, 3)),
            ("pass^3", every[samples], 1 - true_pass_at(1 - rate, spread, 3)),
            ("one agent against another", compared, 0.25 + rate / 2),
        ):
            covered[name].append(coverage(values[..., None].tolist(), truth, independent_interval))
    yield from ((f"tasks, {name}", found) for name, found in covered.items())


if __name__ == "__main__":
    parts = {"pairs": of_pairs, "teams": of_teams, "tables": of_tables, "tasks": of_tasks}
    parts |= {"fixed": of_fixed_seats, "outages": of_outages}
    lowest = 1.0
    for part in sys.argv[1:] or parts:
        for name, covered in parts[part](np.random.default_rng(1)):
            print(f"covers {min(covered):.1%} to {max(covered):.1%}: {name}", flush=True)
            lowest = min(lowest, *covered)
    print(f"The lowest coverage is {lowest:.1%}")
    sys.exit(int(lowest < 0.93))
