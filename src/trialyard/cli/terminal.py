"""Writes to the terminal. Users' text never reaches it with control characters in."""

import functools
import os
import sys
from collections.abc import Iterable, Sequence
from typing import IO, Any

import click

from trialyard._util.logs import printable
from trialyard._util.text import strict_json

LEAST_PAUSE_SHOWN = 0.1  # seconds


def say(text: str = "", file: IO[str] | None = None) -> None:
    click.echo(printable(text), file)


def warn(text: str) -> None:
    click.echo(printable(text), err=True)


@functools.cache
def json_output() -> IO[str]:
    """Takes standard output for JSON. All else that is printed, by native code or a child too, goes to stderr."""
    sys.stdout.flush()
    output = os.fdopen(os.dup(sys.stdout.fileno()), "w")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    sys.stdout = sys.stderr
    return output


def say_json(value: Any) -> None:
    click.echo(strict_json(value), json_output())


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    cells = [list(header), *([" ".join(str(cell).split()) for cell in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join(
        "  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip() for row in cells
    )
