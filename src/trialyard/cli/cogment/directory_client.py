"""The commands of `trialyard cogment client directory`, which work on a running directory."""

from collections.abc import Callable, Coroutine
from typing import TYPE_CHECKING, Any

import click

from trialyard.cli import options
from trialyard.cli.cogment.client_settings import TO_SETTINGS, Settings, client_flags, properties_flag
from trialyard.cli.cogment.flags import PORT, SWITCH, Commands, directory_token, flag, read_properties
from trialyard.errors import InputError, choose_from

if TYPE_CHECKING:
    from trialyard.cogment.api_pb2 import FullServiceData
    from trialyard.cogment.discovery import DirectoryClient

_directory_flags = options.together(
    client_flags,
    flag("directory_endpoint", "DIRECTORY_ENDPOINT", f"Default: {Settings.directory_endpoint}.", **TO_SETTINGS),
    click.option("--endpoint", "directory_endpoint", hidden=True, **TO_SETTINGS),
    directory_token("auth_token", **TO_SETTINGS),
    click.pass_obj,
)


@click.group(cls=Commands)
@_directory_flags
def directory(_: Settings) -> None:
    """Register, deregister and find services."""


def _in_directory(settings: Settings, work: "Callable[[DirectoryClient], Coroutine[Any, Any, Any]]") -> Any:
    """Runs `work` with a client of the directory, and returns the result."""
    import asyncio

    from trialyard.cogment.discovery import DirectoryClient
    from trialyard.wire.security import Security

    security = Security.from_environment()
    client = DirectoryClient(settings.directory_endpoint, settings.token, security, settings.seconds)
    return asyncio.run(work(client))


def _details(kind: str, properties: str) -> Any:
    """Returns the `ServiceDetails` message for the values of --type and --properties."""
    import trialyard.cogment.api_pb2 as cog
    from trialyard.cogment.discovery import TYPES

    if kind and kind not in TYPES:
        raise InputError(f"'{kind}' is no type of service; {choose_from(kind, TYPES)}")
    return cog.ServiceDetails(type=TYPES.get(kind), properties=read_properties(properties))


_ID = click.IntRange(0, 2**64 - 1)
_type = click.option("--type", "kind", default="", help="Such as actor, environment, lifecycle or modelregistry.")


@directory.command()
@click.option("--host", required=True)
@click.option("--port", type=PORT, default=0)
@click.option("--protocol", type=click.Choice(["grpc", "cogment"]), default="grpc", show_default=True)
@click.option("--ssl_required", **SWITCH)
@click.option("--permanent", help="Never check its health.", **SWITCH)
@_type
@properties_flag
@_directory_flags
def register(
    settings: Settings,
    host: str,
    port: int,
    protocol: str,
    ssl_required: bool,
    permanent: bool,
    kind: str,
    properties: str,
) -> None:
    """Add a service, and print its id and secret."""
    import trialyard.cogment.api_pb2 as cog

    if protocol == "cogment":
        protocol_name = "COGMENT"
    elif ssl_required:
        protocol_name = "GRPC_SSL"
    else:
        protocol_name = "GRPC"
    endpoint = cog.ServiceEndpoint(protocol=protocol_name, host=host, port=port)
    request = cog.RegisterRequest(endpoint=endpoint, details=_details(kind, properties), permanent=permanent)
    reply = _in_directory(settings, lambda directory: directory.register(request))
    text = f"Service ID [{reply.service_id}] \tSecret [{reply.secret}]"  # scripts read it in Cogment's form
    settings.show(text, {"service_id": reply.service_id, "secret": reply.secret})


@directory.command()
@click.option("--service_id", type=_ID, required=True)
@click.option("--secret", required=True)
@_directory_flags
def deregister(settings: Settings, service_id: int, secret: str) -> None:
    """Remove a service."""
    _in_directory(settings, lambda directory: directory.deregister(service_id, secret))


@directory.command()
@click.option("--service_id", type=_ID, default=0)
@_type
@properties_flag
@_directory_flags
def inquire(settings: Settings, service_id: int, kind: str, properties: str) -> None:
    """List the healthy services that match."""
    from google.protobuf.json_format import MessageToDict

    import trialyard.cogment.api_pb2 as cog

    if service_id and (kind or properties):
        raise InputError("give either --service_id, or --type and --properties")
    if service_id:
        request = cog.InquireRequest(service_id=service_id)
    else:
        request = cog.InquireRequest(details=_details(kind, properties))
    services = _in_directory(settings, lambda directory: directory.inquire(request))
    lines = [f"[{len(services)}] Services found"]
    for service in services:
        lines += _service_lines(service)
    settings.show("\n".join(lines), [MessageToDict(service) for service in services])


def _service_lines(service: "FullServiceData") -> list[str]:
    """Returns the lines that describe a directory's entry, in the form that Cogment's client prints."""
    from trialyard.cogment.discovery import TYPE_NAMES, endpoint_of

    needs_tls = service.endpoint.protocol == service.endpoint.GRPC_SSL
    lines = [
        f"Service ID [{service.service_id}]",
        f"\tEndpoint [{endpoint_of(service.endpoint)}] SSL required [{str(needs_tls).lower()}]",
        f"\tType [{TYPE_NAMES.get(service.details.type)}]",
        f"\tPermanent [{str(service.permanent).lower()}]",
    ]
    lines += [f"\t[{key}] = [{value}]" for key, value in sorted(service.details.properties.items())]
    return lines


@directory.command("WaitForReady")
@_directory_flags
def wait_for_ready(settings: Settings) -> None:
    """Wait until the directory answers."""
    _in_directory(settings, lambda directory: directory.wait())
