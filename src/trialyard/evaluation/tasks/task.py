"""Defines a task and the row that it is made from, with the rules for ids and columns' names that all games share."""

import json
import math
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from trialyard.errors import InputError, brief
from trialyard.spec.document import Text
from trialyard.spec.params import TrialParams

ID = "id"
_LONGEST_ID = 200
_NAME = re.compile(rf"[^\x00-\x1f\x7f-\x9f\ud800-\udfff]{{1,{_LONGEST_ID}}}")


@dataclass(frozen=True, slots=True)
class Row:
    """The row of one task as it is written, with the lines that an error about it would name."""

    line: int | None
    """The line on which it begins. A row of a JSON list or of a Parquet file has none."""
    cells: dict[str, Any]
    """The cells, by their column's name as it is written. A CSV file's cells are `Text`, also the empty ones."""
    header_line: int | None
    """The line that names the columns. In JSON Lines, that is the row's own."""
    has_decimal_commas: bool = False
    """Whether its numbers may have a decimal comma, as in a file that is separated by semicolons."""


@dataclass(frozen=True, slots=True)
class Task:
    """A problem for the agents to play: the game, with one row's values in its config."""

    id: str
    params: TrialParams
    groups: dict[str, str]
    """The task's value in each column that results are broken down by."""
    cells: dict[str, str]
    """All that the file says of the task, in a form that does not depend on how the file was saved."""


def id_of(value: Any, number: int) -> str:
    """Returns the id that a row gives, as text, or else the row's number."""
    text = ("" if value is None else as_text(value).strip()) or str(number)
    if isinstance(value, Mapping | list) or not _NAME.fullmatch(text):
        raise InputError(f"an id is a number or a name of at most {_LONGEST_ID} characters, and no control ones")
    return text


def is_empty(cell: Any) -> bool:
    """Returns whether a cell is a null, or a CSV cell with nothing but spaces in it."""
    return cell is None or (isinstance(cell, Text) and not cell.strip())


def loosely(name: str) -> str:
    """Returns a name without its case, spaces, hyphens and underscores, for comparing."""
    return re.sub(r"[\s_-]+", "", name).casefold()


def as_text(value: Any) -> str:
    """Returns a text as it is, and any other value as JSON."""
    return str(value) if isinstance(value, str) else json.dumps(value, sort_keys=True, default=str)


def check_json(path: str, value: Any, *, finite: bool = True) -> None:
    """Refuses a value that JSON would not give back as it is. `path` is its column. `finite` refuses NaN too."""
    if isinstance(value, dict):
        for key, member in value.items():
            if not isinstance(key, str):
                raise InputError(f"{path} has the key {brief(key)}, and JSON has only keys that are text")
            check_json(f"{path}.{key}", member, finite=finite)
    elif isinstance(value, list | tuple):
        for index, member in enumerate(value):
            check_json(f"{path}[{index}]", member, finite=finite)
    elif not isinstance(value, str | int | float | None):
        kind = type(value).__name__
        raise InputError(f"{path} is of the type {kind}, which JSON cannot hold: make it text, or drop the column")
    elif finite and isinstance(value, float) and not math.isfinite(value):
        raise InputError(f"{path} is {value}, which JSON cannot hold: make it a null or text")
