"""Serves Cogment's gRPC services from plain coroutines, behind Trialyard's rules on tokens."""

import re
from collections.abc import Awaitable, Callable, Mapping
from typing import Any

import grpc

import trialyard.cogment.api_pb2 as cog
from trialyard.cogment.calls import PACKAGE
from trialyard.errors import AccessError, InputError
from trialyard.wire.api import method_handler
from trialyard.wire.security import Security, admit

COGMENT_VERSION = "2.22.0"  # the version whose behaviour Trialyard follows
Method = Callable[[Any, Any], Awaitable[Any]]
"""A coroutine function that takes a call's request, or its stream of requests, and gRPC's context."""
Services = Mapping[str, Mapping[str, Method]]
"""The methods to serve, by the service's name and then the method's."""


def handlers_for(services: Services, security: Security) -> list[Any]:
    """Returns a gRPC handler for each service. It adds Version and Status, which all of Cogment's services have."""
    handlers = []
    for service, methods in services.items():
        descriptors = cog.DESCRIPTOR.services_by_name[service].methods_by_name
        all_methods = {**methods, "Version": _version, "Status": _status}
        by_name = {name: _handler(descriptors[name], handle, security) for name, handle in all_methods.items()}
        handlers.append(grpc.method_handlers_generic_handler(f"{PACKAGE}.{service}", by_name))
    return handlers


def metadata(context: Any, name: str) -> list[str]:
    """Returns all the values that a call has for one header."""
    headers = context.invocation_metadata() or ()
    return [str(value) for key, value in headers if key == name]


def first_metadata(context: Any, name: str) -> str:
    """Returns the first value that a call has for one header, or an empty string if it has none."""
    values = metadata(context, name)
    return values[0] if values else ""


def has_all(properties: Mapping[str, str], wanted: Mapping[str, str]) -> bool:
    """Returns whether the properties include all the wanted pairs.

    It does not compare `items()`, because that looks keys up, and looking up a missing key adds it to a protobuf map.
    """
    return all(properties.get(key) == value for key, value in wanted.items())


def read_handle(handle: str) -> int:
    """Returns the number in a handle, with which a client asks for the next page of a list. Empty means 0."""
    if not re.fullmatch("[0-9]{0,18}", handle):
        raise InputError(f"'{handle}' is not a handle from an earlier reply")
    return int(handle or 0)


def versions() -> cog.VersionInfo:
    """Returns the version of Cogment that Trialyard follows, and then Trialyard's own."""
    from importlib.metadata import version

    known = {"cogment": COGMENT_VERSION, "trialyard": version("trialyard")}
    entries = [cog.VersionInfo.Version(name=name, version=number) for name, number in known.items()]
    return cog.VersionInfo(versions=entries)


def _handler(method: Any, handle: Method, security: Security) -> Any:
    """Returns the gRPC handler for one method, which admits only callers with full rights."""

    async def checked(request: Any, context: Any) -> Any:
        if admit(security, context):
            raise AccessError("a ticket does not reach Cogment's API")
        return await handle(request, context)

    return method_handler(method, checked)


async def _version(*_: object) -> cog.VersionInfo:
    return versions()


async def _status(request: cog.StatusRequest, _: object) -> cog.StatusReply:
    # Cogment's directory asks for this, and its own services never report a load either.
    wants_load = "*" in request.names or "overall_load" in request.names
    return cog.StatusReply(statuses={"overall_load": "0"} if wants_load else {})
