"""Works out a review from its forks' results."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from statistics import fmean

from trialyard.client.results import TrialInfo, TrialResult, simulated_seats, wire_of
from trialyard.client.scoring.parts import POINTS
from trialyard.client.scoring.tries import is_outage
from trialyard.core.participants import KEPT_SEED
from trialyard.cost.budgets import MAX_COST
from trialyard.errors import Error
from trialyard.evaluation.reporting.report import Interval
from trialyard.values import EndReason, Outcome, counted_as

_PLAYED_OUT = (EndReason.COMPLETED, EndReason.TRUNCATED, EndReason.FORFEIT)
_CUT_SHORT = (EndReason.TERMINATED, EndReason.INTERRUPTED)
Played = list[tuple[Outcome | None, float]]
"""The seat's outcome and return in each fork."""


@dataclass(frozen=True)
class Prospect:
    """A summary of how the forks from one position went for the reviewed seat."""

    value: float
    """The seat's mean score in those forks, or its mean return if the review is by return."""
    interval: Interval | None
    forks: int
    wins: int
    draws: int
    losses: int


@dataclass(frozen=True)
class Move:
    """A reviewed move, with the seat's prospects just before it and just after it."""

    tick: int
    move: str
    before: Prospect
    after: Prospect
    cost: float
    """The value before the move, less the value after it."""
    is_established: bool
    """Whether the two prospects' intervals do not overlap."""


@dataclass(frozen=True)
class Review:
    """The report of what each of a seat's moves in one trial cost it."""

    trial: str
    seat: str
    by_return: bool
    """Whether a value is a mean return, as the game names no winner. Otherwise a win is 1, a loss 0, the rest 0.5."""
    moves: list[Move]
    costliest: Move | None
    """The move that cost most, or None if no move cost anything."""
    lost_from: int | None
    """The tick of the move since which the seat has lost every fork, having had a chance before."""
    warnings: list[str]
    actors: list[str]
    """The labels of the actors that played the forks."""
    is_complete: bool


class ForkResults:
    """Collects the results of a review's `total` forks as they end, and makes the review from them."""

    def __init__(self, parent: TrialInfo, seat: str, total: int) -> None:
        self.seat = seat
        self.ended = 0
        self._parent = parent
        self._total = total
        self._players = [actor.name for actor in parent.actors if not actor.observer]
        # By the forks' tick, and by whether they began after its move.
        self._played = defaultdict[tuple[int | None, bool], Played](list)
        self._remarks = Counter[str]()  # the number of forks that each remark is true of
        self._has_winners = wire_of(parent).competitive
        self._labels: list[str] = []
        self._stopped = 0  # the number of forks that a client, the orchestrator or the cost limit cut short

    @property
    def is_complete(self) -> bool:
        """Whether every fork has ended, and none was cut short."""
        return self.ended == self._total and not self._stopped

    def add(self, result: TrialResult, *, is_after: bool) -> None:
        """Adds a fork's result. `is_after` says that the fork was given the move under review."""
        self.ended += 1
        if result.end.reason in _CUT_SHORT or result.end.cause == MAX_COST:
            self._stopped += 1
        if not self._labels:
            self._labels = list(dict.fromkeys(result.actor(name).label for name in self._players))
        self._remarks.update(_remarks(result))
        if not _is_unplayed(result):
            own = result.actor(self.seat)
            self._has_winners |= counted_as(result.end) == EndReason.COMPLETED and own.outcome is not None
            self._played[result.fork_tick, is_after].append((own.outcome, own.total_reward))

    def review(self, moves: Mapping[int, str], stopped_by: str | None = None) -> Review:
        """Makes the review, by comparing the forks before each move with those after it.

        `moves` has the moves' texts by tick. `stopped_by` says why the cost limit stopped the review, if it did.
        """
        by_return = not self._has_winners
        returns = [earned for own in self._played.values() for _, earned in own] or [0.0]
        span = (min(returns), max(returns)) if by_return else None
        prospects = {place: _prospect(own, span) for place, own in self._played.items()}
        compared = [
            _compare(tick, move, prospects[tick, False], prospects[tick, True])
            for tick, move in moves.items()
            if (tick, False) in prospects and (tick, True) in prospects
        ]
        costliest = max((move for move in compared if move.cost > 0), key=lambda move: move.cost, default=None)
        warnings = [f"In {number:,} of {self._total:,} forks, {what}." for what, number in self._remarks.items()]
        played = f"{self.ended - self._stopped:,} of {self._total:,} forks have been played"
        if stopped_by:
            warnings.insert(0, f"The review was stopped: {stopped_by}. {played}.")
        elif not self.is_complete:
            warnings.insert(0, f"The review was stopped, or is still running: {played}.")
        if not compared:
            raise Error(f"no move has forks that were played out. {' '.join(warnings)}")
        return Review(
            trial=self._parent.id,
            seat=self.seat,
            by_return=by_return,
            moves=compared,
            costliest=costliest,
            lost_from=_lost_from(compared),
            warnings=warnings,
            actors=self._labels,
            is_complete=self.is_complete,
        )


def _is_unplayed(result: TrialResult) -> bool:
    """Returns whether a fork was not played out.

    A crash, a missed deadline or a simulated user who gives up says nothing about the position.
    """
    return is_outage(result) or counted_as(result.end) not in _PLAYED_OUT or result.end.actor in simulated_seats(result)


def _remarks(result: TrialResult) -> Iterator[str]:
    """Yields a clause for each thing about a fork that the review's warnings must mention."""
    if _is_unplayed(result):
        yield f"the trial ended as {result.end.reason}, and is not counted"
    elif result.end.reason != EndReason.COMPLETED:
        yield f"the trial ended as {result.end.reason}"
    if result.info.get(KEPT_SEED):
        yield "the game took no new seed, so any chance in it followed the parent's"


def _prospect(played: Played, span: Interval | None) -> Prospect:
    """Sums up the forks from one position: by their outcomes, or by their returns if the `span` of those is given."""
    from trialyard.evaluation.stats.intervals import independent_interval, mean_interval  # SciPy is slow to import

    values = [earned if span else POINTS[outcome or Outcome.DRAW] for outcome, earned in played]
    units = [[value] for value in values]
    tally = Counter(outcome for outcome, _ in played)
    return Prospect(
        value=fmean(values),
        interval=mean_interval(units, span, independent_interval) if span else independent_interval(units),
        forks=len(values),
        wins=tally[Outcome.WIN],
        draws=tally[Outcome.DRAW],
        losses=tally[Outcome.LOSS],
    )


def _lost_from(moves: list[Move]) -> int | None:
    """Returns the tick of the move since which the seat has lost every fork, having had a chance before it."""
    for move in reversed(moves):
        if move.after.losses < move.after.forks:
            break
        if move.before.losses < move.before.forks:
            return move.tick
    return None


def _compare(tick: int, move: str, before: Prospect, after: Prospect) -> Move:
    """Returns a move with what it cost, and whether that is established."""
    is_apart = False
    if before.interval and after.interval:
        is_apart = after.interval[1] < before.interval[0] or before.interval[1] < after.interval[0]
    return Move(
        tick=tick, move=move, before=before, after=after, cost=before.value - after.value, is_established=is_apart
    )
