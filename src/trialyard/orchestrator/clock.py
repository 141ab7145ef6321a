"""The clock on which deadlines are measured."""

from collections.abc import Callable


class Clock:
    """A clock that stands still while the orchestrator is not reading answers, so that nobody is charged for that.

    The engine reads it at every sweep of the deadlines, so a longer gap between two readings means that the event loop
    was blocked. It also stands still while `is_paused` says so.
    """

    SLACK = 0.03  # the seconds by which a sweep may be late on a loop that is merely busy

    def __init__(self, is_paused: Callable[[], bool], source: Callable[[], float]) -> None:
        self.sweep_interval = 0.0
        self._is_paused = is_paused
        self._source = source
        self._read_at = source()
        self._now = self._read_at

    def now(self) -> float:
        """Returns the time in seconds. A gap in which the event loop was blocked counts as one sweep's interval."""
        before = self._read_at
        self._read_at = self._source()
        if not self._is_paused():
            gap = self._read_at - before
            self._now += gap if gap <= self.sweep_interval + self.SLACK else self.sweep_interval
        return self._now
