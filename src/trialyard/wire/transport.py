"""Opens gRPC channels and servers, with the settings that both ends must share."""

import contextlib
import errno
import ipaddress
import os
import socket
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import grpc

from trialyard._util.http import is_loopback
from trialyard.core.params import check_address
from trialyard.errors import InputError
from trialyard.limits import PAYLOAD_MIB
from trialyard.wire.channel import explain
from trialyard.wire.security import Security, channel_credentials, server_credentials

LOOPBACK = "127.0.0.1"
_PING_SECONDS = 10  # without pings a half-open connection is never noticed

_SHARED = [
    ("grpc.max_send_message_length", -1),
    ("grpc.keepalive_timeout_ms", 15_000),
    ("grpc.http2.ping_timeout_ms", 15_000),
    ("grpc.http2.max_pings_without_data", 0),
]
_SERVER = [
    # With SO_REUSEPORT, the default, two servers would share a port without an error.
    ("grpc.so_reuseport", 0),
    # By default a server closes the connection with too_many_pings.
    ("grpc.http2.min_ping_interval_without_data_ms", 1_000),
    ("grpc.http2.max_ping_strikes", 0),
]
_CHANNEL = [
    # A new channel must not inherit an old one's back-off, which grows to two minutes by default.
    ("grpc.use_local_subchannel_pool", 1),
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 1_000),
]


def _shared(ping_seconds: int = _PING_SECONDS) -> list[tuple[str, int]]:
    """Returns the gRPC options that servers and channels both have."""
    # Well above the payload limit, so that a frame over that fails its own trial and not the stream.
    largest = min(max(4 * PAYLOAD_MIB.value, 256) * 2**20, 2**31 - 1)
    return [("grpc.max_receive_message_length", largest), ("grpc.keepalive_time_ms", ping_seconds * 1000), *_SHARED]


def serialise(message: Any) -> bytes:
    """Returns a protobuf message's bytes. gRPC is given this as the serialiser for any type of message."""
    return bytes(message.SerializeToString())


def open_channel(address: str, security: Security, *, ping_seconds: int = _PING_SECONDS) -> grpc.aio.Channel:
    """Returns a gRPC channel to HOST:PORT, with TLS if `security` asks for it. It connects at its first call."""
    check_address(address)
    target = f"dns:///{address}"
    options = [*_shared(ping_seconds), *_CHANNEL, proxy_option(address)]
    if security.tls_cert and not security.tls_ca and _is_local(address):
        security = replace(security, tls_ca=security.tls_cert)  # no public CA signs for loopback
    if credentials := channel_credentials(security):
        return grpc.aio.secure_channel(target, credentials, options)
    return grpc.aio.insecure_channel(target, options)


def proxy_option(address: str) -> tuple[str, int | str]:
    """Returns the gRPC option that names the proxy for an address, or turns proxies off.

    Left to itself, gRPC would send even loopback through a proxy, and reads only the variables in lower case.
    """
    proxy = _variable("grpc_proxy") or _variable("https_proxy") or _variable("http_proxy")
    no_proxy = _variable("no_grpc_proxy") or _variable("no_proxy")
    if not proxy or _is_local(address) or _is_listed(address, no_proxy):
        return "grpc.enable_http_proxy", 0
    return "grpc.http_proxy", proxy if "://" in proxy else f"http://{proxy}"


def _variable(name: str) -> str:
    """Returns an environment variable, by its name in lower case or else in upper case."""
    return os.environ.get(name, os.environ.get(name.upper(), ""))


def _is_listed(address: str, no_proxy: str) -> bool:
    """Returns whether `no_proxy` lists an address: by name, or in a network such as 10.0.0.0/8."""
    from urllib.request import proxy_bypass_environment  # type: ignore[attr-defined]

    for entry in no_proxy.split(","):
        with contextlib.suppress(ValueError):
            if ipaddress.ip_address(_host_of(address)) in ipaddress.ip_network(entry.strip(), strict=False):
                return True
    return bool(proxy_bypass_environment(address, {"no": no_proxy}))


def _host_of(address: str) -> str:
    return address.rpartition(":")[0].strip("[]")


def _is_local(address: str) -> bool:
    host = _host_of(address)
    return is_loopback(host) or host in ("0.0.0.0", "::")


def join_address(host: str, port: int) -> str:
    """Returns HOST:PORT, with an IPv6 host in brackets."""
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def endpoint_at(host: str, port: int | None) -> str:
    """Returns the `grpc://` endpoint by which a trial names a service that listens here."""
    return f"grpc://{join_address(host, port or 0)}"


def check_port_free(host: str, port: int) -> None:
    """Raises InputError, with the cause, if a server cannot listen here. gRPC's own refusal does not say why."""
    if not 0 <= port < 65536:
        raise InputError(f"a port is from 0 to 65535, not {port}")
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        socket.create_server((host, port), family=family).close()
    except OSError as error:
        if error.errno == errno.EADDRINUSE:
            raise InputError(
                f"port {port} on {host} is already in use: stop what holds it, or choose another"
            ) from None
        cause = os.strerror(error.errno) if error.errno and error.errno > 0 else error
        raise InputError(f"cannot listen on {join_address(host, port)}: {cause}") from None


async def start_server(
    service: str, methods: Mapping[str, Any], host: str, port: int, security: Security, others: Sequence[Any] = ()
) -> tuple[grpc.aio.Server, int]:
    """Starts a gRPC server, with health checks and reflection. Returns the server and its port.

    `methods` are the handlers of `service`, by name, and `others` are generic handlers for further services.
    """
    from grpc_health.v1 import health, health_pb2, health_pb2_grpc
    from grpc_reflection.v1alpha import reflection

    check_port_free(host, port)
    server = grpc.aio.server(
        handlers=[grpc.method_handlers_generic_handler(service, dict(methods)), *others], options=_shared() + _SERVER
    )
    checks = health.aio.HealthServicer()
    await checks.set(service, health_pb2.HealthCheckResponse.SERVING)
    health_pb2_grpc.add_HealthServicer_to_server(checks, server)
    reflection.enable_server_reflection([service, health.SERVICE_NAME, reflection.SERVICE_NAME], server)
    try:
        address = join_address(host, port)
        credentials = server_credentials(security)
        port = server.add_secure_port(address, credentials) if credentials else server.add_insecure_port(address)
    except RuntimeError:
        raise InputError(f"cannot listen on {join_address(host, port)}: is the port in use?") from None
    await server.start()
    return server, port


async def why_unhealthy(address: str) -> str | None:
    """Makes a health check of the server at an address. Returns what is wrong, or None if it is serving."""
    from grpc_health.v1 import health_pb2, health_pb2_grpc

    async with open_channel(address, Security.from_environment()) as channel:
        try:
            reply = await health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest(), timeout=2)
        except grpc.aio.AioRpcError as error:
            return explain(error)
    return None if reply.status == health_pb2.HealthCheckResponse.SERVING else "it is not serving"
