"""Reads the rows of a task file, which is JSON Lines or CSV."""

import csv
import io
import json
import re
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from trialyard._util.files import read_text
from trialyard.errors import InputError
from trialyard.limits import TASK_FILE_MIB, TooDeepError
from trialyard.spec.document import Text, check_nesting

_DELIMITERS = ",;\t|"
_MOST_ROWS_BEFORE_HEADER = 20


@dataclass(frozen=True, slots=True)
class Row:
    """The row of one task as it is written, with the lines that an error about it would name."""

    line: int
    cells: dict[str, Any]
    """The cells, by their column's name as it is written. A CSV file's cells are `Text`, and the empty ones None."""
    header_line: int
    """The line that names the columns. In JSON Lines, that is the row's own."""
    has_decimal_commas: bool = False
    """Whether its numbers may have a decimal comma, as in a file that is separated by semicolons."""


def read_rows(path: Path, is_known: Callable[[str], bool]) -> list[Row]:
    """Returns the rows of a task file. Raises InputError with the line of a mistake, but not with the file's name.

    `is_known` says whether a text is a column's name, which tells the header from a title above it.
    """
    text = read_text(path, TASK_FILE_MIB)
    if fenced := re.fullmatch(r"(?s)(\s*)```\w*(\n.*\n)```\s*", text):  # as copied from Markdown
        text = fenced[1] + fenced[2]
    if re.match(r"\s*\[\s*[{\]]", text):
        raise InputError("this is a JSON list: write JSON Lines, with one object on each line", line=1)
    is_json = path.suffix.lower() in (".jsonl", ".ndjson") or text.lstrip().startswith("{")
    return list(_json_rows(text) if is_json else _csv_rows(text, is_known))


def _json_rows(text: str) -> Iterator[Row]:
    for line, written in enumerate(text.split("\n"), 1):
        if not written.strip():
            continue
        try:
            cells = json.loads(written.lstrip("\ufeff"), object_pairs_hook=_without_repeats)
        except json.JSONDecodeError as error:
            raise InputError(f"this is not one JSON object: {error.msg}, at column {error.colno}", line=line) from None
        except RecursionError:
            raise TooDeepError(line) from None
        except ValueError as error:
            raise InputError(str(error), line=line) from None
        if not isinstance(cells, dict):
            raise InputError("each line is a JSON object of a task's fields", line=line)
        check_nesting(cells, line)
        yield Row(line, cells, line)


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """Makes a JSON object's dictionary. Raises ValueError for a repeated key, whose first value would be lost."""
    cells = dict(pairs)
    if len(cells) < len(pairs):
        counts = Counter(key for key, _ in pairs)
        repeated = next(key for key, count in counts.items() if count > 1)
        raise ValueError(f"'{repeated}' is given twice")
    return cells


def _csv_rows(text: str, is_known: Callable[[str], bool]) -> Iterator[Row]:
    """Yields the rows of a CSV file, in whichever dialect a spreadsheet or a person has written it."""
    csv.field_size_limit(max(csv.field_size_limit(), len(text)))
    if stated := re.match(r"\"?sep=(.)\"?\n", text):  # Excel's way to name the delimiter
        text = "\n" + text[stated.end() :]  # an empty line in its place keeps the lines' numbers
    delimiter = stated[1] if stated else _delimiter_of(text, is_known)
    rows = _table(text, delimiter, is_known, is_padded=False)
    # Spaces after a delimiter are padding if the header has some. Otherwise they are part of a cell's text.
    if rows and any(name.startswith(" ") for name in rows[0][1]):
        rows = _table(text, delimiter, is_known, is_padded=True)
    if not rows:
        return
    header_line, names = rows[0]
    if len(rows) > 3 and _is_total([cells for _, cells in rows[1:]]):
        raise InputError("this row is the total of those above it, and no task: delete it", line=rows[-1][0])
    for line, cells in rows[1:]:
        by_name: dict[str, Any] = {}
        for index, cell in enumerate(cells):
            name = names[index].strip() if index < len(names) else ""
            if cell.strip() and not name:
                cause = f"'{cell}' is in column {index + 1}, which has no header"
                raise InputError(f"{cause}. Put quotes around a value with a '{delimiter}'", line=line)
            if name in by_name:
                raise InputError(f"there are two columns '{name}'", line=header_line)
            if name:
                by_name[name] = Text(cell) if cell.strip() else None
        yield Row(line, by_name, header_line, has_decimal_commas=delimiter == ";")


def _delimiter_of(text: str, is_known: Callable[[str], bool]) -> str:
    """Returns the delimiter that shows the most known columns in a line near the top, and then the most columns."""
    lines = [line for line in text.split("\n", 500)[:500] if line.strip(_DELIMITERS + " ")][:_MOST_ROWS_BEFORE_HEADER]

    def fit(delimiter: str) -> tuple[int, int]:
        rows = [line.split(delimiter) for line in lines]
        known = [sum(is_known(cell.strip('" ')) for cell in row) for row in rows]
        return max(known, default=0), len(rows[0]) if rows else 0

    return max(_DELIMITERS, key=fit)


def _table(
    text: str, delimiter: str, is_known: Callable[[str], bool], *, is_padded: bool
) -> list[tuple[int, list[str]]]:
    """Returns the header and the rows that are not empty, each with its line. Titles above the header are dropped."""
    rows = [(line, cells) for line, cells in _split(text, delimiter, is_padded) if any(map(str.strip, cells))]
    while len(rows) > 1 and _is_title(rows[0][1], is_known) and _has_header(rows, is_known):
        del rows[0]
    return rows


def _split(text: str, delimiter: str, is_padded: bool) -> Iterator[tuple[int, list[str]]]:
    """Yields the cells of each CSV row, with the line on which the row begins."""
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=is_padded, strict=True)
    line = 1
    try:
        for cells in reader:
            yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        raise InputError(f"this row's quotes do not match: {error}", line=line) from None


def _is_title(cells: list[str], is_known: Callable[[str], bool]) -> bool:
    """Returns whether a row looks like a title or a comment, and names no column."""
    filled = [cell for cell in cells if cell.strip()]
    return not any(map(is_known, filled)) and (len(filled) == 1 or filled[0].startswith("#"))


def _is_total(rows: list[list[str]]) -> bool:
    """Returns whether the last row is called a total, and has the sum of some column."""
    if not re.fullmatch(r"(?i)\s*((grand )?totals?|sum):?\s*", rows[-1][0]):
        return False
    for column in zip(*rows, strict=False):
        if all(re.fullmatch(r"-?\d{1,30}", cell) for cell in column):
            *above, last = map(int, column)
            if last == sum(above):
                return True
    return False


def _has_header(rows: list[tuple[int, list[str]]], is_known: Callable[[str], bool]) -> bool:
    """Returns whether a row near the top, below the first, names a known column."""
    return any(is_known(cell) for _, cells in rows[1:_MOST_ROWS_BEFORE_HEADER] for cell in cells)
