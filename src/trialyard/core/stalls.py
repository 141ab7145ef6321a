"""Whose code kept a service busy, and when: what decides who is blamed for a missed deadline."""

import math
from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass


@dataclass(slots=True)
class _Stall:
    slots: frozenset[int]
    detail: str
    start: float
    excused_until: float
    end: float = math.inf


class Stalls:
    def __init__(self) -> None:
        self._recent: deque[_Stall] = deque(maxlen=4096)

    def report(self, slots: Iterable[int], detail: str, now: float, excused_until: float = 0.0) -> None:
        """Until `excused_until`, the code is restoring a lost participant."""
        if self._recent:
            self._recent[-1].end = min(self._recent[-1].end, now)
        if detail:
            self._recent.append(_Stall(frozenset(slots), detail, now, excused_until))

    def is_stuck(self, now: float) -> bool:
        """One piece of code has held the service for over a second, and still does."""
        return bool(self._recent) and self._recent[-1].end == math.inf and now - self._recent[-1].start > 1

    def excused(self, slot: int, since: float, now: float) -> float:
        """How long this slot was held up by the restoring of others."""
        stalls = [stall for stall in self._recent if stall.excused_until and slot not in stall.slots]
        return sum(max(min(stall.end, stall.excused_until, now) - max(stall.start, since), 0) for stall in stalls)

    def blocked_by(self, slot: int, since: float, now: float) -> str | None:
        """Whose code blocked this slot, if other slots used more of its wait than it did, and over a tenth of it."""
        own = others = longest = 0.0
        detail = None
        for stall in reversed(self._recent):
            overlap = min(stall.end, now) - max(stall.start, since)
            if overlap < 0:
                break
            if slot in stall.slots:
                own += overlap
            else:
                others += overlap
                if overlap > longest:
                    longest, detail = overlap, stall.detail
        return detail if others > max(own, (now - since) / 10) else None
