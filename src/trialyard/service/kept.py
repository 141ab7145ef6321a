"""Environments that outlive their trials, so that a training loop resets the same one again and again."""

import logging
import time
from collections.abc import Callable

from trialyard import pb
from trialyard.service.actor import Unavailable
from trialyard.service.environment import Environment

log = logging.getLogger("trialyard.service")

MOST_KEPT = 4096
IDLE_SECONDS = 3600.0


class ReusableEnvironment(Environment):
    """An environment whose `reset` may be called many times, and whose `close` is a plain `def`."""

    next_reset: pb.Reset | None = None
    """The training loop's request, which the service sets before each `reset`."""
    random_state = b""
    """The state that lets a replay draw the same numbers. The service reads it after each `reset`, for the record."""


lent: dict[str, ReusableEnvironment] = {}
"""The environments of this process's own training bridges, by key. The bridges close them."""


class KeptEnvironments:
    """The idle environments that one implementation keeps for bridges in other processes.

    Such a bridge may go without a word, so environments are closed when there are too many, or after a long idle time.
    """

    def __init__(self) -> None:
        # Each with the time when it was given back, the oldest first.
        self._idle: dict[str, tuple[ReusableEnvironment, float]] = {}

    def take(self, reset: pb.Reset, make: Callable[[], Environment]) -> Environment:
        """Returns the environment under a reset's key, or a new one. Raises Unavailable if one was due and is gone."""
        key = reset.keep
        if own := lent.get(key):
            return own
        if key in self._idle:
            return self._idle.pop(key)[0]
        environment = make()
        if reset.continues and isinstance(environment, ReusableEnvironment):
            raise Unavailable(
                "the environment of the earlier episodes is no longer kept: the next reset makes a new one"
            )
        return environment

    def give_back(self, key: str, environment: ReusableEnvironment) -> None:
        """Keeps an environment for the next trial with its key, and closes the ones that are over the limits."""
        if lent.get(key) is environment:
            return
        if key in self._idle:  # a successor was made while the lost instance still had it
            self._close(key)
        now = time.monotonic()
        self._idle[key] = (environment, now)
        while True:
            oldest = next(iter(self._idle))
            _, idle_since = self._idle[oldest]
            if len(self._idle) <= MOST_KEPT and idle_since >= now - IDLE_SECONDS:
                return
            self._close(oldest)

    def close(self) -> None:
        for key in list(self._idle):
            self._close(key)

    def _close(self, key: str) -> None:
        try:
            self._idle.pop(key)[0].close()
        except Exception:
            log.exception("A kept environment failed to close")
