"""Gives each column of an outside game's task file one type, since such a game has no schema for its arguments."""

import re
from collections import defaultdict
from collections.abc import Mapping
from typing import Any

from trialyard.errors import InputError
from trialyard.evaluation.tasks.task import Row
from trialyard.limits import TooDeepError
from trialyard.spec.document import Text, parse_value, plain
from trialyard.spec.protos.schema import Schema

_TYPES = {bool: "boolean", int: "integer", float: "number", list: "array", dict: "object", str: "string"}
_IN_WORDS = {"boolean": "true or false", "integer": "a whole number", "number": "a number"}


class ColumnTypes:
    """Finds each column's type: the type that the game declares, or else the type that all its CSV cells look like.

    `declared` has the JSON types of the arguments whose type the game states.
    """

    def __init__(self, declared: Mapping[str, str]) -> None:
        self._declared = declared
        self._seen = defaultdict[str, set[str]](set)  # what the CSV cells of each column look like

    def add(self, cells: Mapping[str, Any], row: Row) -> None:
        """Notes which type each of a row's CSV cells looks like."""
        for name, cell in cells.items():
            if not isinstance(cell, Text) or name in self._declared:
                continue
            if kind := _looks_like(cell, row):
                self._seen[name].add(kind)

    def schema(self, name: str) -> Schema | None:
        """Returns a column's type as a schema, or None if nothing shows it. A column of mixed types is text."""
        if name in self._declared:
            return {"type": self._declared[name]}
        kinds = self._seen[name]
        if not kinds:
            return None
        if kinds == {"integer", "number"}:
            return {"type": "number"}
        return {"type": next(iter(kinds)) if len(kinds) == 1 else "string"}

    def convert(self, name: str, cell: Any) -> Any:
        """Returns a cell as its column's type."""
        kind = (self.schema(name) or {}).get("type")
        if kind == "string":
            return str(cell) if isinstance(cell, str | int) else cell
        value = plain(cell)
        if isinstance(cell, Text) and kind in _IN_WORDS and isinstance(value, str):
            raise InputError(f"{name} is {_IN_WORDS[kind]}, not '{cell}'")
        if kind == "number" and isinstance(cell, Text) and type(value) is int:
            return float(value)
        return value


def with_decimal_point(text: str) -> str:
    """Returns a number that is written with a decimal comma with a point instead, and any other text as it is."""
    return re.sub(r"^([-+]?\d+),(\d+)$", r"\1.\2", text)


def _looks_like(cell: str, row: Row) -> str | None:
    """Returns the JSON type of the value that a CSV cell spells, or None if it spells a null."""
    text = with_decimal_point(cell.strip()) if row.has_decimal_commas else cell.strip()
    try:
        return _TYPES.get(type(plain(parse_value(text))))
    except TooDeepError:
        raise TooDeepError(row.line) from None
    except InputError:  # it only begins like a list
        return "string"
