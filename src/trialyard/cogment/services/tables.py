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
    def __init__(self, database: Database, thread: StoreThread) -> None:
        self._database, self._thread = database, thread

    async def query(self, statement: str, *values: object) -> list[Any]:
        return await self._call(lambda: self._database.query(statement, values))

    async def write(self, change: Callable[[Database], Result]) -> Result:
        def in_transaction() -> Result:
            with self._database.transaction():
                return change(self._database)

        return await self._call(in_transaction)

    async def _call(self, call: Callable[[], Result]) -> Result:
        def explained() -> Result:
            with self._database.explained():
                return call()

        return await self._thread.call(explained)


@contextlib.asynccontextmanager
async def open_tables(path: Path, mark: bytes, statements: Sequence[str]) -> AsyncIterator[Tables]:
    """`mark` is four letters that tell this kind of file from any other."""
    async with contextlib.AsyncExitStack() as stack:
        stack.callback((thread := StoreThread("trialyard-cogment")).stop)
        try:
            database = Database(path, "create")
            stack.push_async_callback(thread.call, database.close)
            _prepare(database, int.from_bytes(mark), statements)
        except (OSError, sqlite3.Error, InputError) as error:
            raise InputError(f"cannot use {path}, which was left as it is: {error}") from None
        yield Tables(database, thread)


def _prepare(database: Database, application: int, statements: Sequence[str]) -> None:
    identity = database.identity()
    found, version = identity or (application, 0)
    if found != application:
        raise InputError("it is another kind of database")
    if version > _FORMAT:
        raise InputError(f"it has format {version}, and this Trialyard reads {_FORMAT}")
    database.query("PRAGMA synchronous = NORMAL")
    if identity is None:
        database.query("PRAGMA journal_mode = WAL")
        with database.transaction():
            for statement in (
                *statements,
                f"PRAGMA application_id = {application}",
                f"PRAGMA user_version = {_FORMAT}",
            ):
                database.query(statement)
