"""Decides which bridges' episodes make one training run.

A label does not, since a script may be started twice. Nor is each bridge a run, since a vector may be made of bridges.
But a vector resets all of its copies before it steps any. So bridges are one run if their first episodes were all in
play at one moment.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Collection
from dataclasses import dataclass, field
from operator import itemgetter

from trialyard.datasets.curves.episodes import SideEpisode, Subject


@dataclass(slots=True)
class Strand:
    """The totals of one subject's episodes in one bridge, or of all of its episodes that name no bridge."""

    number: int
    subject: Subject
    bridge: str
    first_start: float = math.inf
    first_end: float = math.inf
    steps: int = 0
    forfeits: int = 0
    has_outcomes: bool = False
    left_out: Counter[int] = field(default_factory=Counter)
    """The number of its unfinished episodes, by their end reason."""

    def add(self, episode: SideEpisode, ended_at: float) -> None:
        started_at = episode.trial.started_at
        if started_at < self.first_start:
            self.first_start = started_at
        if ended_at < self.first_end:
            self.first_end = ended_at
        self.steps += episode.steps
        if episode.cut_short_by:
            self.left_out[episode.cut_short_by] += 1
        elif episode.outcome:
            self.has_outcomes = True
        if episode.is_forfeit:
            self.forfeits += 1


def training_runs(strands: Collection[Strand], *, join: bool) -> list[list[Strand]]:
    """Groups strands into runs, each of one subject, in the order of their starts. `join` makes one of each subject."""
    run_of = {} if join else _runs_of_bridges(strands)
    runs = defaultdict[object, list[Strand]](list)
    for strand in sorted(strands, key=lambda strand: strand.first_start):
        runs[strand.subject, run_of.get((strand.subject.label, strand.subject.game, strand.bridge))].append(strand)
    return list(runs.values())


def _runs_of_bridges(strands: Collection[Strand]) -> dict[tuple[str, str, str], int]:
    """Returns the number of each bridge's run, by label, game and bridge.

    A bridge's first episode may be on any side, since a game may deal its teams.
    """
    firsts: dict[tuple[str, str, str], tuple[float, float]] = {}
    for strand in strands:
        if strand.bridge:
            key = strand.subject.label, strand.subject.game, strand.bridge
            start, end = firsts.get(key, (math.inf, math.inf))
            firsts[key] = min(start, strand.first_start), min(end, strand.first_end)
    run_of = {}
    latest: dict[tuple[str, str], tuple[int, float]] = {}  # the latest run's number and first end, by label and game
    for key, (start, end) in sorted(firsts.items(), key=itemgetter(1)):
        number, first_end = latest.get(key[:2], (0, -math.inf))
        latest[key[:2]] = (number, min(first_end, end)) if start < first_end else (number + 1, end)
        run_of[key] = latest[key[:2]][0]
    return run_of
