"""Writes to the terminal. Users' text never reaches it with control characters in."""

import functools
import os
import sys
from collections.abc import Iterable, Sequence
from typing import IO, Any

import click

from trialyard._util.logs import printable
from trialyard._util.text import strict_json

LEAST_PAUSE_SHOWN = 0.1  # seconds for which a seat's clock must have been paused to be worth a mention


def say(text: str = "", file: IO[str] | None = None) -> None:
    """Prints a line to standard output, or to `file`, with its control characters made harmless."""
    click.echo(printable(text), file)


def warn(text: str) -> None:
    """Prints a line to standard error, with its control characters made harmless."""
    click.echo(printable(text), err=True)


@functools.cache
def json_output() -> IO[str]:
    """Reserves standard output for JSON, and returns the file that writes to it.

    From the first call on, all else that is printed goes to standard error, even what native code or a child prints.
    """
    sys.stdout.flush()
    output = os.fdopen(os.dup(sys.stdout.fileno()), "w")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    sys.stdout = sys.stderr
    return output


def say_json(value: Any) -> None:
    """Prints a value as one line of JSON, on the output that is reserved for that."""
    click.echo(strict_json(value), json_output())


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """Returns the rows under their header, in columns that are aligned to the left. Each cell is put on one line."""
    all_rows = [list(header)]
    for row in rows:
        all_rows.append([" ".join(str(cell).split()) for cell in row])
    widths = [max(map(len, column)) for column in zip(*all_rows, strict=True)]
    lines = []
    for cells in all_rows:
        padded = [cell.ljust(width) for cell, width in zip(cells, widths, strict=True)]
        lines.append("  ".join(padded).rstrip())
    return "\n".join(lines)
