"""The SQLite file of Cogment's datastore, used from a thread of its own."""

import contextlib
import sqlite3
from collections.abc import AsyncIterator, Callable, Sequence
from pathlib import Path
from typing import Any, TypeVar

from trialyard.errors import InputError
from trialyard.store.sqlite.database import Database
from trialyard.store.thread import StoreThread

Result = TypeVar("Result")
_FORMAT = 1


class Tables:
    """An open database, whose statements all run on one thread, so that they never block the event loop."""

    def __init__(self, database: Database, thread: StoreThread) -> None:
        self._database = database
        self._thread = thread

    async def query(self, statement: str, *values: object) -> list[Any]:
        """Runs one statement with these parameters, and returns its rows."""
        return await self._call(lambda: self._database.query(statement, values))

    async def write(self, change: Callable[[Database], Result]) -> Result:
        """Calls `change` within a transaction, and returns its result."""

        def in_transaction() -> Result:
            with self._database.transaction():
                return change(self._database)

        return await self._call(in_transaction)

    async def _call(self, call: Callable[[], Result]) -> Result:
        """Runs a function on the database's thread, and raises SQLite's errors as Trialyard's."""

        def explained() -> Result:
            with self._database.explained():
                return call()

        return await self._thread.call(explained)


@contextlib.asynccontextmanager
async def open_tables(path: Path, mark: bytes, statements: Sequence[str]) -> AsyncIterator[Tables]:
    """Opens a database, and yields its tables. In a new file, `statements` create them.

    `mark` is four letters that tell this kind of file from any other.
    """
    async with contextlib.AsyncExitStack() as stack:
        thread = StoreThread("trialyard-cogment")
        stack.callback(thread.stop)
        try:
            database = Database(path, "create")
            stack.push_async_callback(thread.call, database.close)
            _prepare(database, int.from_bytes(mark), statements)
        except (OSError, sqlite3.Error, InputError) as error:
            raise InputError(f"cannot use {path}, which was left as it is: {error}") from None
        yield Tables(database, thread)


def _prepare(database: Database, application_id: int, statements: Sequence[str]) -> None:
    """Refuses a database of another kind or a later format, and sets up a new database."""
    identity = database.identity()
    if identity is not None:
        stored_id, version = identity
        if stored_id != application_id:
            raise InputError("it is another kind of database")
        if version > _FORMAT:
            raise InputError(f"it has format {version}, and this Trialyard reads {_FORMAT}")
    database.query("PRAGMA synchronous = NORMAL")
    if identity is None:
        database.query("PRAGMA journal_mode = WAL")
        with database.transaction():
            for statement in statements:
                database.query(statement)
            database.query(f"PRAGMA application_id = {application_id}")
            database.query(f"PRAGMA user_version = {_FORMAT}")
