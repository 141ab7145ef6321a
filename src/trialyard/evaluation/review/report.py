"""Works out a review from its forks' results."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from statistics import fmean

from trialyard.client.results import TrialInfo, TrialResult, wire_of
from trialyard.client.scoring.parts import POINTS
from trialyard.client.scoring.tries import is_outage
from trialyard.core.participants import KEPT_SEED
from trialyard.cost.budgets import MAX_COST
from trialyard.errors import Error
from trialyard.evaluation.reporting.report import Interval
from trialyard.values import EndReason, Outcome

_PLAYED_OUT = (EndReason.COMPLETED, EndReason.TRUNCATED, EndReason.FORFEIT)
_CUT_SHORT = (EndReason.TERMINATED, EndReason.INTERRUPTED)
Played = list[tuple[Outcome | None, float]]
"""The seat's outcome and return in each fork."""


@dataclass(frozen=True)
class Prospect:
    """How the forks from one position went for the seat."""

    value: float
    interval: Interval | None
    forks: int
    wins: int
    draws: int
    losses: int


@dataclass(frozen=True)
class Move:
    tick: int
    move: str
    before: Prospect
    after: Prospect
    cost: float
    is_established: bool
    """The two intervals do not overlap."""


@dataclass(frozen=True)
class Review:
    trial: str
    seat: str
    by_return: bool
    """The game names no winner, so a value is a mean return. Otherwise a win is 1, a loss 0, and the rest a half."""
    moves: list[Move]
    costliest: Move | None
    lost_from: int | None
    """The tick of the move since which it has lost every fork, having had a chance before."""
    warnings: list[str]
    actors: list[str]
    """The labels of those that played the forks."""
    is_complete: bool


class ForkResults:
    def __init__(self, parent: TrialInfo, seat: str, total: int) -> None:
        self.ended = 0
        self._parent, self._total = parent, total
        self._players = [actor.name for actor in parent.actors if not actor.observer]
        self._played, self._remarks = defaultdict[tuple[int | None, bool], Played](list), Counter[str]()
        self.seat = seat
        self._has_winners = wire_of(parent).competitive
        self._labels: list[str] = []
        self._stopped = 0

    @property
    def is_complete(self) -> bool:
        return self.ended == self._total and not self._stopped

    def add(self, result: TrialResult, *, is_after: bool) -> None:
        self.ended += 1
        self._stopped += result.end.reason in _CUT_SHORT or result.end.cause == MAX_COST
        self._labels = self._labels or list(dict.fromkeys(result.actor(name).label for name in self._players))
        self._remarks.update(_remarks(result, self._players))
        if not _is_unplayed(result, self._players):
            own = result.actor(self.seat)
            self._has_winners |= result.end.reason == EndReason.COMPLETED and own.outcome is not None
            self._played[result.fork_tick, is_after].append((own.outcome, own.total_reward))

    def review(self, moves: Mapping[int, str], stopped_by: str | None = None) -> Review:
        """Compares the forks of each move. `moves` has their texts by tick, and `stopped_by` is the cost limit's."""
        by_return = not self._has_winners
        returns = [earned for own in self._played.values() for _, earned in own] or [0.0]
        span = (min(returns), max(returns)) if by_return else None
        prospects = {place: _prospect(own, span) for place, own in self._played.items()}
        compared = [
            _compare(tick, move, prospects[tick, False], prospects[tick, True])
            for tick, move in moves.items()
            if (tick, False) in prospects and (tick, True) in prospects
        ]
        costliest = max((one for one in compared if one.cost > 0), key=lambda one: one.cost, default=None)
        warnings = [f"In {number:,} of {self._total:,} forks, {what}." for what, number in self._remarks.items()]
        played = f"{self.ended - self._stopped:,} of {self._total:,} forks have been played"
        if stopped_by:
            warnings.insert(0, f"The review was stopped: {stopped_by}. {played}.")
        elif not self.is_complete:
            warnings.insert(0, f"The review was stopped, or is still running: {played}.")
        if not compared:
            raise Error(f"no move has forks that were played out. {' '.join(warnings)}")
        found = by_return, compared, costliest, _lost_from(compared), warnings, self._labels, self.is_complete
        return Review(self._parent.id, self.seat, *found)


def _is_unplayed(result: TrialResult, players: list[str]) -> bool:
    """A crash or a missed deadline says nothing about the position."""
    return is_outage(result) or result.end.reason not in _PLAYED_OUT


def _remarks(result: TrialResult, players: list[str]) -> Iterator[str]:
    if _is_unplayed(result, players):
        yield f"the trial ended as {result.end.reason}, and is not counted"
    elif result.end.reason != EndReason.COMPLETED:
        yield f"the trial ended as {result.end.reason}"
    if result.info.get(KEPT_SEED):
        yield "the game took no new seed, so any chance in it followed the parent's"


def _prospect(played: Played, span: Interval | None) -> Prospect:
    """With the span of the returns, it goes by those."""
    from trialyard.evaluation.stats import intervals as statistics  # SciPy is slow to import

    values = [earned if span else POINTS[outcome or Outcome.DRAW] for outcome, earned in played]
    units, tally = [[value] for value in values], Counter(outcome for outcome, _ in played)
    of_score = statistics.independent_interval
    interval = statistics.mean_interval(units, span, of_score) if span else of_score(units)
    return Prospect(fmean(values), interval, len(values), tally[Outcome.WIN], tally[Outcome.DRAW], tally[Outcome.LOSS])


def _lost_from(moves: list[Move]) -> int | None:
    for move in reversed(moves):
        if move.after.losses < move.after.forks:
            break
        if move.before.losses < move.before.forks:
            return move.tick
    return None


def _compare(tick: int, move: str, before: Prospect, after: Prospect) -> Move:
    one, other = before.interval, after.interval
    is_apart = bool(one and other and (other[1] < one[0] or one[1] < other[0]))
    return Move(tick, move, before, after, before.value - after.value, is_apart)
