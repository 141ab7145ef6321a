"""The messages between a run's dispatcher and its workers, and the mailboxes that carry them.

Messages are pickled, which is safe because both ends belong to one user and one command.
"""

import asyncio
import contextlib
import pickle
import socket
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol, Self

from trialyard.client.session import Destination, OpenSession
from trialyard.cost.budgets import Bill, Refusal, Standing
from trialyard.cost.run_limits import Claim
from trialyard.errors import Error
from trialyard.parallel.packing import Packed
from trialyard.store.base import PackedTrial

_LENGTH_BYTES = 8


# To a worker


@dataclass
class Setup:
    """The first message to a worker, which answers with `Ready` or `Failed`."""

    destination: Destination | None
    """The run's store or orchestrator. None if the worker cannot reach it, and so sends records with its results."""
    samples: Packed
    """Trials whose participants the worker loads before it is `Ready`."""
    settings: dict[str, str]
    """Environment variables to set, since a worker on another machine does not inherit them."""
    open_session: OpenSession
    """The function that opens the worker's session. It is sent because this package cannot import `runtime`."""


@dataclass
class Play:
    """Gives a worker trials to play."""

    trials: Packed
    earlier_tries: list[PackedTrial]
    """The earlier tries of the retries among the trials, if the worker cannot reach the run's store."""
    cost_limits: dict[str, Standing]
    """The cost limit of each trial that has one, by the trial's id."""


@dataclass
class Total:
    """Tells a worker what the whole run has cost so far."""

    standing: Standing


@dataclass
class Terminate:
    """Tells a worker to terminate all the trials that it is playing."""


@dataclass
class Stop:
    """Tells a worker to terminate its trials, hand their records in, and close its mailbox."""


@dataclass
class Grant:
    """Answers an `Acquire`: the request may be sent, unless there is a refusal."""

    ticket: int
    refusal: Refusal | None


# From a worker


@dataclass
class Ready:
    """Says that the worker has loaded its participants, and can be dealt trials."""


@dataclass
class Failed:
    """Reports an error that ends the run."""

    error: Error


@dataclass
class Ended:
    """Reports trials that have ended.

    A worker that cannot reach the run's store reports each trial twice: at once in `freed`, and later with its result
    and its record.
    """

    freed: int
    """The number of further trials that the worker now has room for."""
    results: list[bytes]
    """A serialised `TrialInfo` for each trial."""
    records: Sequence[PackedTrial] = ()
    """The records of those trials, if the worker cannot reach the run's store."""


@dataclass
class Acquire:
    """Asks whether one request may be sent to a model. The `Grant` and the `Release` repeat its ticket number."""

    ticket: int
    claim: Claim


@dataclass
class Release:
    """Gives up the place that an `Acquire` asked for, with the request's bill if it has one."""

    ticket: int
    bill: Bill | None


@dataclass
class CloseFor:
    """Asks that no worker sends a request to this server for some seconds, as after a `Retry-After`."""

    server: str
    seconds: float


@dataclass
class Spent:
    """Reports the costs that the records of the worker's running trials show, in a run with a cost limit."""

    costs: dict[str, float]
    """The cost so far of each trial whose cost has risen, by the trial's id."""
    unpriced: str
    """The name of a model that has used tokens and given no cost, or empty."""


# Mailboxes


class Mailbox(Protocol):
    """An end of the connection between a dispatcher and a worker.

    Its queues have no limit of their own: they are bounded by the trials and requests that are under way.
    """

    def send(self, message: object) -> None:
        """Queues a message for the other end, without waiting."""

    async def receive(self) -> Any:
        """Returns the next message, or None once the other end has gone."""


class SocketMailbox:
    """A mailbox on a socket, where each message is its length followed by its pickle."""

    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._reader = reader
        self._writer = writer

    @classmethod
    async def on(cls, end: socket.socket) -> Self:
        """Returns a mailbox on one end of a pair of sockets."""
        reader, writer = await asyncio.open_connection(sock=end)
        return cls(reader, writer)

    def send(self, message: object) -> None:
        if not self._writer.is_closing():  # otherwise `receive` reports that the other end has gone
            data = pickle.dumps(message)
            self._writer.write(len(data).to_bytes(_LENGTH_BYTES) + data)

    async def receive(self) -> Any:
        try:
            length = int.from_bytes(await self._reader.readexactly(_LENGTH_BYTES))
            return pickle.loads(await self._reader.readexactly(length))
        except (asyncio.IncompleteReadError, ConnectionError):
            return None

    async def close(self) -> None:
        self._writer.close()
        with contextlib.suppress(ConnectionError):
            await self._writer.wait_closed()
