"""The commands of `trialyard weights`, which work on a store's versioned weights."""

import contextlib
import sys
from typing import TYPE_CHECKING

import click

from trialyard._util.text import counted
from trialyard.cli import options
from trialyard.cli.interrupts import run_until_signal
from trialyard.cli.terminal import say, say_json, table

if TYPE_CHECKING:
    from trialyard.weights import WeightsInfo


@click.group()
def weights() -> None:
    """Publish, list, get, watch and delete versioned weights."""


@weights.command()
@click.argument("name")
@click.argument("file", type=click.Path(allow_dash=True))
@click.option("--property", "properties", multiple=True, metavar="KEY=VALUE", help="A property of this version.")
@options.store_or_orchestrator
def publish(name: str, file: str, properties: tuple[str, ...], store: str | None, orchestrator: str | None) -> None:
    """Store FILE as the next version of NAME. A FILE of - is standard input."""
    data = sys.stdin.buffer if file == "-" else file
    with options.open_client(store, orchestrator) as client:
        version = client.weights.publish(name, data, properties=options.read_properties(properties))
        say(f"{name}@{version}")


@weights.command("list")
@click.argument("name", metavar="[NAME]", default="")
@options.store_or_orchestrator
@options.as_json
def list_weights(name: str, store: str | None, orchestrator: str | None, as_json: bool) -> None:
    """List the versions of NAME, or of all names."""
    with options.open_client(store, orchestrator, must_exist=True) as client:
        versions = client.weights.list(name)
        if name and not versions:
            client.weights.info(name)  # this raises an error that says which names there are
    if as_json:
        for version in versions:
            say_json(version.to_json())
    elif versions:
        say(table(["weights", "published", "bytes", "sha256", "properties"], map(_row, versions)))
    else:
        say("No weights.")


@weights.command()
@click.argument("reference", metavar="NAME[@VERSION]")
@click.argument("file")
@options.store_or_orchestrator
def get(reference: str, file: str, store: str | None, orchestrator: str | None) -> None:
    """Write a version, by default the latest, to FILE."""
    with options.open_client(store, orchestrator, must_exist=True) as client:
        version = client.weights.download(reference, file)
        say(f"Wrote {version} to {file}")


@weights.command()
@click.argument("name")
@options.store_or_orchestrator
@options.as_json
def watch(name: str, store: str | None, orchestrator: str | None, as_json: bool) -> None:
    """Print the latest version of NAME, and then each new one."""

    async def follow() -> None:
        async with (
            options.open_client(store, orchestrator) as client,
            contextlib.aclosing(client.weights.watch(name)) as versions,
        ):
            async for version in versions:
                if as_json:
                    say_json(version.to_json())
                else:
                    say("  ".join(_row(version)).rstrip())

    run_until_signal(follow())


@weights.command()
@click.argument("reference", metavar="NAME@VERSION")
@options.store_or_orchestrator
def delete(reference: str, store: str | None, orchestrator: str | None) -> None:
    """Delete a version, or a range such as NAME@1..5 or NAME@1..latest."""
    from trialyard.weights import select

    with options.open_client(store, orchestrator, must_exist=True) as client:
        name = reference.partition("@")[0]
        client.weights.info(name)  # for an unknown name, this raises an error that says which names there are
        numbers = select(reference, [version.version for version in client.weights.list(name)])
        count = client.weights.delete(name, *numbers)
        say(f"Deleted {counted(count, 'version')}.")


def _row(version: "WeightsInfo") -> list[str]:
    properties = " ".join(f"{key}={value}" for key, value in sorted(version.properties.items()))
    published = f"{version.published_at.astimezone():%Y-%m-%d %H:%M:%S}"
    return [str(version), published, f"{version.size:,}", version.sha256[:12], properties]
