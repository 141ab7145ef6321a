"""Reads the row of a shell task, whose cells may be text from a CSV file."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import Any

import trialyard as ty
from trialyard.errors import brief

_REQUIRED = ("instruction", "files", "tests", "test_command")
_LONGEST_COMMAND = 100_000  # bytes


@dataclass(frozen=True)
class ShellTask:
    """A task's columns, which docs/guides/games/sandbox.md explains."""

    instruction: str
    files: dict[str, str]
    tests: dict[str, str]
    test_command: str
    expect: str
    submit: list[str]


def read_task(row: Mapping[str, Any]) -> ShellTask:
    """Returns a row's task, or raises InputError with the column that is missing or wrong."""
    cells = {name: cell for name, cell in row.items() if cell is not None and not _is_blank(cell)}
    if missing := [name for name in _REQUIRED if name not in cells]:
        hint = ". Write {} for no files" if {"files", "tests"} & set(missing) else ""
        raise ty.InputError(f"it has no {' and no '.join(missing)}. A shell task has {', '.join(_REQUIRED)}{hint}")
    task = ShellTask(
        instruction=_text("instruction", cells["instruction"]),
        files=_files("files", cells["files"]),
        tests=_files("tests", cells["tests"]),
        test_command=_text("test_command", cells["test_command"]),
        expect=_text("expect", cells.get("expect", "")).strip(),
        submit=_patterns(cells.get("submit", [])),
    )
    if "\0" in task.test_command or len(task.test_command.encode(errors="replace")) > _LONGEST_COMMAND:
        raise ty.InputError(f"test_command has at most {_LONGEST_COMMAND:,} bytes, and no NUL")
    _files("files and tests", task.files | task.tests)
    return task


def _is_blank(cell: Any) -> bool:
    return isinstance(cell, str) and not cell.strip()


def _text(column: str, cell: Any) -> str:
    if not (isinstance(cell, str) or type(cell) is int):
        raise ty.InputError(f"{column} is text, not {brief(cell)}")
    return str(cell).replace("\r\n", "\n")


def _parsed(column: str, cell: Any) -> Any:
    try:
        return json.loads(cell, strict=False) if isinstance(cell, str) else cell
    except (ValueError, RecursionError) as error:
        raise ty.InputError(f"{column} is not valid JSON: {error}") from None


def _files(column: str, cell: Any) -> dict[str, str]:
    files = _parsed(column, cell)
    # Parquet has a map as a list of pairs, and gives a struct the fields of all the rows.
    if isinstance(files, list) and all(isinstance(pair, list) and len(pair) == 2 for pair in files):
        files = {str(path): content for path, content in files}
    if isinstance(files, dict):
        files = {path: content for path, content in files.items() if content is not None}
    try:
        ty.Sandbox(files if files is not None else cell)  # making one only checks its arguments
    except ty.InputError as error:
        raise ty.InputError(f"in {column}, {error}") from None
    return {_from_folder(path): content for path, content in files.items()}


def _patterns(cell: Any) -> list[str]:
    if isinstance(cell, str):
        cell = _parsed("submit", cell) if cell.lstrip().startswith("[") else [cell.strip()]
    if not (isinstance(cell, list) and all(isinstance(pattern, str) and pattern for pattern in cell)):
        raise ty.InputError(f"submit is a list of paths or patterns, not {brief(cell)}")
    return [_from_folder(pattern) for pattern in cell]


def _from_folder(path: str) -> str:
    return str(PurePosixPath(path.removeprefix("/task/")))
