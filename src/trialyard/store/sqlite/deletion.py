"""Deletes trials in short transactions, which hold up no other writer and fit on a full disk.

A trial is gone with its row. Its parts and properties follow, or after a crash go with the next deletion.
"""

import sqlite3
import time
from array import array
from collections.abc import Callable, Sequence
from typing import Any

from trialyard import pb
from trialyard.store.base import MOST_NAMED, Group
from trialyard.store.sqlite.database import Database
from trialyard.store.sqlite.disk import is_full, keep_reserve, use_reserve
from trialyard.store.sqlite.filters import conditions_of
from trialyard.store.sqlite.holds import Holds
from trialyard.store.sqlite.survey import TRIAL_SIZE
from trialyard.store.sqlite.transactions import Transactions

_MOST_AT_ONCE = 1024
_PAUSE_SHARE = 0.2  # of each step's time, in which other writers get the lock
_ORPHANED = "WHERE trial NOT IN (SELECT number FROM main.trials)"


class Deletion:
    """Deletes trials, and frees their space.

    It searches on `reading`, a connection of its own, so that no search holds the write lock.
    """

    def __init__(self, reading: Database, transactions: Transactions) -> None:
        transactions.check_can_remove()
        self._reading = reading
        self._writing = transactions.database
        self._wal = transactions.wal

    def remove(self, wanted: pb.TrialFilter, ids: Sequence[str]) -> pb.Deleted:
        """Deletes the rows of the ended trials that match, or only of those among `ids` if there are any."""
        condition, values = conditions_of(wanted)
        query = f"SELECT number FROM trials WHERE state = 3 AND {condition}"
        doomed = array("q")  # there may be millions
        if ids:
            for trial_id in dict.fromkeys(ids):
                doomed.extend(number for (number,) in self._reading.read(f"{query} AND id = ?", *values, trial_id))
        else:
            with self._reading.explained():
                found = self._reading.patiently(lambda: self._reading.run(f"{query} ORDER BY number", values))
                doomed.extend(number for (number,) in found)
        named = []
        for number in doomed[:MOST_NAMED]:
            for (stored_id,) in self._reading.read("SELECT CAST(id AS BLOB) FROM trials WHERE number = ?", number):
                named.append(stored_id.decode(errors="replace"))
        self._delete("trials", "number", len(doomed), lambda some: list(zip(doomed[some])))
        return pb.Deleted(count=len(doomed), unnamed=len(doomed) - len(named), ids=named)

    def remove_group(self, group: Group, holds: Holds) -> int:
        """Deletes a group's trials in one transaction, and returns about how many bytes they took.

        It deletes none, and returns 0, if the group is held or has changed since it was read.
        """
        members = """number IN (SELECT trial FROM properties WHERE key = ? AND value = ?)
            AND number IN (SELECT trial FROM properties WHERE key = ?)"""
        values = group.key, group.value, group.marker
        counting = f"SELECT count(*), min(state) FROM main.trials WHERE {members}"
        ((size,),) = self._reading.read(f"SELECT total({TRIAL_SIZE}) FROM trials WHERE {members}", *values)
        may_go = False

        def step(_: slice) -> None:
            nonlocal may_go
            with self._wal.transaction():
                is_unchanged = self._writing.query(counting, values) == [(group.count, pb.TRIAL_STATE_ENDED)]
                may_go = is_unchanged and f"{group.key}={group.value}" not in holds.held()
                if may_go:
                    self._writing.query(f"DELETE FROM main.trials WHERE {members}", values)

        self._in_steps(1, step)
        return int(size) if may_go else 0

    def reclaim(self) -> None:
        """Deletes the parts and properties that have no trial, and gives the free pages back to the disk."""
        # Parts are deleted by both id and trial. Another process may delete one first, and its id may then be given
        # out again. A trial's number never is.
        ids = array("q")
        trials = array("q")
        with self._reading.explained():
            for part, trial in self._reading.run(f"SELECT id, trial FROM main.parts {_ORPHANED}"):
                ids.append(part)
                trials.append(trial)
        self._delete("parts", "id, trial", len(ids), lambda some: list(zip(ids[some], trials[some], strict=True)))
        self._delete_properties()
        self._in_steps(self._reading.read("PRAGMA main.freelist_count")[0][0], self._shrink)
        with self._writing.explained():
            self._wal.empty()
        keep_reserve(self._writing.path)

    def _delete_properties(self) -> None:
        """Deletes the properties that have no trial. Millions may be alike, so those share one key and value."""
        pairs: list[tuple[str, str]] = []
        trials = array("q")
        with self._reading.explained():
            found = self._reading.patiently(lambda: self._reading.run(f"SELECT * FROM properties {_ORPHANED}"))
            for key, value, trial in found:
                pairs.append(pairs[-1] if pairs and pairs[-1] == (key, value) else (key, value))
                trials.append(trial)

        def rows(some: slice) -> list[tuple[str, str, int]]:
            return [(*pair, trial) for pair, trial in zip(pairs[some], trials[some], strict=True)]

        self._delete("properties", "key, value, trial", len(trials), rows)

    def _delete(self, table: str, key: str, count: int, rows: Callable[[slice], Sequence[Any]]) -> None:
        """Deletes `count` rows of a table in steps. `rows` gives the values of the columns `key` for a slice."""
        statement = f"DELETE FROM main.{table} WHERE ({key}) IN (SELECT * FROM (VALUES {{rows}}))"

        def step(some: slice) -> None:
            with self._wal.transaction():
                self._writing.with_rows(statement, rows(some))

        self._in_steps(count, step)

    def _shrink(self, pages: slice) -> None:
        """Gives as many free pages back to the disk as the slice is long."""
        with self._wal.transaction():
            pass  # this checkpoints if that is due. The script below cannot be part of a transaction
        statement = f"PRAGMA main.incremental_vacuum({pages.stop - pages.start})"
        # It is run as a script because `execute` would free only one page.
        self._writing.patiently(lambda: self._writing.connection.executescript(statement))

    def _in_steps(self, count: int, step: Callable[[slice], None]) -> None:
        """Calls `step` with slices that cover `count` items, and pauses after each for other writers.

        On a full disk it gives up the reserve, empties the log and takes smaller steps. It raises only if a step of one
        item still does not fit.
        """
        path = self._writing.path
        done = 0
        size = _MOST_AT_ONCE
        has_emptied_log = False
        while done < count:
            began = time.monotonic()
            with self._writing.explained():
                try:
                    step(slice(done, min(done + size, count)))
                except sqlite3.Error as error:
                    if not is_full(error, path) or (not use_reserve(path) and size == 1 and has_emptied_log):
                        raise
                    self._wal.empty()
                    size = max(size // 4, 1)
                    has_emptied_log = True
                else:
                    done += size
                    size = min(2 * size, _MOST_AT_ONCE)
                    has_emptied_log = False
            time.sleep(min((time.monotonic() - began) * _PAUSE_SHARE, 0.1))
