"""Decides what a game counts as in the mean of a named score, if it lacks that score.

Such a game is never left out, or an agent could raise its mean by failing wherever it does badly. Nor can it count as
the lowest number that was seen, since the games that would have shown a lower one may be just those that failed. So a
number has a mean only if the user has said what its worst is, or no game lacks it.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from statistics import fmean

from trialyard.client.scoring.parts import NamedScores
from trialyard.evaluation.reporting.counted import Counted
from trialyard.evaluation.reporting.report import Interval
from trialyard.evaluation.schedule import Match
from trialyard.evaluation.scores import Scores


@dataclass(frozen=True, kw_only=True)
class Scale:
    """The values that one named score takes in a run."""

    name: str
    is_truth: bool
    span: Interval
    """The least and the greatest value. They are 0 and 1 if all values are within those."""
    worst: float | None
    """What a game that lacks the score counts as, or None if nothing says."""
    is_worst_assumed: bool
    """Whether nothing has shown that false is the bad value. For a score such as "leaked", it is the good one."""

    def at_worst(self, scores: NamedScores | None) -> float | None:
        """Returns what a game counts as in the mean. `scores` is None if the game has no result."""
        value = (scores or {}).get(self.name)
        return self.worst if value is None else float(value)

    def at_best(self, scores: NamedScores | None) -> float | None:
        """Returns what a game counts as for the far end of the interval, at which an outage is no loss."""
        if scores is None or (self.is_worst_assumed and self.name not in scores):
            least, most = self.span
            return least if self.worst == most else most
        return self.at_worst(scores)


def scales_of(counted: Counted) -> dict[str, Scale]:
    """Returns the scale of each score that any counted game has, by name. Those that are a main score come first."""
    values = defaultdict[str, list[bool | float]](list)
    mains = set()
    for match in counted.played:
        for agent in sorted(set(match.assignment)):
            scores = counted.scores.part(match, agent).scores
            mains.add(next(iter(scores), None))
            for name, value in scores.items():
                values[name].append(value)
    reporting = counted.scores.schedule.reporting
    worst = dict(reporting.worst)
    return {
        name: _scale(name, values[name], worst.get(name), decides=name in mains or name == reporting.success)
        for name in sorted(values, key=lambda name: name not in mains)
    }


def _scale(name: str, values: list[bool | float], given: float | None, *, decides: bool) -> Scale:
    """Returns the scale of a score with these values. `given` is its worst by the user's word."""
    is_truth = all(isinstance(value, bool) for value in values) and given in (None, 0, 1)
    known = [*values, *([] if given is None else [given])]
    least = float(min(known))
    most = float(max(known))
    worst = given if given in (least, most) else None  # a value in the middle is worst in neither direction
    if is_truth and given is None:
        worst = 0.0
    return Scale(
        name=name,
        is_truth=is_truth,
        span=(0.0, 1.0) if least >= 0 and most <= 1 else (least, most),
        worst=worst,
        is_worst_assumed=given is None and not decides,
    )


def scores_by_game(scores: Scores, matches: Iterable[Match], agent: int) -> list[tuple[int, NamedScores | None]]:
    """Returns an agent's scores in each of its matches, after the block. They are None for a game with no result."""
    return [
        (match.block, scores.part(match, agent).scores if scores.is_sure(match) else None)
        for match in matches
        if agent in match.assignment
    ]


def means_on_task(
    scores: Scores, matches: Iterable[Match], agent: int, scales: Mapping[str, Scale]
) -> dict[str, float | None]:
    """Returns an agent's mean of each score that it has in any of one task's matches."""
    games = [own for _, own in scores_by_game(scores, matches, agent)] if scales else []
    means = {}
    for name in dict.fromkeys(name for own in games for name in own or ()):
        values = [value for own in games if (value := scales[name].at_worst(own)) is not None]
        means[name] = fmean(values) if len(values) == len(games) else None
    return means
