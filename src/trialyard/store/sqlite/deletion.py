"""Deletes trials in short transactions, which hold up no other process and fit on a full disk."""

import sqlite3
from array import array
from collections.abc import Callable, Sequence
from typing import Any

from trialyard import pb
from trialyard.store.lineups import conditions_of
from trialyard.store.sqlite.database import Database
from trialyard.store.sqlite.disk import is_full, keep_reserve, use_reserve

_MOST_AT_ONCE = 1024


def delete_trials(database: Database, request: pb.DeleteTrialsRequest) -> int:
    condition, values = conditions_of(request.filter)
    query = f"SELECT number FROM trials WHERE state = 3 AND {condition}"
    if request.ids:
        doomed = [row for one in set(request.ids) for row in database.query(f"{query} AND id = ?", [*values, one])]
    else:
        doomed = database.query(query, values)
    # A trial is gone with its row. What a crash leaves of the rest goes with the next deletion.
    _delete(database, "trials", "number", doomed)
    orphaned = "WHERE trial NOT IN (SELECT number FROM main.trials)"
    parts = array("q", (number for (number,) in database.run(f"SELECT id FROM main.parts {orphaned}")))
    _in_steps(database, len(parts), lambda some: _delete_rows(database, "parts", "id", [*zip(parts[some])]))
    _delete(database, "properties", "key, value, trial", database.query(f"SELECT * FROM properties {orphaned}"))

    def shrink(pages: slice) -> None:
        statement = f"PRAGMA incremental_vacuum({pages.stop - pages.start})"
        database.patiently(lambda: database.connection.executescript(statement))  # `execute` would free one page

    _in_steps(database, database.query("PRAGMA freelist_count")[0][0], shrink)
    database.empty_log()
    keep_reserve(database.path)
    return len(doomed)


def _delete(database: Database, table: str, key: str, rows: Sequence[Any]) -> None:
    _in_steps(database, len(rows), lambda some: _delete_rows(database, table, key, rows[some]))


def _delete_rows(database: Database, table: str, key: str, rows: Sequence[Any]) -> None:
    with database.transaction():
        database.with_rows(f"DELETE FROM main.{table} WHERE ({key}) IN (SELECT * FROM (VALUES {{rows}}))", rows)


def _in_steps(database: Database, count: int, step: Callable[[slice], None]) -> None:
    """Takes smaller steps while their log does not fit on the disk."""
    done, size, has_emptied_log = 0, _MOST_AT_ONCE, False
    while done < count:
        try:
            step(slice(done, min(done + size, count)))
        except sqlite3.Error as error:
            if not is_full(error, database.path) or (not use_reserve(database.path) and size == 1 and has_emptied_log):
                raise
            database.empty_log()
            size, has_emptied_log = max(size // 4, 1), True
        else:
            done, size, has_emptied_log = done + size, min(2 * size, _MOST_AT_ONCE), False
