"""Finds the rows from which Hugging Face's `load_dataset` learns the types of a file's values.

That loader gives each place in a row, such as a message's `content`, one type. Where objects differ in their keys, or a
container stands beside something else, the type is JSON, and the loader looks no deeper.
"""

import re
from collections.abc import Iterator
from enum import Enum, auto
from typing import Any

_DATE = re.compile(r"\d{4}-\d\d-\d\d(?:[T ][\d:.+Z-]+)?")
_JSON = re.compile(r'\s*(?:[-+.\deE]+|true|false|null|NaN|-?Infinity|[\[{"].*[\]}"])\s*', re.DOTALL)
_INT64 = range(-(2**63), 2**63)


class _Kind(Enum):
    """The kinds of value that the loader tells apart, other than objects."""

    FLAG = auto()
    INTEGER = auto()
    FLOAT = auto()
    TEXT = auto()
    TEXT_LIKE_DATE = auto()
    TEXT_LIKE_JSON = auto()
    LIST = auto()


_TEXTS = {_Kind.TEXT, _Kind.TEXT_LIKE_DATE, _Kind.TEXT_LIKE_JSON}
_Keys = frozenset[str]  # an object's kind is the set of its keys


class Shape:
    """Holds the kinds of value that rows have in one place, each with the first row that has it."""

    def __init__(self) -> None:
        self._first_rows: dict[_Kind | _Keys, int] = {}
        self._members: dict[str | None, Shape] = {}  # by key, and a list's under None
        self._has_containers = False
        self._is_json = False

    def add(self, value: Any, row: int) -> None:
        """Notes the value that a row has in this place."""
        if value is None:
            return
        if not isinstance(value, dict | list):
            self._add_kind(_kind_of(value), row)
        elif not self._is_json:
            self._has_containers = True
            self._add_kind(frozenset(value) if isinstance(value, dict) else _Kind.LIST, row)
            self._add_members(value, row)

    def telling_rows(self) -> Iterator[int]:
        """Yields rows that together give the loader the types that all the rows would."""
        yield from self._first_rows.values()
        for member in self._members.values():
            yield from member.telling_rows()

    def is_misread(self) -> bool:
        """Says whether the loader would change a value: text to a time or to what it spells, an integer to a float."""
        kinds = self._first_rows.keys()
        if _Kind.TEXT_LIKE_JSON in kinds and kinds - _TEXTS:
            return True
        if self._is_json:
            return False
        if _Kind.TEXT_LIKE_DATE in kinds or kinds >= {_Kind.INTEGER, _Kind.FLOAT}:
            return True
        return any(member.is_misread() for member in self._members.values())

    def _add_kind(self, kind: _Kind | _Keys, row: int) -> None:
        """Notes a kind of value. The place becomes JSON with an empty object, or a container beside another kind."""
        self._first_rows.setdefault(kind, row)
        if self._has_containers and (len(self._first_rows) > 1 or kind == frozenset()):
            self._is_json = True
            self._members.clear()

    def _add_members(self, container: dict[str, Any] | list[Any], row: int) -> None:
        if self._is_json:
            return
        if isinstance(container, dict):
            for key, value in container.items():
                self._member(key).add(value, row)
            return
        items = self._member(None)
        # Lists of tokens are long, and their extremes show every kind in them.
        are_like_numbers = set(map(type, container)) in ({int}, {float})
        telling = (min(container), max(container)) if are_like_numbers else container
        for value in telling:
            items.add(value, row)

    def _member(self, key: str | None) -> "Shape":
        if key not in self._members:
            self._members[key] = Shape()
        return self._members[key]


def _kind_of(value: str | float) -> _Kind:
    if isinstance(value, str):
        if _DATE.fullmatch(value):
            return _Kind.TEXT_LIKE_DATE
        return _Kind.TEXT_LIKE_JSON if _JSON.fullmatch(value) else _Kind.TEXT
    if isinstance(value, bool):
        return _Kind.FLAG
    return _Kind.INTEGER if isinstance(value, int) and int(value) in _INT64 else _Kind.FLOAT
