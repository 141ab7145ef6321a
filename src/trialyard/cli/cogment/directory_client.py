"""`trialyard cogment client directory`."""

from collections.abc import Callable, Coroutine
from typing import TYPE_CHECKING, Any

import click

from trialyard.cli import options
from trialyard.cli.cogment.client_settings import NOTED, Settings, client_flags, properties_flag
from trialyard.cli.cogment.flags import PORT, SWITCH, Commands, directory_token, flag, read_properties
from trialyard.errors import InputError, choose_from

if TYPE_CHECKING:
    from trialyard.cogment.discovery import DirectoryClient

_of_directory = options.together(
    client_flags,
    flag("directory_endpoint", "DIRECTORY_ENDPOINT", f"Default: {Settings.directory_endpoint}.", **NOTED),
    click.option("--endpoint", "directory_endpoint", hidden=True, **NOTED),
    directory_token("auth_token", **NOTED),
    click.pass_obj,
)


@click.group(cls=Commands)
@_of_directory
def directory(_: Settings) -> None:
    """Register, deregister and find services."""


def _in_directory(settings: Settings, work: "Callable[[DirectoryClient], Coroutine[Any, Any, Any]]") -> Any:
    import asyncio

    from trialyard.cogment.discovery import DirectoryClient
    from trialyard.wire.security import Security

    security = Security.from_environment()
    return asyncio.run(work(DirectoryClient(settings.directory_endpoint, settings.token, security, settings.seconds)))


def _details(kind: str, properties: str) -> Any:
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
@_of_directory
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

    name = "COGMENT" if protocol == "cogment" else "GRPC_SSL" if ssl_required else "GRPC"
    endpoint = cog.ServiceEndpoint(protocol=name, host=host, port=port)
    request = cog.RegisterRequest(endpoint=endpoint, details=_details(kind, properties), permanent=permanent)
    reply = _in_directory(settings, lambda directory: directory.register(request))
    text = f"Service ID [{reply.service_id}] \tSecret [{reply.secret}]"  # scripts read it in Cogment's form
    settings.show(text, {"service_id": reply.service_id, "secret": reply.secret})


@directory.command()
@click.option("--service_id", type=_ID, required=True)
@click.option("--secret", required=True)
@_of_directory
def deregister(settings: Settings, service_id: int, secret: str) -> None:
    """Remove a service."""
    _in_directory(settings, lambda directory: directory.deregister(service_id, secret))


@directory.command()
@click.option("--service_id", type=_ID, default=0)
@_type
@properties_flag
@_of_directory
def inquire(settings: Settings, service_id: int, kind: str, properties: str) -> None:
    """List the healthy services that match."""
    from google.protobuf.json_format import MessageToDict

    import trialyard.cogment.api_pb2 as cog
    from trialyard.cogment.discovery import TYPE_NAMES, endpoint_of

    if service_id and (kind or properties):
        raise InputError("give either --service_id, or --type and --properties")
    request = (
        cog.InquireRequest(service_id=service_id)
        if service_id
        else cog.InquireRequest(details=_details(kind, properties))
    )
    found = _in_directory(settings, lambda directory: directory.inquire(request))
    lines = [f"[{len(found)}] Services found"]
    for one in found:
        needs_tls, permanent = (
            str(is_so).lower() for is_so in (one.endpoint.protocol == one.endpoint.GRPC_SSL, one.permanent)
        )
        lines += [
            f"Service ID [{one.service_id}]",
            f"\tEndpoint [{endpoint_of(one.endpoint)}] SSL required [{needs_tls}]",
        ]
        lines += [f"\tType [{TYPE_NAMES.get(one.details.type)}]", f"\tPermanent [{permanent}]"]
        lines += [f"\t[{key}] = [{value}]" for key, value in sorted(one.details.properties.items())]
    settings.show("\n".join(lines), [MessageToDict(one) for one in found])


@directory.command("WaitForReady")
@_of_directory
def wait_for_ready(settings: Settings) -> None:
    """Wait until the directory answers."""
    _in_directory(settings, lambda directory: directory.wait())
