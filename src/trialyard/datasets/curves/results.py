"""The learning curves that `ty.curves` returns, and their points."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from datetime import datetime
from typing import Any


@dataclass(frozen=True, slots=True, kw_only=True)
class CurvePoint:
    """The episodes that ended within one stretch of a curve's steps. Trialyard makes it, in `ty.curves`.

    The means and the win rate are of the finished episodes, and are None if there are none.

    Attributes:
        steps: The curve's steps so far, when the last of these episodes ended.
        episodes: The number of finished episodes.
        left_out: The number of unfinished episodes, which count only as steps.
        mean_return: The mean of the returns.
        std_return: Their sample standard deviation, or None if there are fewer than two.
        min_return: The lowest return.
        max_return: The highest return.
        mean_length: The mean number of a seat's decisions in an episode.
        win_rate: The share of the episodes that were won. It is None if no episode of the curve has an outcome.
        first_trial: The id of the trial that ended first, finished or not.
        last_trial: The id of the trial that ended last.
        first_ended_at: When the first trial ended, in UTC.
        last_ended_at: When the last trial ended, in UTC.
    """

    steps: int
    episodes: int
    left_out: int
    mean_return: float | None
    std_return: float | None
    min_return: float | None
    max_return: float | None
    mean_length: float | None
    win_rate: float | None
    first_trial: str
    last_trial: str
    first_ended_at: datetime
    last_ended_at: datetime

    def to_json(self) -> dict[str, Any]:
        """Returns the attributes as a dictionary of JSON values."""
        times = {"first_ended_at": self.first_ended_at.isoformat(), "last_ended_at": self.last_ended_at.isoformat()}
        return {**_attributes(self), **times}


@dataclass(frozen=True, slots=True, kw_only=True)
class Curve:
    """The learning curve of one side of a game, in one training run. Trialyard makes it, in `ty.curves`.

    Attributes:
        game: The game's name.
        label: The label of the side's seats.
        side: The name of the team, or of the seat if it has no team.
        properties: The property that `by` names, with its value. It is empty without `by`, or if the trials lack that.
        training_run: The text that the ids of its first bridge's trials begin with. It is None if training runs were
            joined, or if the ids do not tell them apart.
        bridges: That text for each of its bridges.
        started_at: When its first episode started, in UTC.
        steps: The number of the side's decisions, in finished and unfinished episodes.
        episodes: The number of finished episodes.
        forfeits: How many of those the side ended by its own fault. They count with what they earned.
        left_out: The number of unfinished episodes, by their end reason.
        points: Its points, in the order of their steps.
    """

    game: str
    label: str
    side: str
    properties: Mapping[str, str]
    training_run: str | None
    bridges: tuple[str, ...]
    started_at: datetime
    steps: int
    episodes: int
    forfeits: int
    left_out: Mapping[str, int]
    points: tuple[CurvePoint, ...]

    def to_json(self) -> dict[str, Any]:
        """Returns the attributes as a dictionary of JSON values."""
        return {
            **_attributes(self),
            "bridges": list(self.bridges),
            "started_at": self.started_at.isoformat(),
            "points": [point.to_json() for point in self.points],
        }


def _attributes(result: Curve | CurvePoint) -> dict[str, Any]:
    return {field.name: getattr(result, field.name) for field in fields(result)}
