"""The time that deadlines are measured in."""

from collections.abc import Callable


class Clock:
    """Stands still while the orchestrator is not reading answers, so that nobody is charged for that time.

    The engine reads it at every sweep, so a longer gap between two readings means that the event loop was blocked.
    """

    SLACK = 0.03  # how late a sweep may be on a loop that is merely busy

    def __init__(self, is_paused: Callable[[], bool], source: Callable[[], float]) -> None:
        self.sweep_interval = 0.0
        self._is_paused = is_paused
        self._source = source
        self._now = self._read_at = source()

    def now(self) -> float:
        before, self._read_at = self._read_at, self._source()
        if not self._is_paused():
            gap = self._read_at - before
            self._now += gap if gap <= self.sweep_interval + self.SLACK else self.sweep_interval
        return self._now
