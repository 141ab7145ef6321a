"""Records what living processes keep from being deleted: a version of some weights, or a run's trials."""

from collections.abc import Iterable

from trialyard.store.sqlite.owners import Owners
from trialyard.store.sqlite.transactions import Transactions


class Holds:
    """The rows of the table `holds`. A held thing is named `NAME@VERSION`, or for a group of trials `KEY=VALUE`."""

    def __init__(self, transactions: Transactions, owners: Owners) -> None:
        self._transactions = transactions
        self._database = transactions.database
        self._owners = owners

    def add(self, hold_id: str, things: Iterable[str]) -> None:
        """Holds these things, in the caller's transaction. This process must have registered as an owner before."""
        rows = [(hold_id, self._owners.own_id, thing) for thing in things]
        self._database.with_rows("INSERT INTO holds VALUES {rows}", rows)

    def take(self, hold_id: str, thing: str) -> None:
        """Holds one thing, in a transaction of its own."""
        self._owners.register()
        with self._transactions.adding():
            self.add(hold_id, [thing])

    def release(self, hold_id: str) -> None:
        """Lets go of all that is held under an id."""
        with self._transactions.adding():
            self._database.query("DELETE FROM holds WHERE id = ?", [hold_id])

    def held(self) -> set[str]:
        """Returns the things that living processes hold, in the caller's transaction."""
        rows = self._database.query("SELECT DISTINCT owner, thing FROM holds")
        return {thing for owner, thing in rows if self._owners.is_alive(owner)}
