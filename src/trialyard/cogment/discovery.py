"""A client of Cogment's directory: finds what a `cogment://discover` endpoint means, and registers our services."""

import contextlib
import socket
from collections.abc import AsyncIterator, Mapping
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import parse_qsl, urlsplit

import trialyard.cogment.api_pb2 as cog
from trialyard.cogment.calls import connected, is_header, log
from trialyard.cogment.params import address_of
from trialyard.errors import Error, InputError, NotFoundError, choose_from
from trialyard.spec.notation import DISCOVER
from trialyard.wire.security import Security
from trialyard.wire.transport import endpoint_at

# A directory's token comes either as a header or as a property of the request.
TOKEN_HEADER = "authentication-token"
TOKEN_PROPERTY = "__authentication-token"
TYPES = {
    "actor": cog.ACTOR_SERVICE,
    "environment": cog.ENVIRONMENT_SERVICE,
    "prehook": cog.PRE_HOOK_SERVICE,
    "datalog": cog.DATALOG_SERVICE,
    "lifecycle": cog.TRIAL_LIFE_CYCLE_SERVICE,
    "actservice": cog.CLIENT_ACTOR_CONNECTION_SERVICE,
    "datastore": cog.DATASTORE_SERVICE,
    "modelregistry": cog.MODEL_REGISTRY_SERVICE,
    "directory": cog.DIRECTORY_SERVICE,
    "other": cog.OTHER_SERVICE,
}
TYPE_NAMES = {kind: name for name, kind in TYPES.items()}
_LEAVING_SECONDS = 1  # a service that is stopping does not wait long for a directory that may have stopped first


@dataclass(frozen=True)
class DirectoryClient:
    """A client of one directory, under one token. It connects anew for each call."""

    endpoint: str
    token: str = field(repr=False)
    security: Security
    seconds: float = 30
    """The time limit for each call. A directory that is still starting is waited for as long."""

    def __post_init__(self) -> None:
        address_of(self.endpoint, "the directory")
        if not is_header(self.token):
            raise InputError("the directory's token is printable ASCII, since it travels in a header")

    async def register(self, request: cog.RegisterRequest) -> cog.RegisterReply:
        """Adds an entry, and returns the reply with the id and the secret that `deregister` needs."""
        reply: cog.RegisterReply = await self._change("Register", request)
        return reply

    async def deregister(self, service_id: int, secret: str) -> None:
        await self._change("Deregister", cog.DeregisterRequest(service_id=service_id, secret=secret))

    async def inquire(self, request: cog.InquireRequest) -> list[cog.FullServiceData]:
        """Returns the healthy services that match the request, in the directory's order."""
        return [reply.data for reply in await self._call("Inquire", request)]

    async def wait(self) -> None:
        """Waits until the directory answers."""
        async with connected("DirectorySP", "directory", self.endpoint, self.security, seconds=self.seconds) as call:
            await call("Version", cog.VersionRequest())

    async def resolve(self, endpoint: str, kind: str, properties: Mapping[str, str]) -> str:
        """Returns the endpoint of the first service that an empty or `cogment://discover` endpoint finds.

        `kind` and `properties` say which service is wanted, unless the endpoint has a path.
        """
        request = _inquiry_for(endpoint, kind, properties)
        services = await self.inquire(request)
        if not services:
            wanted = _described(request)
            raise NotFoundError(f"the directory at {self.endpoint} has no running {wanted} under this token")
        return endpoint_of(services[0].endpoint)

    async def _change(self, method: str, request: object) -> Any:
        """Sends one request to Register or Deregister, and returns the reply. A refusal raises InputError."""
        (reply,) = await self._call(method, iter([request]))
        if reply.status != reply.OK:
            raise InputError(f"the directory refused: {reply.error_msg}")
        return reply

    async def _call(self, method: str, request: object) -> list[Any]:
        """Calls a method that streams its replies, under the token, and returns all the replies."""
        headers = {TOKEN_HEADER: self.token} if self.token else {}
        async with connected("DirectorySP", "directory", self.endpoint, self.security, seconds=self.seconds) as call:
            return [reply async for reply in call(method, request, headers)]


