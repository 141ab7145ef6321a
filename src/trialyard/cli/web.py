"""The command `trialyard web`, which serves the page."""

from pathlib import Path

import click

from trialyard._util.text import counted
from trialyard.cli import options
from trialyard.cli.terminal import say


@click.command()
@click.argument("targets", metavar="[TARGET]...", nargs=-1)
@click.option("--actor", "actors", multiple=True, metavar=options.WHO, help="Offer this actor too.")
@click.option("--config", multiple=True, metavar="KEY=VALUE", help="Sets a field of each TARGET's config.")
@click.option(
    "--board",
    "boards",
    multiple=True,
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="A JavaScript module that draws a game's board.",
)
@click.option(
    "--port",
    type=click.IntRange(0, 65535),
    default=8000,
    show_default=True,
    metavar="P",
    help="Listen on this port; 0 takes a free one.",
)
@options.host
@options.allowed_hosts
@options.insecure
@options.where_trials_run
def web(
    targets: tuple[str, ...],
    actors: tuple[str, ...],
    config: tuple[str, ...],
    boards: tuple[Path, ...],
    port: int,
    host: str,
    names: tuple[str, ...],
    store: str | None,
    orchestrator: str | None,
) -> None:
    """Watch, replay and play in a browser, until Ctrl-C.

    Each TARGET is offered beside the bundled games. Default: trial.yaml, if there is one here.
    """
    import asyncio

    from trialyard._util.imports import require
    from trialyard.spec.notation import parse_pairs

    for module in ("starlette", "uvicorn", "markdown_it"):
        require(module, "web")
    from trialyard.ui.catalogue import Catalogue, CatalogueOptions
    from trialyard.ui.web.server import serve_page

    offered = options.targets_or_default(targets)
    if config and not offered:
        raise click.UsageError("--config is for the games that you name")
    connection = options.open_client(store, orchestrator)
    catalogue = Catalogue(CatalogueOptions(offered, actors, boards, parse_pairs(list(config))))
    seats_in_play = asyncio.run(
        serve_page(connection, catalogue, host=host, port=port, names=names, on_ready=_announce)
    )
    if seats_in_play:
        say(f"Stopped, with {counted(seats_in_play, 'seat')} still in play. Their trials have ended.")
    else:
        say("Stopped.")


def _announce(url: str) -> None:
    say(f"Trialyard is at {url}")
