"""The services that the orchestrator is talking to, whichever side dialled."""

import asyncio
import logging
import secrets
from collections.abc import Callable, Iterable
from functools import partial

from cachetools import FIFOCache

from trialyard import pb
from trialyard.core.params import ATTACHED, DIALLED
from trialyard.core.trial import TrialMachine
from trialyard.orchestrator.endpoints import OWN_ENDPOINTS, Endpoints
from trialyard.orchestrator.link import Dialler, ServiceLink
from trialyard.orchestrator.native_link import SILENT, NativeLink
from trialyard.orchestrator.recorder import Recorder
from trialyard.orchestrator.weights import WeightsRegistry
from trialyard.wire.api import dial_service
from trialyard.wire.channel import ANOTHER_KIND, Channel
from trialyard.wire.security import NO_TOKEN

log = logging.getLogger(__name__)

_MOST_FAILURES = 1000


class ServiceRegistry:
    """Dials services, accepts the services that dial in, and keeps a link to each.

    It calls `on_connection` when a service has greeted or a dial has failed, `on_room` when a queued trial may be able
    to go on, and `on_loss` with the trials whose service is gone.
    """

    def __init__(
        self,
        recorder: Recorder,
        weights: WeightsRegistry,
        on_connection: Callable[[], None],
        on_room: Callable[[], None],
        on_loss: Callable[[list[TrialMachine]], None],
        endpoints: Endpoints,
    ) -> None:
        self.endpoints = endpoints
        self._on_loss = on_loss
        self.links: dict[str, ServiceLink] = {}
        """The links whose services have greeted, by endpoint."""
        self._diallers: list[Dialler] = []
        self.failures: FIFOCache[str, str] = FIFOCache(_MOST_FAILURES)
        """Why the last dial failed, by endpoint."""
        self._recorder = recorder
        self._weights = weights
        self._on_connection = on_connection
        self._on_room = on_room
        self.has_seat_limits = False
        """Whether any service has said how many seats it takes. Until then, placing a trial need not count them."""
        self._all: set[ServiceLink] = set()  # with the links whose services have yet to greet
        self._dialling: dict[str, asyncio.Event] = {}  # by endpoint: set when the service has greeted or failed
        self._dials: set[asyncio.Task[None]] = set()
        self._closed = False

    @property
    def replicas(self) -> list[ServiceLink]:
        """The services that dialled in, and that any trial may name."""
        return [link for link in self.links.values() if link.endpoint.startswith(ATTACHED) and not link.private]

    def add_protocol(self, dialler: Dialler) -> None:
        """Adds a dialler, which is tried on each endpoint that does not speak the native protocol."""
        self._diallers.append(dialler)

    def may_be_busy(self, endpoint: str) -> bool:
        """Returns whether an endpoint is still being dialled, or took the last connection and did not greet."""
        return endpoint in self._dialling or self.failures.get(endpoint) == SILENT

    def can_fork(self, params: pb.TrialParams) -> bool:
        """Returns whether none of a trial's connected services speaks a protocol that cannot give it a past."""
        endpoints = {participant.endpoint for participant in (params.environment, *params.actors)}
        return all(self.links[endpoint].takes_forks for endpoint in endpoints & self.links.keys())

    async def accept(self, channel: Channel, *, private: bool = False) -> str:
        """Serves a service that has dialled in, until it is gone, and returns the reason."""
        return await self._serve_stream(ATTACHED + secrets.token_hex(12), channel, private=private)

    async def reach(self, endpoints: Iterable[str]) -> None:
        """Dials each endpoint that has no link, once. Returns when each has greeted or failed."""
        dials = [self.dial(endpoint) for endpoint in endpoints]  # all at once, before waiting for any
        for settled in dials:
            if settled:
                await settled.wait()

    def dial(self, endpoint: str) -> asyncio.Event | None:
        """Begins to dial an endpoint, unless it has a link, is being dialled or is no address.

        Returns an event that is set when the service has greeted or failed, or None if no dial is under way.
        """
        if endpoint.startswith(DIALLED) and endpoint not in self.links and endpoint not in self._dialling:
            self._dialling[endpoint] = asyncio.Event()
            task = asyncio.create_task(self._dial(endpoint, self._dialling[endpoint]))
            self._dials.add(task)
            task.add_done_callback(self._dials.discard)
        return self._dialling.get(endpoint)

    async def close(self) -> None:
        """Sends what is still queued, and then closes every link."""
        self._closed = True
        if flushes := [asyncio.create_task(link.flush()) for link in self.links.values()]:
            await asyncio.wait(flushes, timeout=1)
        for link in self._all:
            link.stop("the orchestrator stopped")
        await asyncio.gather(*self._dials, *flushes)

    async def _dial(self, endpoint: str, settled: asyncio.Event) -> None:
        """Dials an endpoint with each protocol in turn, serves its link, and notes why that ended."""
        try:
            why = await dial_service(
                endpoint.removeprefix(DIALLED),
                partial(self._serve_stream, endpoint),
                self.endpoints.security_for(endpoint),
            )
            for dialler in self._diallers:
                if why == ANOTHER_KIND:
                    why = await dialler(endpoint, self._serve_other_protocol) or why
            if why == NO_TOKEN:
                why += f". To send it this process's own, list it in {OWN_ENDPOINTS}"
            self.failures[endpoint] = why
        finally:
            if not settled.is_set():
                self._dialling.pop(endpoint).set()
                self._on_connection()  # so that trials which wait for this endpoint learn that it failed

    async def _serve_stream(self, endpoint: str, channel: Channel, *, private: bool = False) -> str:
        """Runs a link over a stream of the native protocol, and returns why it ended."""
        link = NativeLink(
            channel,
            endpoint,
            self._recorder,
            self._weights,
            on_hello=self._register,
            on_room=self._on_room,
            private=private,
        )
        return await self._run_link(link)

    async def _serve_other_protocol(self, link: ServiceLink) -> str:
        """Runs a link that an extension has made, and returns why it ended. It needs no Hello to be registered."""
        self._register(link)
        return await self._run_link(link)

    async def _run_link(self, link: ServiceLink) -> str:
        """Runs a link until its service is gone, tells its trials of the loss, and returns the reason."""
        if self._closed:
            return "the orchestrator stopped"
        first_endpoint = link.endpoint  # a service's Hello may change it
        self._all.add(link)
        try:
            why = "the connection was closed"  # the reason if a server's handler is cancelled, as when its client goes
            why = await link.run()
        finally:
            self._all.discard(link)
            if self.links.get(link.endpoint) is link:
                del self.links[link.endpoint]
                if not (link.private or self._closed):
                    log.log(logging.WARNING if link.load else logging.INFO, "Service %s left: %s", link.name, why)
                self._on_loss(link.lose_all(why))
                self._on_room()  # so that the trials which queue for it learn that it is gone
            elif link.endpoint == first_endpoint and first_endpoint.startswith(ATTACHED):
                log.warning("A service that dialled in was turned away: %s", why)
        return why

    def _register(self, link: ServiceLink) -> None:
        """Makes a link available to trials, once its service has said what it offers."""
        if stale := self.links.pop(link.endpoint, None):  # it has dialled in again before we noticed its loss
            stale.stop("it has connected anew")
            self._on_loss(stale.lose_all("it has connected anew"))
        self.links[link.endpoint] = link
        self.has_seat_limits |= link.max_seats > 0
        if link.endpoint.startswith(DIALLED):
            link.name = link.endpoint
            self.failures.pop(link.endpoint, None)
            self._dialling.pop(link.endpoint).set()
        if not link.private:
            log.info("Service %s offers %s", link.name, ", ".join(dict.fromkeys(link.implementations)))
        self._on_connection()
