"""What kept a service from a turn: that decides for how long its clock runs, and who is blamed when it is late.

A service in Python reports whose code keeps it busy (`Stalls`). For a minimal service, which reports nothing, the order
of its answers has to tell (`TurnQueue`).
"""

import bisect
import math
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

_MOST_KEPT = 4096
_ABANDONED_SECONDS = 60.0  # after which a turn that nobody waits for is no longer taken to keep its service busy


@dataclass(slots=True)
class _Stall:
    slots: frozenset[int]
    detail: str
    start: float
    excused_until: float
    end: float = math.inf


class Stalls:
    def __init__(self) -> None:
        self._recent: deque[_Stall] = deque(maxlen=_MOST_KEPT)

    def report(self, slots: Iterable[int], detail: str, now: float, excused_until: float = 0.0) -> None:
        """Notes what is running from now on. Until `excused_until`, that code is restoring a lost participant."""
        if self._recent:
            self._recent[-1].end = min(self._recent[-1].end, now)
        if detail:
            self._recent.append(_Stall(frozenset(slots), detail, now, excused_until))

    def is_stuck(self, now: float) -> bool:
        """Returns whether one piece of code has held the service for over a second, and still does."""
        return bool(self._recent) and self._recent[-1].end == math.inf and now - self._recent[-1].start > 1

    def excused(self, slot: int, since: float, now: float) -> float:
        """Returns for how long this slot queued behind others. Its clock does not run for that time."""
        return sum(_queued_part(stall, slot, since, now) for stall in self._since(since))

    def blocked_by(self, slot: int, since: float, now: float) -> str | None:
        """Returns whose code made this slot late, if others used more of its time than it did, and over a tenth."""
        own = others = longest = queued = 0.0
        detail = None
        for stall in self._since(since):
            overlap = min(stall.end, now) - max(stall.start, since)
            if slot in stall.slots:
                own += overlap
                continue
            excused = _queued_part(stall, slot, since, now)
            queued += excused
            others += overlap - excused
            if overlap - excused > longest:
                longest = overlap - excused
                detail = stall.detail
        return detail if others > max(own, (now - since - queued) / 10) else None

    def _since(self, since: float) -> Iterator[_Stall]:
        for stall in reversed(self._recent):
            if stall.end < since:
                return
            yield stall


def _queued_part(stall: _Stall, slot: int, since: float, now: float) -> float:
    """Returns for how much of a stall a slot is excused."""
    # A stall that has not ended may never end, and one that names no slot may be this slot's own doing.
    if slot in stall.slots:
        return 0.0
    until = stall.end if stall.slots and stall.end <= now else min(stall.end, stall.excused_until, now)
    return max(until - max(stall.start, since), 0.0)


class _Turn(NamedTuple):
    number: int
    """Its place in the order of asking."""
    at: float


class TurnQueue(Stalls):
    """Takes a service to work through its turns in order, so that one begins when those before it are answered."""

    def __init__(self) -> None:
        super().__init__()
        self._count = 0
        self._open: dict[int, int] = {}  # each unanswered turn's number by its slot, the oldest first
        self._abandoned: dict[int, float] = {}  # since when those of trials that have ended are
        self._answers: list[_Turn] = []  # with rising numbers and times, since a later answer outdates higher numbers
        self._began: dict[int, float] = {}  # for the answers that are being handled
        self._is_concurrent = False

    def note_asked(self, slot: int) -> None:
        self._count += 1
        self._open.pop(slot, None)
        self._open[slot] = self._count

    def note_answered(self, slots: Iterable[int], now: float) -> None:
        """Takes the answers of one batch, before they are handled."""
        self._began = {slot: self._last_answer_before(self._open[slot]) for slot in slots if slot in self._open}
        numbers = [self._open.pop(slot) for slot in self._began]
        if not numbers:
            return
        for slot in self._began:
            self._abandoned.pop(slot, None)
        latest = max(numbers)
        # A service may drop the turn of a trial that has ended. To pass any other over, it must work on several.
        while self._open and self._open[oldest := next(iter(self._open))] < latest and oldest in self._abandoned:
            self._forget(oldest)
        self._is_concurrent |= bool(self._open) and next(iter(self._open.values())) < latest
        first = min(numbers)
        while self._answers and self._answers[-1].number > first:
            self._answers.pop()
        self._answers.append(_Turn(first, now))
        if len(self._answers) > 2 * _MOST_KEPT:
            del self._answers[:_MOST_KEPT]

    def note_released(self, slot: int, now: float) -> None:
        if slot in self._open:
            self._abandoned[slot] = now
        self._forget_abandoned(now)

    def excused(self, slot: int, since: float, now: float) -> float:
        began = self._last_answer_before(self._open[slot]) if slot in self._open else self._began.get(slot, since)
        return max(began - since, super().excused(slot, since, now))

    def blocked_by(self, slot: int, since: float, now: float) -> str | None:
        self._forget_abandoned(now)
        if slot in self._open and next(iter(self._open)) != slot and not (self._is_concurrent or self._recent):
            return "an earlier turn, which it has not answered"
        return super().blocked_by(slot, since, now)

    def _last_answer_before(self, number: int) -> float:
        place = bisect.bisect_left(self._answers, (number,))
        return self._answers[place - 1].at if place else -math.inf

    def _forget_abandoned(self, now: float) -> None:
        while self._abandoned and self._abandoned[slot := next(iter(self._abandoned))] < now - _ABANDONED_SECONDS:
            self._forget(slot)

    def _forget(self, slot: int) -> None:
        del self._open[slot]
        del self._abandoned[slot]
