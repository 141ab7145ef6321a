"""Keeps the instances of a bridge's game and actors, as a service does for the trials on its stream."""

import asyncio
import inspect
import logging
import time
from collections.abc import Awaitable, Callable
from typing import Any

from trialyard import pb
from trialyard._util.logs import Throttle
from trialyard.core.events import Event, Join, Start
from trialyard.errors import ContractError, describe
from trialyard.service.actor_instance import ActorInstance
from trialyard.service.batching import Batcher
from trialyard.service.environment_instance import EnvironmentInstance
from trialyard.service.executor import Executor
from trialyard.service.instance import Instance
from trialyard.service.stream import CLEAN_UP_SECONDS
from trialyard.service.weights_cache import CachedVersion
from trialyard.training.direct.cast import Cast
from trialyard.training.direct.driver import Driver

log = logging.getLogger("trialyard.service")

_CLOSE_SECONDS = 10.0
_NO_WEIGHTS = "a trial with weights is played through a client"


class Host:
    """The `InstanceHost` of one bridge. What an instance sends goes straight to `send`, so nothing is ever flushed."""

    def __init__(self, cast: Cast, driver: Driver, send: Callable[[Any, int], None]) -> None:
        self.executor: Executor = driver
        self.largest = int(cast.roster.largest_info)
        self.own_time: Callable[[], float] | None = time.perf_counter
        self.log_error = Throttle(log, logging.ERROR, burst=3)
        self.send: Callable[[Event, int], None] = send
        self._cast = cast
        self._driver = driver
        self._batchers = {
            actor: Batcher(actor.shared, actor.name, driver)
            for actor in cast.implementations
            if actor.shared is not None
        }
        self._instances: dict[int, Instance] = {}  # by slot
        self._closing: dict[Instance, asyncio.TimerHandle | None] = {}  # each with any timer that will interrupt it

    def deliver(self, event: Event) -> None:
        """Gives an event to its instance, or makes the instance that it starts."""
        if type(event) is pb.Frame and event.HasField("refusal"):
            self.log_error("The trial refused what was sent: %s", event.refusal.detail)
        elif instance := self._instances.get(event.slot):
            instance.receive(event)
        elif type(event) is Join:
            implementation = self._cast.implementations[event.seat + 1]
            batcher = self._batchers.get(implementation)
            actor = ActorInstance(self, event, batcher.add if batcher else None)
            self._instances[event.slot] = actor
            actor.run(actor.begin, implementation, self._cast.spec, event)
        elif type(event) is Start:
            environment = EnvironmentInstance(self, event)
            self._instances[event.slot] = environment
            environment.run(environment.begin, self._cast.implementations[0], event)

    def abandon(self, why: str) -> None:
        """Ends the instances that are left, and drops the turns that wait for a `BatchActor`."""
        for instance in list(self._instances.values()):
            instance.abandon(why)
        for batcher in self._batchers.values():
            batcher.flush()

    def close(self) -> None:
        """Waits for the last instances to close, and then closes the actors that seats share. Call it between turns."""
        if self._closing and self._driver.loop.is_awake:
            self._wait_for(self._until_closed())
        for implementation in self._batchers:
            assert implementation.shared is not None
            try:
                closing = self._driver.run(implementation.shared.close)
                if inspect.isawaitable(closing):
                    self._wait_for(closing)
            except Exception as error:
                log.exception("'%s' failed to close: %s", implementation.name, describe(error))

    def forget(self, instance: Instance) -> None:
        del self._instances[instance.slot]
        timer = self._driver.loop.call_later(CLEAN_UP_SECONDS, instance.interrupt) if instance.busy else None
        self._closing[instance] = timer

    def closed(self, instance: Instance) -> None:
        if timer := self._closing.pop(instance, None):
            timer.cancel()

    def flush(self) -> None:
        return None

    def flush_if_overdue(self) -> None:
        return None

    def take_weights(self, version: pb.WeightsVersion) -> CachedVersion:
        raise ContractError(_NO_WEIGHTS)

    def fetch_weights(self, version: pb.WeightsVersion) -> Awaitable[bytes]:
        raise ContractError(_NO_WEIGHTS)

    async def _until_closed(self) -> None:
        while self._closing:
            await asyncio.sleep(0.002)

    def _wait_for(self, work: Awaitable[object]) -> None:
        try:
            self._driver.wait_for(work, _CLOSE_SECONDS)
        except TimeoutError:
            log.warning("Closing without waiting for code that has not returned")
