"""Decides which bridges' episodes make one training run.

A label does not, since a script may be started twice. Nor is each bridge a run, since a vector may be made of bridges.
But a vector resets all of its copies before it steps any. So bridges are one run if their first episodes were all in
play at one moment.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field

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


def training_runs(strands: Iterable[Strand], *, join: bool) -> list[list[Strand]]:
    """Groups strands into runs, each of one subject. Both are in the order of their starts.

    With `join`, each subject has a single run.
    """
    runs: list[list[Strand]] = []
    latest: dict[object, list[Strand]] = {}
    first_ends = defaultdict[object, float](lambda: math.inf)  # of the latest runs
    for strand in sorted(strands, key=lambda strand: strand.first_start):
        kind = strand.subject, join or bool(strand.bridge)
        if kind not in latest or (not join and strand.first_start >= first_ends[kind]):
            latest[kind] = []
            first_ends[kind] = math.inf
            runs.append(latest[kind])
        latest[kind].append(strand)
        first_ends[kind] = min(first_ends[kind], strand.first_end)
    return runs
