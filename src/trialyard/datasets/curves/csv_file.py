"""Writes curves as a CSV file, with a row for each point."""

import csv
import io
import re
from collections.abc import Sequence
from dataclasses import fields
from pathlib import Path

from trialyard._util.logs import printable
from trialyard.datasets.curves.results import Curve, CurvePoint
from trialyard.store.outputs import output_file

_HEADER = ["game", "label", "side", "property", "value", "training_run", *(field.name for field in fields(CurvePoint))]
_FORMULA_STARTS = ("=", "+", "-", "@")


def write_csv(path: Path, curves: Sequence[Curve]) -> None:
    """Writes the file, which appears whole or not at all, and never over a store."""
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(_HEADER)
    for curve in curves:
        key, value = next(iter(curve.properties.items()), (None, None))
        names = [curve.game, curve.label, curve.side, key, value, curve.training_run]
        writer.writerows(map(_cell, [*names, *point.to_json().values()]) for point in curve.points)
    with output_file(path) as file:
        file.write(text.getvalue().encode("utf-8-sig"))  # without the mark, Excel reads it in a local encoding


def _cell(value: object) -> object:
    """Returns a cell's value. Text that a spreadsheet would run as a formula gets an apostrophe before it."""
    if not isinstance(value, str):
        return value
    text = printable(value)
    return f"'{text}" if text.lstrip().startswith(_FORMULA_STARTS) and not _is_number(text) else text


def _is_number(text: str) -> bool:
    """Returns whether a text is a plain number, such as a property's value of -1, which is no formula."""
    return bool(re.fullmatch(r"-[0-9]+(\.[0-9]+)?(e[-+]?[0-9]+)?", text))
