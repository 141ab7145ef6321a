"""The datastore's file: trials in the order of their arrival, and their samples."""

import contextlib
import fcntl
import itertools
import json
from collections.abc import AsyncIterator, Collection
from pathlib import Path

import trialyard.cogment.api_pb2 as cog
from trialyard.cogment.services.tables import Tables, open_tables
from trialyard.errors import InputError, NotFoundError
from trialyard.store.location import beside
from trialyard.store.sqlite.database import Database

_TABLES = [
    """CREATE TABLE IF NOT EXISTS trials (
        number INTEGER PRIMARY KEY AUTOINCREMENT,
        id TEXT NOT NULL UNIQUE,
        user_id TEXT NOT NULL,
        params BLOB NOT NULL,      -- a TrialParams
        is_logged INTEGER NOT NULL, -- it comes from a datalog, which cannot go on once it is cut off
        state INTEGER NOT NULL DEFAULT 0,
        count INTEGER NOT NULL DEFAULT 0,
        size INTEGER NOT NULL DEFAULT 0
    )""",
    "CREATE TABLE IF NOT EXISTS samples (trial INTEGER, place INTEGER, sample BLOB NOT NULL, UNIQUE (trial, place))",
]
_LISTED = "IN (SELECT value FROM json_each(?))"  # takes a list of any length as one parameter, in JSON
_TRIALS_AT_ONCE = 1000
_SAMPLES_AT_ONCE = 32


class SampleStore:
    """The datastore's trials and samples. A trial is known by its number, since its id may be used again."""

    def __init__(self, tables: Tables) -> None:
        self._tables = tables

    async def add_trial(self, trial_id: str, user_id: str, params: cog.TrialParams, *, is_logged: bool) -> int:
        """Adds a trial with no samples, and returns its number. `is_logged` says that it comes from a datalog.

        An earlier trial with this id is kept, and renamed to ID~NUMBER.
        """

        def add(database: Database) -> int:
            find = "SELECT number FROM trials WHERE id = ?"
            for (earlier,) in database.query(find, [trial_id]):
                names = (f"{trial_id}~{number}" for number in itertools.count(earlier))
                free = next(name for name in names if not database.query(find, [name]))
                database.query("UPDATE trials SET id = ? WHERE number = ?", [free, earlier])
            row = trial_id, user_id, params.SerializeToString(), is_logged
            database.query("INSERT INTO trials (id, user_id, params, is_logged) VALUES (?, ?, ?, ?)", row)
            return int(database.query("SELECT last_insert_rowid()")[0][0])

        return await self._tables.write(add)

    async def add_sample(self, number: int, sample: cog.StoredTrialSample) -> None:
        """Appends a sample to a trial. Raises NotFoundError if the trial has been deleted."""

        def add(database: Database) -> None:
            data = sample.SerializeToString()
            database.query("INSERT INTO samples SELECT number, count, ? FROM trials WHERE number = ?", [data, number])
            change = "UPDATE trials SET count = count + 1, size = size + ?, state = max(state, ?) WHERE number = ?"
            if not database.run(change, [len(data), sample.state, number]).rowcount:
                raise NotFoundError("the trial was deleted from the datastore")

        await self._tables.write(add)

    async def mark_as_logged(self, number: int) -> None:
        """Marks a trial like one whose datalog has closed, so that no reader waits for more samples."""
        await self._tables.query("UPDATE trials SET is_logged = 1 WHERE number = ?", number)

    async def end(self, number: int) -> None:
        """Marks a trial as ended, for when none of its samples says so."""
        await self._tables.query("UPDATE trials SET state = ? WHERE number = ?", cog.ENDED, number)

    async def trials(self, ids: Collection[str], after: int = 0) -> AsyncIterator[tuple[int, cog.StoredTrialInfo]]:
        """Yields the number and the info of each trial above the number `after`, the oldest first.

        It yields only the trials with these ids, or all trials if no id is given.
        """
        only = ""
        values = []
        if ids:
            only = f"AND id {_LISTED}"
            values.append(json.dumps(list(ids)))
        query = (
            f"SELECT number, id, user_id, params, state, count FROM trials WHERE number > ? {only} ORDER BY 1 LIMIT ?"
        )
        while rows := await self._tables.query(query, after, *values, _TRIALS_AT_ONCE):
            for number, trial_id, user_id, params, state, count in rows:
                info = cog.StoredTrialInfo(trial_id=trial_id, user_id=user_id, last_state=state, samples_count=count)
                info.params.ParseFromString(params)
                yield number, info
            after = rows[-1][0]

    async def progress(self, numbers: Collection[int]) -> dict[int, tuple[int, bool, bool]]:
        """Returns each trial's count of samples, whether it has ended, and whether it comes from a datalog.

        A trial that has been deleted is left out.
        """
        query = f"SELECT number, count, state = {cog.ENDED}, is_logged FROM trials WHERE number {_LISTED}"
        return {row[0]: row[1:] for row in await self._tables.query(query, json.dumps(list(numbers)))}

    async def samples(self, number: int, start: int) -> list[cog.StoredTrialSample]:
        """Returns the next few samples of a trial, from the position `start` on."""
        query = "SELECT sample FROM samples WHERE trial = ? AND place >= ? ORDER BY place LIMIT ?"
        rows = await self._tables.query(query, number, start, _SAMPLES_AT_ONCE)
        return [cog.StoredTrialSample.FromString(data) for (data,) in rows]

    async def delete(self, numbers: Collection[int]) -> None:
        def delete(database: Database) -> None:
            for table, column in (("samples", "trial"), ("trials", "number")):
                database.query(f"DELETE FROM {table} WHERE {column} {_LISTED}", [json.dumps(list(numbers))])

        await self._tables.write(delete)

    async def beyond(self, size: int) -> list[int]:
        """Returns the numbers of the trials that are older than the newest trials which fill `size` bytes."""
        # For each trial, `newer` is the size of all the trials that came after it.
        with_newer = "SELECT number, sum(size) OVER (ORDER BY number DESC) - size AS newer FROM trials"
        rows = await self._tables.query(f"SELECT number FROM ({with_newer}) WHERE newer >= ?", size)
        return [number for (number,) in rows]


@contextlib.asynccontextmanager
async def open_samples(path: Path) -> AsyncIterator[SampleStore]:
    """Opens or creates a datastore's file, and yields its store. A lock keeps a second datastore out."""
    async with open_tables(path, b"TYCD", _TABLES) as tables:
        with beside(path, "lock").open("w") as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise InputError(f"another datastore is using {path}: give each its own --file_storage") from None
            yield SampleStore(tables)
