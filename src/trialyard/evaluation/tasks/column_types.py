"""Gives each column of an outside game's task file one type, since such a game has no schema for its arguments."""

import re
from collections import defaultdict
from collections.abc import Mapping
from typing import Any

from trialyard.errors import InputError
from trialyard.evaluation.tasks.task_file import Row
from trialyard.limits import TooDeepError
from trialyard.spec.document import Text, parse_value, plain
from trialyard.spec.protos.schema import Schema

_TYPES = {bool: "boolean", int: "integer", float: "number", list: "array", dict: "object", str: "string"}
_IN_WORDS = {"boolean": "true or false", "integer": "a whole number", "number": "a number"}


class ColumnTypes:
    def __init__(self, declared: Mapping[str, str]) -> None:
        """`declared` has the JSON types of the arguments whose type the game states."""
        self._declared = declared
        self._seen = defaultdict[str, set[str]](set)  # what the CSV cells of each column look like

    def add(self, cells: Mapping[str, Any], row: Row) -> None:
        for name, cell in cells.items():
            if isinstance(cell, Text) and name not in self._declared and (kind := _looks_like(cell, row)):
                self._seen[name].add(kind)

    def schema(self, name: str) -> Schema | None:
        kinds = self._seen[name]
        if name in self._declared:
            return {"type": self._declared[name]}
        if kinds == {"integer", "number"}:
            return {"type": "number"}
        return {"type": next(iter(kinds)) if len(kinds) == 1 else "string"} if kinds else None

    def convert(self, name: str, cell: Any) -> Any:
        """Returns a cell as its column's type."""
        kind = (self.schema(name) or {}).get("type")
        if kind == "string":
            return str(cell) if isinstance(cell, str | int) else cell
        value = plain(cell)
        if isinstance(cell, Text) and kind in _IN_WORDS and isinstance(value, str):
            raise InputError(f"{name} is {_IN_WORDS[kind]}, not '{cell}'")
        return float(value) if kind == "number" and isinstance(cell, Text) and type(value) is int else value


def with_decimal_point(text: str) -> str:
    return re.sub(r"^([-+]?\d+),(\d+)$", r"\1.\2", text)


def _looks_like(cell: str, row: Row) -> str | None:
    text = with_decimal_point(cell.strip()) if row.has_decimal_commas else cell.strip()
    try:
        return _TYPES.get(type(plain(parse_value(text))))
    except TooDeepError:
        raise TooDeepError(row.line) from None
    except InputError:  # it only begins like a list
        return "string"
