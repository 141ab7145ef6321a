"""The command `trialyard mcp`, which offers seats as MCP tools."""

import contextlib
import sys

import click

from trialyard.cli import options
from trialyard.cli.terminal import say


@click.command()
@click.argument("targets", metavar="[TARGET]...", nargs=-1)
@click.option("--actor", "actors", multiple=True, metavar=options.WHO, help="Offer this opponent too.")
@click.option("--config", multiple=True, metavar="KEY=VALUE", help="Sets a field of each TARGET's config.")
@click.option("--label", default="mcp", show_default=True, help="What the clients' seats are called in the records.")
@click.option(
    "--port", type=click.IntRange(0, 65535), metavar="P", help="Serve streamable HTTP, not stdio. 0 takes a free one."
)
@options.host
@options.allowed_hosts
@options.insecure
@options.where_trials_run
def mcp(
    targets: tuple[str, ...],
    actors: tuple[str, ...],
    config: tuple[str, ...],
    label: str,
    port: int | None,
    host: str,
    names: tuple[str, ...],
    store: str | None,
    orchestrator: str | None,
) -> None:
    """Offer seats as MCP tools, so that any MCP client can play.

    Each TARGET is offered beside the bundled games. Default: trial.yaml, if there is one here.
    """
    import asyncio

    from trialyard._util.imports import require
    from trialyard.core.params import check_name
    from trialyard.spec.notation import parse_pairs

    require("mcp", "mcp")
    from trialyard.ui.catalogue import Catalogue, CatalogueOptions
    from trialyard.ui.http_server import HttpServer
    from trialyard.ui.mcp.server import serve_http, serve_stdio

    check_name(label)
    offered = options.targets_or_default(targets)
    if config and not offered:
        raise click.UsageError("--config is for the games that you name")
    if port is None and (names or host != "127.0.0.1"):
        raise click.UsageError("--host and --allow-host are for HTTP: give --port too")
    connection = options.open_client(store, orchestrator)
    with contextlib.redirect_stdout(sys.stderr):  # what a game prints would pass for a message to the client
        catalogue = Catalogue(CatalogueOptions(offered, actors, config=parse_pairs(list(config))))
    if port is None:
        asyncio.run(serve_stdio(connection, catalogue, label))
    else:
        http = HttpServer(host, port, names)
        asyncio.run(serve_http(connection, catalogue, label, http, on_ready=_announce))


def _announce(url: str) -> None:
    say(f"Trialyard's MCP server is at {url}")
