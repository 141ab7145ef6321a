"""The command `trialyard export`, which writes stored trials as a dataset."""

from typing import Any

import click

from trialyard._util.text import counted
from trialyard.cli import options
from trialyard.cli.interrupts import clean_up_on_sigterm
from trialyard.cli.terminal import say


@click.command()
@click.argument("path", metavar="FILE")
@click.option(
    "--format",
    type=click.Choice(["parquet", "jsonl", "chat", "prompt-completion", "preference", "rollouts", "minari"]),
    help="Default: by FILE's extension.",
)
@options.run
@options.lineup
@options.success
@options.properties
@options.reviews
@click.option(
    "--environment", metavar=options.WHO, help="For conversations: where to get text views that the record lacks."
)
@click.option(
    "--arrays",
    type=click.Choice(["lists", "bytes"]),
    default="lists",
    help="For Parquet: how NumPy arrays are written. Bytes are many times faster for images. Default: lists.",
)
@click.option("--metadata", is_flag=True, help="For conversations and pairs: add each row's trial, reward and outcome.")
@click.option(
    "--forfeit-reward", type=float, metavar="R", help="What a forfeit earns in trials that set no reward for it."
)
@options.where_trials_run
def export(path: str, properties: tuple[str, ...], **settings: Any) -> None:
    """Write the stored trials to FILE, a row for each decision, pair or episode. For Minari, FILE is a new folder."""

    from trialyard.datasets.export import export

    clean_up_on_sigterm()
    row_count = export(path, properties=options.read_properties(properties), **settings)
    say(f"Wrote {counted(row_count, 'row')} to {path}")
