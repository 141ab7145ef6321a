"""Tracks what kept a service from a turn, which decides how long the turn's clock runs and who is blamed if it is late.

A service in Python reports whose code keeps it busy (`Stalls`). For a minimal service, which reports nothing, the order
of its answers has to tell (`TurnQueue`).
"""

import bisect
import math
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

_MOST_KEPT = 4096  # stalls, or answers
_ABANDONED_SECONDS = 60.0  # after which a turn that nobody waits for is no longer taken to keep its service busy


@dataclass(slots=True)
class _Stall:
    """A time during which one piece of code kept a service busy."""

    slots: frozenset[int]
    """The slots whose code it was. This is empty if the service could not tell."""
    detail: str
    start: float
    excused_until: float
    """The time until which the code is restoring a lost participant."""
    end: float = math.inf


class Stalls:
    """The recent stalls that one service has reported."""

    def __init__(self) -> None:
        self._recent: deque[_Stall] = deque(maxlen=_MOST_KEPT)

    def report(self, slots: Iterable[int], detail: str, now: float, excused_until: float = 0.0) -> None:
        """Ends the last stall, and begins another unless `detail` is empty.

        Until `excused_until`, the code that is now running is restoring a lost participant.
        """
        if self._recent:
            self._recent[-1].end = min(self._recent[-1].end, now)
        if detail:
            self._recent.append(_Stall(frozenset(slots), detail, now, excused_until))

    def is_stuck(self, now: float) -> bool:
        """Returns whether one piece of code has held the service for over a second, and still does."""
        return bool(self._recent) and self._recent[-1].end == math.inf and now - self._recent[-1].start > 1

    def excused(self, slot: int, since: float, now: float) -> float:
        """Returns the seconds for which a slot has queued behind others. Its clock does not run for that time."""
        return sum(_queued_part(stall, slot, since, now) for stall in self._since(since))

    def blocked_by(self, slot: int, since: float, now: float) -> str | None:
        """Returns the description of the code that made a slot late, or None if the slot itself is to blame.

        Other code is blamed if it used more of the slot's time than the slot did, and over a tenth of that time.
        """
        own = 0.0  # the time of the slot's own stalls
        queued = 0.0  # the time of others' stalls that was given back to the slot
        others = 0.0  # the time of others' stalls that was not
        longest = 0.0
        detail = None
        for stall in self._since(since):
            overlap = min(stall.end, now) - max(stall.start, since)
            if slot in stall.slots:
                own += overlap
                continue
            excused = _queued_part(stall, slot, since, now)
            charged = overlap - excused
            queued += excused
            others += charged
            if charged > longest:
                longest = charged
                detail = stall.detail
        return detail if others > max(own, (now - since - queued) / 10) else None

    def _since(self, since: float) -> Iterator[_Stall]:
        """Yields the stalls that had not ended before a time, the latest first."""
        for stall in reversed(self._recent):
            if stall.end < since:
                return
            yield stall


def _queued_part(stall: _Stall, slot: int, since: float, now: float) -> float:
    """Returns the seconds of a stall that are given back to a slot whose turn began at `since`."""
    if slot in stall.slots:
        return 0.0
    # A stall that has not ended may never end, and a stall that names no slot may be this slot's own doing. Such a
    # stall is excused only for as long as it restores a lost participant.
    is_excused_whole = stall.slots and stall.end <= now
    until = stall.end if is_excused_whole else min(stall.end, stall.excused_until, now)
    return max(until - max(stall.start, since), 0.0)


class _Turn(NamedTuple):
    """A turn that a service has answered."""

    number: int
    """The turn's place in the order of asking."""
    at: float
    """When the answer came."""


class TurnQueue(Stalls):
    """Infers the stalls of a service that reports none.

    The service is taken to work through its turns in order, so that a turn begins when those before it are answered.
    """

    def __init__(self) -> None:
        super().__init__()
        self._count = 0  # of the turns that have been asked
        self._open: dict[int, int] = {}  # by slot: each unanswered turn's number, the oldest first
        self._abandoned: dict[int, float] = {}  # by slot: when the trial of an unanswered turn ended
        self._answers: list[_Turn] = []  # with rising numbers and times, since a later answer outdates higher numbers
        self._began: dict[int, float] = {}  # by slot: when the service began on each answer of the last batch
        self._is_concurrent = False  # the service has been seen to answer out of order

    def note_asked(self, slot: int) -> None:
        """Puts a slot's new turn at the back of the queue."""
        self._count += 1
        self._open.pop(slot, None)
        self._open[slot] = self._count

    def note_answered(self, slots: Iterable[int], now: float) -> None:
        """Takes the turns that one batch answers out of the queue. It is called before the answers are handled."""
        self._began = {slot: self._last_answer_before(self._open[slot]) for slot in slots if slot in self._open}
        numbers = [self._open.pop(slot) for slot in self._began]
        if not numbers:
            return
        for slot in self._began:
            self._abandoned.pop(slot, None)
        latest = max(numbers)
        # A service may drop the turn of a trial that has ended. To pass any other over, it must work on several.
        while self._open:
            oldest = next(iter(self._open))
            if self._open[oldest] >= latest:
                break
            if oldest not in self._abandoned:
                self._is_concurrent = True
                break
            self._forget(oldest)
        first = min(numbers)
        while self._answers and self._answers[-1].number > first:
            self._answers.pop()
        self._answers.append(_Turn(first, now))
        if len(self._answers) > 2 * _MOST_KEPT:
            del self._answers[:_MOST_KEPT]

    def note_released(self, slot: int, now: float) -> None:
        """Notes that a slot's trial has ended. Its unanswered turn may still keep the service busy for a while."""
        if slot in self._open:
            self._abandoned[slot] = now
        self._forget_abandoned(now)

    def excused(self, slot: int, since: float, now: float) -> float:
        """Returns the seconds for which a slot has queued: until the service began on its turn, or behind stalls."""
        began = self._last_answer_before(self._open[slot]) if slot in self._open else self._began.get(slot, since)
        return max(began - since, super().excused(slot, since, now))

    def blocked_by(self, slot: int, since: float, now: float) -> str | None:
        self._forget_abandoned(now)
        if slot in self._open and next(iter(self._open)) != slot and not (self._is_concurrent or self._recent):
            return "an earlier turn, which it has not answered"
        return super().blocked_by(slot, since, now)

    def _last_answer_before(self, number: int) -> float:
        """Returns when the service last answered a turn that was asked before the turn with this number."""
        place = bisect.bisect_left(self._answers, (number,))
        return self._answers[place - 1].at if place else -math.inf

    def _forget_abandoned(self, now: float) -> None:
        """Forgets the turns whose trials ended long ago."""
        while self._abandoned:
            slot = next(iter(self._abandoned))
            if self._abandoned[slot] >= now - _ABANDONED_SECONDS:
                break
            self._forget(slot)

    def _forget(self, slot: int) -> None:
        del self._open[slot]
        del self._abandoned[slot]
