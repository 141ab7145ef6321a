"""`trialyard weights`."""

import contextlib
import sys
from typing import TYPE_CHECKING

import click

from trialyard._util.text import counted
from trialyard.cli import options
from trialyard.cli.running import run_until_signal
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
@options.records
def publish(name: str, file: str, properties: tuple[str, ...], store: str | None, orchestrator: str | None) -> None:
    """Store FILE, or with - standard input, as the next version of NAME."""
    data = sys.stdin.buffer if file == "-" else file
    with options.open_client(store, orchestrator) as client:
        say(f"{name}@{client.weights.publish(name, data, properties=options.read_properties(properties))}")


@weights.command("list")
@click.argument("name", metavar="[NAME]", default="")
@options.records
@options.as_json
def list_weights(name: str, store: str | None, orchestrator: str | None, as_json: bool) -> None:
    """List the versions of NAME, or of all names."""
    with options.open_client(store, orchestrator, must_exist=True) as client:
        found = client.weights.list(name)
        if name and not found:
            client.weights.info(name)  # which raises, and says what there is
    if as_json:
        for version in found:
            say_json(version.to_json())
    else:
        say(
            table(["weights", "published", "bytes", "sha256", "properties"], map(_row, found))
            if found
            else "No weights."
        )


@weights.command()
@click.argument("reference", metavar="NAME[@VERSION]")
@click.argument("file")
@options.records
def get(reference: str, file: str, store: str | None, orchestrator: str | None) -> None:
    """Write a version, by default the latest, to FILE."""
    with options.open_client(store, orchestrator, must_exist=True) as client:
        say(f"Wrote {client.weights.download(reference, file)} to {file}")


@weights.command()
@click.argument("name")
@options.records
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
@options.records
def delete(reference: str, store: str | None, orchestrator: str | None) -> None:
    """Delete a version, or a range such as NAME@1..5 or NAME@1..latest."""
    from trialyard.weights import select

    with options.open_client(store, orchestrator, must_exist=True) as client:
        client.weights.info(name := reference.partition("@")[0])
        numbers = select(reference, [version.version for version in client.weights.list(name)])
        say(f"Deleted {counted(client.weights.delete(name, *numbers), 'version')}.")


def _row(version: "WeightsInfo") -> list[str]:
    properties = " ".join(f"{key}={value}" for key, value in sorted(version.properties.items()))
    published = f"{version.published_at.astimezone():%Y-%m-%d %H:%M:%S}"
    return [str(version), published, f"{version.size:,}", version.sha256[:12], properties]
