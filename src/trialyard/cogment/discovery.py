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

TOKEN_HEADER, TOKEN_PROPERTY = "authentication-token", "__authentication-token"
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
_LEAVING_SECONDS = 1


@dataclass(frozen=True)
class DirectoryClient:
    endpoint: str
    token: str = field(repr=False)
    security: Security
    seconds: float = 30
    """For each call. A directory that is still starting is waited for."""

    def __post_init__(self) -> None:
        address_of(self.endpoint, "the directory")
        if not is_header(self.token):
            raise InputError("the directory's token is printable ASCII, since it travels in a header")

    async def register(self, request: cog.RegisterRequest) -> cog.RegisterReply:
        reply: cog.RegisterReply = await self._change("Register", request)
        return reply

    async def deregister(self, service_id: int, secret: str) -> None:
        await self._change("Deregister", cog.DeregisterRequest(service_id=service_id, secret=secret))

    async def inquire(self, request: cog.InquireRequest) -> list[cog.FullServiceData]:
        return [reply.data for reply in await self._call("Inquire", request)]

    async def wait(self) -> None:
        async with connected("DirectorySP", "directory", self.endpoint, self.security, self.seconds) as call:
            await call("Version", cog.VersionRequest())

    async def resolve(self, endpoint: str, kind: str, properties: Mapping[str, str]) -> str:
        """`kind` and `properties` say what is wanted, unless the endpoint has a path."""
        request = _inquiry_for(endpoint, kind, properties)
        for found in await self.inquire(request):
            return endpoint_of(found.endpoint)
        raise NotFoundError(f"the directory at {self.endpoint} has no running {_described(request)} under this token")

    async def _change(self, method: str, request: object) -> Any:
        (reply,) = await self._call(method, iter([request]))
        if reply.status != reply.OK:
            raise InputError(f"the directory refused: {reply.error_msg}")
        return reply

    async def _call(self, method: str, request: object) -> list[Any]:
        async with connected("DirectorySP", "directory", self.endpoint, self.security, self.seconds) as call:
            return [reply async for reply in call(method, request, {TOKEN_HEADER: self.token} if self.token else {})]


@dataclass(frozen=True)
class Registration:
    directory: DirectoryClient
    host: str | None
    """At which others reach us, if it is not the one that we listen on."""
    properties: Mapping[str, str]

    @contextlib.asynccontextmanager
    async def held(self, ports: Mapping[str, int], listening_on: str, security: Security) -> AsyncIterator[None]:
        """`ports` is by the type of service."""
        host = self.host or (_own_address() if listening_on in ("0.0.0.0", "::") else listening_on)
        protocol = cog.ServiceEndpoint.GRPC_SSL if security.tls_cert else cog.ServiceEndpoint.GRPC
        async with contextlib.AsyncExitStack() as stack:
            for kind, port in ports.items():
                endpoint = cog.ServiceEndpoint(protocol=protocol, host=host, port=port)
                details = cog.ServiceDetails(type=TYPES[kind], properties=self.properties)
                reply = await self.directory.register(cog.RegisterRequest(endpoint=endpoint, details=details))
                stack.push_async_callback(self._leave, reply)
            yield

    async def _leave(self, entry: cog.RegisterReply) -> None:
        hasty = DirectoryClient(
            self.directory.endpoint, self.directory.token, self.directory.security, _LEAVING_SECONDS
        )
        try:
            await hasty.deregister(entry.service_id, entry.secret)
        except Error as error:
            log.warning("Left for the directory's health check to remove, since %s", error)


def endpoint_of(endpoint: cog.ServiceEndpoint) -> str:
    is_dialled = endpoint.protocol != cog.ServiceEndpoint.COGMENT
    return endpoint_at(endpoint.host.strip("[]"), endpoint.port) if is_dialled else f"cogment://{endpoint.host}"


def _inquiry_for(endpoint: str, kind: str, properties: Mapping[str, str]) -> cog.InquireRequest:
    url = urlsplit(endpoint or DISCOVER)
    path, query = url.path.strip("/"), dict(parse_qsl(url.query, keep_blank_values=True))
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
    if request.HasField("service_id"):
        return f"service {request.service_id}"
    pairs = [f"{key}={value}" for key, value in sorted(request.details.properties.items()) if key != TOKEN_PROPERTY]
    return TYPE_NAMES[request.details.type] + (f" with {', '.join(pairs)}" if pairs else "")


def _own_address() -> str:
    """The one on the default route. Connecting a UDP socket sends nothing."""
    with socket.socket(type=socket.SOCK_DGRAM) as probe:
        try:
            probe.connect(("203.0.113.1", 9))
        except OSError:
            raise InputError("this machine has no default route: give --directory_registration_host") from None
        return str(probe.getsockname()[0])
