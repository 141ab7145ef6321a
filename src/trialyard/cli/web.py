"""`trialyard web`."""

from pathlib import Path

import click

from trialyard._util.text import counted
from trialyard.cli import options
from trialyard.cli.terminal import say


@click.command()
@click.argument("targets", metavar="[TARGET]...", nargs=-1)
@click.option("--actor", "actors", multiple=True, metavar=options.WHO, help="Offer this actor too.")
@click.option(
    "--board", "boards", multiple=True, type=click.Path(True, dir_okay=False, path_type=Path), help="A board's module."
)
@click.option(
    "--port", type=click.IntRange(0, 65535), default=8000, show_default=True, metavar="P", help="0 takes a free one."
)
@options.host
@options.allowed_hosts
@options.insecure
@options.where
def web(
    targets: tuple[str, ...],
    actors: tuple[str, ...],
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

    for module in ("starlette", "uvicorn", "markdown_it"):
        require(module, "web")
    from trialyard.ui.catalogue import Catalogue, CatalogueOptions
    from trialyard.ui.web.server import serve_page

    connection = options.open_client(store, orchestrator)
    catalogue = Catalogue(CatalogueOptions(targets or ["trial.yaml"] * Path("trial.yaml").is_file(), actors, boards))
    seats = asyncio.run(serve_page(connection, catalogue, host, port, names, lambda url: say(f"Trialyard is at {url}")))
    say(f"Stopped, with {counted(seats, 'seat')} still in play. Their trials have ended." if seats else "Stopped.")
