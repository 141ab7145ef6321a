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
    """Its `reset` may be called many times, and its `close` is a plain `def`."""

    next_reset: pb.Reset | None = None
    """Set before each `reset`."""
    random_state = b""
    """Read after each `reset`, for the record."""


lent: dict[str, ReusableEnvironment] = {}
"""By key: the environments of this process's own training bridges, which close them."""


class KeptEnvironments:
    """Those that one implementation keeps for bridges in other processes, which may go without a word."""

    def __init__(self) -> None:
        self._idle: dict[str, tuple[ReusableEnvironment, float]] = {}  # the least recently used first

    def take(self, reset: pb.Reset, make: Callable[[], Environment]) -> Environment:
        if own := lent.get(key := reset.keep):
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
        if lent.get(key) is environment:
            return
        if key in self._idle:  # a successor was made while the lost instance still had it
            self._close(key)
        self._idle[key] = environment, (now := time.monotonic())
        while len(self._idle) > MOST_KEPT or next(iter(self._idle.values()))[1] < now - IDLE_SECONDS:
            self._close(next(iter(self._idle)))

    def close(self) -> None:
        for key in list(self._idle):
            self._close(key)

    def _close(self, key: str) -> None:
        try:
            self._idle.pop(key)[0].close()
        except Exception:
            log.exception("A kept environment failed to close")
