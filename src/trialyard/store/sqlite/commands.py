"""Passes requests between the processes on one store, through the table `commands`."""

import time
import uuid

from trialyard.errors import UnreachableError
from trialyard.store.base import Commands
from trialyard.store.sqlite.owners import Owners
from trialyard.store.sqlite.transactions import Transactions

_KEPT_SECONDS = 60  # for which an expired request stays, before it is taken for one whose sender has gone


class SqliteCommands(Commands):
    """Keeps each request as a row that is addressed to the trial's owner, which polls for it."""

    def __init__(self, transactions: Transactions, owners: Owners) -> None:
        self._transactions = transactions
        self._database = transactions.database
        self._owners = owners

    def post(self, trial_id: str, request: bytes, seconds: float) -> str | None:
        rows = self._database.read("SELECT owner FROM trials WHERE id = ? AND state != 3", trial_id)
        if not rows:
            return None
        ((owner,),) = rows
        if owner == self._owners.own_id:
            raise UnreachableError(f"trial '{trial_id}' is being resumed: try again")
        if not self._owners.is_alive(owner):
            raise UnreachableError(f"the orchestrator of trial '{trial_id}' is down, and may yet be restarted")
        command_id = uuid.uuid4().hex
        with self._transactions.adding():
            self._database.query("DELETE FROM commands WHERE expires_at < ?", [time.time() - _KEPT_SECONDS])
            row = command_id, owner, time.time() + seconds, request
            self._database.query("INSERT INTO commands (id, owner, expires_at, request) VALUES (?, ?, ?, ?)", row)
        return command_id

    def take(self) -> dict[str, bytes]:
        waiting = "WHERE owner = ? AND expires_at > ? AND NOT is_taken"
        # There is seldom a request, and looking first needs no write lock.
        if not self._database.read(f"SELECT 1 FROM commands {waiting}", self._owners.own_id, time.time()):
            return {}
        with self._transactions.adding():
            values = self._owners.own_id, time.time()
            taken = dict(self._database.query(f"SELECT id, request FROM commands {waiting} ORDER BY rowid", values))
            self._database.query(f"UPDATE commands SET is_taken = 1 {waiting}", values)
        return taken

    def answer(self, command_id: str, reply: str) -> None:
        with self._transactions.adding():
            self._database.query("UPDATE commands SET reply = ? WHERE id = ?", [reply, command_id])

    def reply_to(self, command_id: str) -> str | None:
        rows = self._database.read("SELECT reply FROM commands WHERE id = ? AND reply NOT NULL", command_id)
        if not rows:
            return None
        with self._transactions.adding():
            self._database.query("DELETE FROM commands WHERE id = ?", [command_id])
        return str(rows[0][0])

    def withdraw(self, command_id: str) -> bool:
        with self._transactions.adding():
            return bool(self._database.run("DELETE FROM commands WHERE id = ? AND NOT is_taken", [command_id]).rowcount)
