"""What a run and its workers say to each other. They are pickled: both ends belong to one user and one command."""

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
    destination: Destination | None
    """None if it cannot reach it. It then sends the records with the results."""
    samples: Packed
    """Trials whose participants it loads before it is `Ready`."""
    settings: dict[str, str]
    """Environment variables, which another machine does not inherit."""
    open_session: OpenSession


@dataclass
class Play:
    trials: Packed
    earlier_tries: list[PackedTrial]
    """The past of the retries among them, if it cannot reach the run's store."""
    cost_limits: dict[str, Standing]
    """By the id of each trial that has one."""


@dataclass
class Total:
    """What the whole run has cost so far."""

    standing: Standing


@dataclass
class Terminate:
    """All that it is playing."""


@dataclass
class Stop:
    """It terminates its trials, hands their records in, and ends the mailbox."""


@dataclass
class Grant:
    ticket: int
    refusal: Refusal | None


# From a worker


@dataclass
class Ready:
    pass


@dataclass
class Failed:
    error: Error


@dataclass
class Ended:
    freed: int
    """How many more trials it has room for."""
    results: list[bytes]
    records: Sequence[PackedTrial] = ()
    """If it cannot reach the run's store."""


@dataclass
class Acquire:
    ticket: int
    claim: Claim


@dataclass
class Release:
    ticket: int
    bill: Bill | None


@dataclass
class CloseFor:
    server: str
    seconds: float


@dataclass
class Spent:
    """What its running trials' records show, for a run with a cost limit."""

    costs: dict[str, float]
    unpriced: str


class Mailbox(Protocol):
    """Its queues are bounded by the trials and requests that are under way."""

    def send(self, message: object) -> None: ...

    async def receive(self) -> Any:
        """None once the other end has gone."""


class SocketMailbox:
    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._reader, self._writer = reader, writer

    @classmethod
    async def on(cls, end: socket.socket) -> Self:
        return cls(*await asyncio.open_connection(sock=end))

    def send(self, message: object) -> None:
        if not self._writer.is_closing():  # `receive` tells of the loss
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
