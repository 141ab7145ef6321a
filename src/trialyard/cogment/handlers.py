"""Serves one of Cogment's gRPC services from plain coroutines, behind our rules on tokens."""

import re
from collections.abc import Awaitable, Callable, Mapping
from typing import Any

import grpc

import trialyard.cogment.api_pb2 as cog
from trialyard.cogment.calls import PACKAGE
from trialyard.errors import AccessError, InputError
from trialyard.wire.api import method_handler
from trialyard.wire.security import Security, admit

COGMENT_VERSION = "2.22.0"  # whose behaviour this follows
Method = Callable[[Any, Any], Awaitable[Any]]
Services = Mapping[str, Mapping[str, Method]]


def handlers_for(services: Services, security: Security) -> list[Any]:
    return [
        grpc.method_handlers_generic_handler(
            f"{PACKAGE}.{service}",
            {
                name: _handler(cog.DESCRIPTOR.services_by_name[service].methods_by_name[name], handle, security)
                for name, handle in {**methods, "Version": _version, "Status": _status}.items()
            },
        )
        for service, methods in services.items()
    ]


def metadata(context: Any, name: str) -> list[str]:
    return [str(value) for key, value in context.invocation_metadata() or () if key == name]


def has_all(properties: Mapping[str, str], wanted: Mapping[str, str]) -> bool:
    """Not by comparing items(): in a protobuf map, looking a missing key up adds it."""
    return all(properties.get(key) == value for key, value in wanted.items())


def read_handle(handle: str) -> int:
    if not re.fullmatch("[0-9]{0,18}", handle):
        raise InputError(f"'{handle}' is not a handle from an earlier reply")
    return int(handle or 0)


def versions() -> cog.VersionInfo:
    from importlib.metadata import version

    known = {"cogment": COGMENT_VERSION, "trialyard": version("trialyard")}
    return cog.VersionInfo(versions=[cog.VersionInfo.Version(name=name, version=v) for name, v in known.items()])


def _handler(method: Any, handle: Method, security: Security) -> Any:
    async def checked(request: Any, context: Any) -> Any:
        if admit(security, context):
            raise AccessError("a ticket does not reach Cogment's API")
        return await handle(request, context)

    return method_handler(method, checked)


async def _version(*_: object) -> cog.VersionInfo:
    return versions()


async def _status(request: cog.StatusRequest, _: object) -> cog.StatusReply:
    # Cogment's directory asks for this, and its own services never report a load either.
    return cog.StatusReply(statuses={"overall_load": "0"} if {"*", "overall_load"} & set(request.names) else {})
