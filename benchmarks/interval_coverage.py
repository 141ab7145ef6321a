"""Prints the coverage and width of the score's interval, and how early stopping fares, in seeded simulations."""

import sys
from pathlib import Path

import numpy as np

from trialyard.evaluation.statistics import first_decision, score_interval

sys.path.insert(0, str(Path(__file__).resolve().parent.parent / "tests"))
from test_statistics import KINDS, pairs, wilson_width

rng = np.random.default_rng(1)
for kind in KINDS:
    coverage, widths = [], []
    for score in (0.5, 0.9, 0.99):
        for trials in (10, 50, 200):
            samples = [pairs(rng, trials, score, kind) for _ in range(4000)]
            lows, highs = np.array([score_interval(blocks) for blocks in samples]).T
            coverage.append(np.mean((lows <= score) & (score <= highs)))
        widths.append(np.mean(highs - lows) / np.mean([wilson_width(blocks) for blocks in samples]))
    false, found = (
        np.mean([first_decision(pairs(rng, trials, score, kind), 0.5) is not None for _ in range(1000)])
        for trials, score in ((2000, 0.5), (400, 0.65))
    )
    print(
        f"{kind}: covers {min(coverage):.1%}, width {max(widths):.2f}, false wins {false:.1%}, finds 0.65 {found:.1%}"
    )
