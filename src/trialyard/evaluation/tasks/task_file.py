"""Reads the rows of a task file, which is JSON Lines, a JSON list, CSV or Parquet, and may be gzipped."""

import csv
import io
import json
import re
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from trialyard._util.files import decode_text, read_unpacked
from trialyard.errors import InputError, brief
from trialyard.evaluation.tasks.parquet_file import parquet_rows
from trialyard.evaluation.tasks.task import Row
from trialyard.limits import TASK_FILE_MIB, TooDeepError
from trialyard.spec.document import Text, check_nesting

_DELIMITERS = ",;\t|"
_MOST_ROWS_BEFORE_HEADER = 20
_PARQUET = b"PAR1"  # the first and the last bytes of such a file
_QUOTED = re.compile(r'(?<![^,;\t|\n ])"((?:[^"]|"")*+)(?:"|\Z)')


def read_rows(path: Path, is_known: Callable[[str], bool], *, names_all: bool) -> list[Row]:
    """Returns the rows of a task file. Raises InputError with the line of a mistake, but not with the file's name.

    `is_known` says whether a text is a column's name, which tells the header from a title above it. `names_all` says
    whether it knows all the columns that the game uses.
    """
    data = read_unpacked(path, TASK_FILE_MIB)
    suffix = Path(path.name.lower().removesuffix(".gz")).suffix
    if suffix == ".parquet" or data[:4] == data[-4:] == _PARQUET:
        return [_row_in_list(cells, number) for number, cells in enumerate(parquet_rows(data), 1)]
    text = decode_text(data, path)
    if fenced := re.fullmatch(r"(?s)(\s*)```\w*(\n.*\n)```\s*", text):  # as copied from Markdown
        text = fenced[1] + fenced[2]
    if re.match(r"\s*\[" if suffix == ".json" else r"\s*\[\s*[{\]]", text):
        listed = _parse_json(text, "a JSON list", None)
        return [_row_in_list(cells, number) for number, cells in enumerate(listed, 1)]
    if suffix in (".jsonl", ".ndjson", ".json") or text.lstrip().startswith("{"):
        return list(_json_rows(text))
    return list(_csv_rows(text, is_known, names_all=names_all))


def _row_in_list(cells: Any, number: int) -> Row:
    if not isinstance(cells, dict):
        raise InputError(f"row {number}: a task is a JSON object of its fields, not {brief(cells)}")
    check_nesting(cells)
    return Row(None, cells, None)


def _json_rows(text: str) -> Iterator[Row]:
    for line, written in enumerate(text.split("\n"), 1):
        if not written.strip():
            continue
        if written.strip() == "{":
            raise InputError("this object spans lines: write each task on one line, or all in one list", line=line)
        cells = _parse_json(written.lstrip("\ufeff"), "one JSON object", line)
        if not isinstance(cells, dict):
            raise InputError("each line is a JSON object of a task's fields", line=line)
        check_nesting(cells, line)
        yield Row(line, cells, line)


def _parse_json(text: str, what: str, line: int | None) -> Any:
    """Parses the JSON of one line, or of a whole file if `line` is None. An error says that it is not `what`."""
    try:
        return json.loads(text, object_pairs_hook=_without_repeats)
    except json.JSONDecodeError as error:
        cause = f"this is not {what}: {error.msg}, at column {error.colno}"
        raise InputError(cause, line=line or error.lineno) from None
    except RecursionError:
        raise TooDeepError(line) from None
    except ValueError as error:
        raise InputError(str(error), line=line) from None


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """Makes a JSON object's dictionary. Raises ValueError for a repeated key, whose first value would be lost."""
    cells = dict(pairs)
    if len(cells) < len(pairs):
        counts = Counter(key for key, _ in pairs)
        repeated = next(key for key, count in counts.items() if count > 1)
        raise ValueError(f"'{repeated}' is given twice")
    return cells


def _csv_rows(text: str, is_known: Callable[[str], bool], *, names_all: bool) -> Iterator[Row]:
    """Yields the rows of a CSV file, in whichever dialect a spreadsheet or a person has written it."""
    csv.field_size_limit(max(csv.field_size_limit(), len(text)))
    if stated := re.match(r"\"?sep=(.)\"?\n", text):  # Excel's way to name the delimiter
        text = "\n" + text[stated.end() :]  # an empty line in its place keeps the lines' numbers
    delimiter = stated[1] if stated else _delimiter_of(text, is_known)
    rows = _table(text, delimiter, is_known, is_padded=False)
    if rows and len(rows[0][1]) == 1 and not names_all:
        # A lone column's name looks like a title, and a task below it may happen to be a known name.
        rows = _table(text, delimiter, lambda _: False, is_padded=False)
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
        for index, cell in enumerate(cells + [""] * (len(names) - len(cells))):
            name = names[index].strip() if index < len(names) else ""
            if cell.strip() and not name:
                cause = f"'{cell}' is in column {index + 1}, which has no header"
                raise InputError(f"{cause}. Put quotes around a value with a '{delimiter}'", line=line)
            if name in by_name:
                raise InputError(f"there are two columns '{name}'", line=header_line)
            if name:
                by_name[name] = Text(cell)
        yield Row(line, by_name, header_line, has_decimal_commas=delimiter == ";")


def _delimiter_of(text: str, is_known: Callable[[str], bool]) -> str:
    """Returns the delimiter that shows the most known columns in a line near the top, and then the most columns."""
    top = "\n".join(text.split("\n", 500)[:500])
    top = _QUOTED.sub(lambda quoted: quoted[0] if is_known(quoted[1]) else "text", top)  # a cell may hold a table
    lines = [line for line in top.split("\n") if line.strip(_DELIMITERS + " ")][:_MOST_ROWS_BEFORE_HEADER]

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
