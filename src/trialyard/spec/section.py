"""Typed access to one mapping of a YAML document. Every mistake carries its line."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from trialyard.core.params import check_seconds
from trialyard.errors import InputError
from trialyard.spec.document import Items, Table, Text, check_keys, line_of, mistake
from trialyard.spec.protos import messages


@contextmanager
def located(value: object) -> Iterator[None]:
    """Gives a mistake that has no line the line of `value`."""
    try:
        yield
    except InputError as error:
        if error.file or error.line:
            raise
        raise mistake(value, error.cause) from None


@contextmanager
def in_file(path: Path) -> Iterator[None]:
    """Gives a mistake that names no file this one."""
    try:
        yield
    except InputError as error:
        if error.file:
            raise
        raise InputError(error.cause, file=str(path), line=error.line) from None


class Section:
    def __init__(self, value: Any, where: str, known: Collection[str] | None, line: int | None = None) -> None:
        if value is not None and not isinstance(value, Table):
            raise mistake(value, f"{where} must be a mapping of keys to values")
        self.table: Table = Table() if value is None else value
        self.table.line = self.table.line or line
        self._where = where
        if known is not None:
            check_keys(self.table, known, where)

    def get(self, key: str) -> Any:
        return self.table.get(key)

    def section(self, key: str, known: Collection[str] | None) -> "Section":
        return Section(self.get(key), f"'{key}'", known, self.table.line)

    def items(self, key: str) -> list[Any]:
        value = self.get(key)
        if value is not None and not isinstance(value, Items):
            raise mistake(value, f"'{key}' must be a list, with a '- ' before each entry")
        if value and None in value:
            raise mistake(value, f"'{key}' has an empty entry")
        return value or []

    def text(self, key: str, default: str | None = None) -> str:
        value = self.get(key)
        if value is None:
            if default is None:
                line = line_of(next((known for known in self.table if known == key), self.table))
                raise InputError(f"{self._where} needs a '{key}'", line=line)
            return default
        if not isinstance(value, Text):
            raise mistake(value, f"'{key}' must be a single value")
        return value

    def flag(self, key: str) -> bool:
        return messages.read_bool(key, self.text(key, "false"))

    def seconds(self, key: str) -> float | None:
        if self.get(key) is None:
            return None
        seconds = messages.read_number(key, self.text(key))
        with located(self.get(key)):
            check_seconds(key, seconds)
        return seconds

    def count(self, key: str, below: int) -> int | None:
        if self.get(key) is None:
            return None
        if not 0 <= (count := messages.read_integer(key, self.text(key))) < below:
            raise mistake(self.get(key), f"{key} is from 0 to {below - 1}, not {count}")
        return count
