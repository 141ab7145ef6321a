"""The command `trialyard curve`, which prints learning curves, or writes them for other programs."""

from pathlib import Path
from typing import Any

import click

from trialyard._util.text import counted
from trialyard.cli import options
from trialyard.cli.interrupts import clean_up_on_sigterm
from trialyard.cli.terminal import say, say_json
from trialyard.errors import InputError

_POINTS_PRINTED = 20
_POINTS_WRITTEN = 200
_NO_MATCH = "A curve is of the seats that a bridge played, or of those that --actor names"


def _read_path(_context: object, _parameter: object, text: str | None) -> Path | None:
    if text == "":  # as from an unset shell variable: it must not mean the current folder
        raise click.BadParameter("the path is empty")
    return None if text is None else Path(text).expanduser()


@click.command()
@click.option("--by", metavar="KEY", help="Draw each value of this property apart.")
@click.option("--join", is_flag=True, help="Make one curve of training runs that have all else in common.")
@click.option(
    "--points",
    type=click.IntRange(1),
    metavar="N",
    help=f"At most N points in a curve. Default: {_POINTS_PRINTED}, or {_POINTS_WRITTEN} in files.",
)
@click.option(
    "--limit", type=click.IntRange(0), default=10, metavar="N", help="Print the latest N tables; 0 is all. Default: 10."
)
@click.option("--csv", "csv_path", metavar="FILE", callback=_read_path, help="Write a row for each point to FILE.")
@click.option("--tensorboard", metavar="DIR", callback=_read_path, help="Write a run for each curve below DIR.")
@options.run
@options.lineup
@options.success
@options.properties
@options.store_or_orchestrator
@options.as_json
def curve(
    points: int | None,
    limit: int,
    csv_path: Path | None,
    tensorboard: Path | None,
    properties: tuple[str, ...],
    as_json: bool,
    **settings: Any,
) -> None:
    """Show return and length against steps, for each game, label, side and training run."""
    from trialyard.cli.curve_text import curves_text
    from trialyard.datasets.curves.csv_file import write_csv
    from trialyard.datasets.curves.drawing import curves
    from trialyard.datasets.curves.event_files import check_can_write, write_event_files
    from trialyard.store.outputs import check_output

    # What cannot be written is refused before the store is read, which may take long.
    if csv_path:
        check_output(csv_path)
    if tensorboard:
        check_can_write(tensorboard)
    clean_up_on_sigterm()
    paths = [path for path in (csv_path, tensorboard) if path]
    points = points or (_POINTS_WRITTEN if paths else _POINTS_PRINTED)
    found = curves(points=points, properties=options.read_properties(properties), **settings)
    if paths and not found:
        raise InputError(f"no episode matches, so nothing was written. {_NO_MATCH}")
    if csv_path:
        write_csv(csv_path, found)
    if tensorboard:
        write_event_files(tensorboard, found)
    for path in paths:
        say(f"Wrote {counted(len(found), 'curve')} to {path}")
    if as_json:
        for one in found:
            say_json(one.to_json())
    elif not found:
        say(f"No episodes. {_NO_MATCH}.")
    elif not paths:
        say(curves_text(found, limit))
