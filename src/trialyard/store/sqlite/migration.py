"""Brings a store to the present format, or shows it in that format if it cannot be written."""

from pathlib import Path

from trialyard.errors import InputError
from trialyard.store.sqlite import side_files
from trialyard.store.sqlite.database import Database
from trialyard.store.sqlite.schema import FORMAT_VERSION, upgrade_tables, version_of, view_as_present
from trialyard.store.sqlite.transactions import Transactions

_LOCK_SECONDS = 1.0


def migrate(transactions: Transactions) -> None:
    """Migrates a store in one transaction, so that a crash or a full disk leaves it as it was."""
    database = transactions.database
    while not database.begin_within(_LOCK_SECONDS):  # a process of the older format may be stopped, and hold it
        _check_unused(database.path, version_of(database))
    with database.connection:
        version = version_of(database)
        if version < FORMAT_VERSION:  # or else another process has migrated it meanwhile
            _check_unused(database.path, version)
            upgrade_tables(database, version)
            if version:
                side_files.take_in_at_migration(database)
            else:
                side_files.meet_as_new_store(database)
    transactions.wal.take_over()


def finish_migrating(transactions: Transactions) -> None:
    """Removes the older format's files, once what they held is safe in the store's own."""
    database = transactions.database
    if not database.query("SELECT migrated_from FROM store")[0][0]:  # any such files are another store's
        return
    taken: list[Path] = []
    if side_files.side_databases(database.path):
        with transactions.wal.transaction():
            taken = side_files.take_in(database)
        transactions.wal.empty()  # this also syncs the new rows to the disk
    side_files.remove(database.path, taken)


def show_as_present(database: Database) -> None:
    """Lets a connection read a store of any format."""
    version = version_of(database)
    if 0 < version < FORMAT_VERSION:
        view_as_present(database, version)
        side_files.take_in_at_migration(database)


def _check_unused(path: Path, version: int) -> None:
    """Raises InputError if a process that needs the store's older format has it open."""
    if 0 < version < FORMAT_VERSION and side_files.is_used_by_older_process(path):
        raise InputError(
            f"the store {path} must be migrated from format {version} to {FORMAT_VERSION}, but a process that needs "
            f"format {version} is using it: stop that first, or name another store"
        )
