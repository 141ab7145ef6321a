"""Tells a column that the game has no use for, such as a task's source, from one that was meant to reach the game."""

import difflib
import functools
import logging
import re
from collections.abc import Sequence, Set

from trialyard.errors import InputError, choose_from
from trialyard.evaluation.tasks.task import Row, loosely

log = logging.getLogger("trialyard.evaluation")

_ALIKE = 0.75  # the share of their letters from which two names are taken for one, as "disk" and "disks" are
_LONGEST_COMPARED = 200
_REMEDY = "if the game is not meant to get the column, name it with --by"


def check_unused(rows: Sequence[Row], unused: Set[str], used: Set[str], fields: Sequence[str]) -> None:
    """Refuses an unused column that may be misspelt, and logs the names of the others.

    A column may be misspelt if it looks like a field that its row lacks, or if none of its rows sets any field. The
    rows' cells go by their true names, and are None where they are empty.
    """
    resembled = functools.cache(lambda column: [field for field in fields if _resembles(column, field)])
    first_lines: dict[str, int | None] = {}
    beside_a_field: set[str] = set()
    for row in rows:
        own = [column for column in row.cells if column in unused]
        if any(row.cells.get(name) is not None for name in used):
            beside_a_field.update(own)
        for column in own:
            first_lines.setdefault(column, row.header_line)
            alike = resembled(column)
            is_nested = column.partition(".")[0] in fields
            if is_nested or (alike and row.cells.keys().isdisjoint(alike)):
                hint = choose_from(column, fields) if is_nested else f"did you mean '{alike[0]}'?"
                cause = f"the column '{column}' is no field of the game's config; {hint}"
                raise InputError(f"{cause} ({_REMEDY})", line=row.header_line)
    for column, line in first_lines.items():
        if column not in beside_a_field:
            cause = f"the column '{column}' is no field of the game's config, and its tasks set no field at all"
            raise InputError(f"{cause}; {choose_from(column, fields)} ({_REMEDY})", line=line)
    log.warning("The game does not use these columns of the tasks: %s", ", ".join(first_lines))


def _resembles(column: str, field: str) -> bool:
    """Returns whether a column is spelt nearly as a field is, or has all of the field's words, as "num_disks" has."""
    written = loosely(column)[:_LONGEST_COMPARED]
    return difflib.SequenceMatcher(None, written, loosely(field)).ratio() >= _ALIKE or _words(field) <= _words(column)


def _words(name: str) -> set[str]:
    return set(re.split(r"[\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).casefold()))
