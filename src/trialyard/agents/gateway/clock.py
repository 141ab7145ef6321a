"""Shares one turn's clock among the calls that an agent makes at the same time."""

import contextlib
from collections.abc import Iterator

import trialyard as ty
from trialyard.agents.backends.outages import LONGEST_BACK_OFF, LONGEST_QUEUE


class SharedClock:
    """Pauses a turn's clock while all of its calls wait, or while the provider is down and the agent has no call.

    So an agent cannot stop its clock with a call that only queues behind its own other calls.
    """

    def __init__(self, turn: ty.Turn) -> None:
        self._turn = turn
        self._calls = 0
        self._waiting = 0
        self._is_provider_down = False
        self._pause: contextlib.ExitStack | None = None

    @property
    def is_paused(self) -> bool:
        return self._pause is not None

    @contextlib.contextmanager
    def call(self) -> Iterator[None]:
        """Counts a call as under way for as long as the block lasts."""
        self._calls += 1
        self._update()
        try:
            yield
        finally:
            self._calls -= 1
            self._update()

    def note_provider(self, *, is_down: bool) -> None:
        """Notes whether the provider is down, so that an agent's own wait before it asks again is not its time."""
        self._is_provider_down = is_down
        self._update()

    @contextlib.contextmanager
    def pause_clock(self, at_most: float, *, since: float = 0) -> Iterator[None]:
        """Counts one call as waiting for as long as the block lasts."""
        self._waiting += 1
        self._update(since)
        try:
            yield
        finally:
            self._waiting -= 1
            self._update()

    def _update(self, since: float = 0) -> None:
        should_pause = self._waiting == self._calls if self._calls else self._is_provider_down
        if should_pause and not self._pause:
            at_most = LONGEST_QUEUE if self._calls else LONGEST_BACK_OFF
            self._pause = contextlib.ExitStack()
            self._pause.enter_context(self._turn.pause_clock(at_most, since=since))
        elif self._pause and not should_pause:
            self._pause.close()
            self._pause = None