@dataclass(frozen=True)
class Registration:
    """The settings with which one of our services registers in a directory."""

    directory: DirectoryClient
    host: str | None
    """The host at which others reach the service, if it is not the host that it listens on."""
    properties: Mapping[str, str]

    @contextlib.asynccontextmanager
    async def held(self, ports: Mapping[str, int], listening_on: str, security: Security) -> AsyncIterator[None]:
        """Keeps the service in the directory during the block. `ports` has the port for each type of entry."""
        if self.host:
            host = self.host
        elif listening_on in ("0.0.0.0", "::"):
            host = _own_address()
        else:
            host = listening_on
        protocol = cog.ServiceEndpoint.GRPC_SSL if security.tls_cert else cog.ServiceEndpoint.GRPC
        async with contextlib.AsyncExitStack() as stack:
            for kind, port in ports.items():
                endpoint = cog.ServiceEndpoint(protocol=protocol, host=host, port=port)
                details = cog.ServiceDetails(type=TYPES[kind], properties=self.properties)
                reply = await self.directory.register(cog.RegisterRequest(endpoint=endpoint, details=details))
                stack.push_async_callback(self._leave, reply)
            yield

    async def _leave(self, entry: cog.RegisterReply) -> None:
        """Removes an entry from the directory, in a short try whose failure is only logged."""
        hasty = DirectoryClient(
            self.directory.endpoint, self.directory.token, self.directory.security, _LEAVING_SECONDS
        )
        try:
            await hasty.deregister(entry.service_id, entry.secret)
        except Error as error:
            log.warning("Left for the directory's health check to remove, since %s", error)


def endpoint_of(endpoint: cog.ServiceEndpoint) -> str:
    """Returns a directory's endpoint as text: grpc://HOST:PORT, or cogment://HOST."""
    if endpoint.protocol == cog.ServiceEndpoint.COGMENT:
        return f"cogment://{endpoint.host}"
    return endpoint_at(endpoint.host.strip("[]"), endpoint.port)


def _inquiry_for(endpoint: str, kind: str, properties: Mapping[str, str]) -> cog.InquireRequest:
    """Returns the inquiry that a `cogment://discover` endpoint stands for.

    With no path, it asks for this `kind` and these `properties`, to which the endpoint's query adds. A path names a
    type of service, which is then matched by the query alone, or is `service` for a single entry.
    """
    url = urlsplit(endpoint or DISCOVER)
    path = url.path.strip("/")
    query = dict(parse_qsl(url.query, keep_blank_values=True))
    if path == "service":
        number = query.get("__id", "")
        if not (number.isascii() and number.isdigit() and len(number) <= 20 and int(number) < 2**64):
            raise InputError(f"{DISCOVER}/service needs ?__id=NUMBER")
        return cog.InquireRequest(service_id=int(number))
    if path and path not in TYPES:
        raise InputError(f"{DISCOVER}/{path} names no type of service; {choose_from(path, TYPES)}")
    implied = {} if path else {key: value for key, value in properties.items() if value}
    return cog.InquireRequest(details=cog.ServiceDetails(type=TYPES[path or kind], properties=implied | query))


def _described(request: cog.InquireRequest) -> str:
    """Returns the words for the service that an inquiry asks for, without the token."""
    if request.HasField("service_id"):
        return f"service {request.service_id}"
    pairs = [f"{key}={value}" for key, value in sorted(request.details.properties.items()) if key != TOKEN_PROPERTY]
    kind = TYPE_NAMES[request.details.type]
    return f"{kind} with {', '.join(pairs)}" if pairs else kind


def _own_address() -> str:
    """Returns this machine's address on its default route. Connecting a UDP socket to learn it sends nothing."""
    with socket.socket(type=socket.SOCK_DGRAM) as probe:
        try:
            probe.connect(("203.0.113.1", 9))
        except OSError:
            raise InputError("this machine has no default route: give --directory_registration_host") from None
        return str(probe.getsockname()[0])
