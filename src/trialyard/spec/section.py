"""Reads typed values from one mapping of a YAML document, and reports every mistake with its line."""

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
    """Adds the line of `value` to an InputError from the block, unless the error has a file or a line."""
    try:
        yield
    except InputError as error:
        if error.file or error.line:
            raise
        raise mistake(value, error.cause) from None


@contextmanager
def in_file(path: Path) -> Iterator[None]:
    """Adds this file's path to an InputError from the block, unless the error names a file."""
    try:
        yield
    except InputError as error:
        if error.file:
            raise
        raise InputError(error.cause, file=str(path), line=error.line) from None


class Section:
    """A mapping in a parsed document. Its methods read a key's value as a type, or raise InputError.

    Args:
        value: The mapping. None counts as an empty one.
        where: What errors call the mapping, such as "an actor".
        known: The keys that it may have, or None to allow any.
        line: The line that errors give if the mapping has none of its own.
    """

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
        """Returns the mapping under a key, which is empty if the key is missing."""
        return Section(self.get(key), f"'{key}'", known, self.table.line)

    def items(self, key: str) -> list[Any]:
        """Returns the list under a key, which is empty if the key is missing."""
        value = self.get(key)
        if value is not None and not isinstance(value, Items):
            raise mistake(value, f"'{key}' must be a list, with a '- ' before each entry")
        if value and None in value:
            raise mistake(value, f"'{key}' has an empty entry")
        return value or []

    def text(self, key: str, default: str | None = None) -> str:
        """Returns the single value under a key. The key must be there unless there is a default."""
        value = self.get(key)
        if value is None:
            if default is None:
                # A key that is there with no value knows its own line.
                line = line_of(next((known for known in self.table if known == key), self.table))
                raise InputError(f"{self._where} needs a '{key}'", line=line)
            return default
        if not isinstance(value, Text):
            raise mistake(value, f"'{key}' must be a single value")
        return value

    def flag(self, key: str) -> bool:
        """Returns the truth value under a key, or False if the key is missing."""
        return messages.read_bool(key, self.text(key, "false"))

    def seconds(self, key: str) -> float | None:
        """Returns the finite number of 0 or more under a key, or None if the key is missing."""
        if self.get(key) is None:
            return None
        seconds = messages.read_number(key, self.text(key))
        with located(self.get(key)):
            check_seconds(key, seconds)
        return seconds

    def count(self, key: str, below: int) -> int | None:
        """Returns the whole number under a key, from 0 to `below - 1`, or None if the key is missing."""
        if self.get(key) is None:
            return None
        count = messages.read_integer(key, self.text(key))
        if not 0 <= count < below:
            raise mistake(self.get(key), f"{key} is from 0 to {below - 1}, not {count}")
        return count
