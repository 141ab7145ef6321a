"""Writes as text the values on which Hugging Face's `load_dataset` would refuse a whole file."""

import json
import re
from typing import Any

from trialyard.datasets.rows import as_line

_READABLE_INTEGERS = range(-(2**63), 2**64)
# A quick test for a long integer, a surrogate's escape, or a float that is not finite and has been written as text.
_MAY_BE_UNREADABLE = re.compile(rb'\d{19}|\\ud|"NaN"|Infinity"')
# The group is half of a surrogate pair. Escaped backslashes and whole pairs are matched only to pass over them.
_ESCAPE_OR_HALF_CHARACTER = re.compile(rb"\\\\|\\ud[89ab]..\\ud[c-f]..|(\\ud[89a-f]..)")


def loadable(row: dict[str, Any]) -> tuple[dict[str, Any], bytes]:
    """Returns the row as the loader will see it, and its line."""
    line = as_line(row)
    if not _MAY_BE_UNREADABLE.search(line):
        return row, line
    line = _ESCAPE_OR_HALF_CHARACTER.sub(lambda found: b"\\" + found[1] if found[1] else found[0], line)
    row = json.loads(line, parse_int=_read_integer)
    return row, as_line(row)


def _read_integer(digits: str) -> int | str:
    """Returns an integer that the loader can read as a number, and any other as its digits."""
    number = int(digits)
    return number if number in _READABLE_INTEGERS else digits
