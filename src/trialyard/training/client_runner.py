"""Runs a bridge's trials through a client, which can play any of them."""

import os
import threading
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

from trialyard import pb
from trialyard.client.blocking import async_client_of, wait_for
from trialyard.client.client import session_of
from trialyard.client.results import TrialResult, wire_of
from trialyard.client.session import ClientSession
from trialyard.errors import ContractError, UnreachableError
from trialyard.games.adapters.base import Adapter
from trialyard.runtime import sigterm
from trialyard.runtime.connection import Connection, connection_to
from trialyard.runtime.embedded import is_inline_code_of
from trialyard.runtime.recording import INTERRUPTED
from trialyard.training.episode import Episode
from trialyard.training.setup import Setup

Where = tuple[str | None, str | None, bool]
"""An orchestrator's address and a store's path, of which one is given, and whether an embedded one is inline."""


class _Clients:
    """The open clients of this process's bridges. Bridges with the same orchestrator or store share one."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._open: dict[Where, tuple[Connection, ClientSession]] = {}
        self._users: Counter[Where] = Counter()

    def take(self, where: Where) -> ClientSession:
        """Returns the session for a place, which is opened for its first user."""
        with self._lock:
            if where not in self._open:
                orchestrator, store, inline = where
                connection = connection_to(orchestrator, store, inline=inline)
                self._open[where] = connection, session_of(async_client_of(connection.__enter__()))
            self._users[where] += 1
            return self._open[where][1]

    def is_shared(self, where: Where) -> bool:
        return self._users[where] > 1

    def give_back(self, where: Where) -> None:
        """Closes the client for a place once its last user has given it back."""
        with self._lock:
            self._users[where] -= 1
            if not self._users[where]:
                connection, _ = self._open.pop(where)
                connection.__exit__()


_clients = _Clients()
if hasattr(os, "register_at_fork"):  # a forked child has none of the parent's threads, so it needs clients of its own
    os.register_at_fork(after_in_child=lambda: _Clients.__init__(_clients))


class ClientRunner:
    """Runs trials in a remote orchestrator, or in an embedded one that has threads of its own."""

    def __init__(self, setup: Setup) -> None:
        where = setup.orchestrator, setup.store, setup.inline and not setup.orchestrator
        self._setup = setup
        self._where = where
        self._process = os.getpid()
        self._session = _clients.take(where)
        self._results: dict[str, threading.Event] = {}  # by id, of the trials whose results have yet to come
        self.max_steps = setup.params.max_steps
        self.run: Callable[..., None] = self._run
        if not setup.orchestrator:
            sigterm.settle_stores_on_sigterm()

    @property
    def is_closed(self) -> bool:
        return self._process != os.getpid()

    def episode(self, params: pb.TrialParams, adapter: Adapter | None) -> Episode:
        return Episode(params, self._setup.players, self._setup.observers, self)

    def start(self, episodes: Sequence[Episode]) -> None:
        self._check_caller()
        by_id = {episode.id: episode for episode in episodes}

        def note(results: list[TrialResult]) -> None:
            for result in results:
                priced = wire_of(result).HasField("own_forfeit_reward")
                by_id.pop(result.id).note_end(result.end, result.ticks, forfeit_is_priced=priced)
                self._results.pop(result.id).set()

        def fail(error: Exception) -> None:
            for episode in by_id.values():
                episode.fail(error)
                self._results.pop(episode.id).set()

        async def start() -> None:
            trials = [self._setup.params] * len(episodes)
            ids, leases = await self._session.start(trials, lambda index, wire: wire.MergeFrom(episodes[index].params))
            self._results.update((trial_id, threading.Event()) for trial_id in ids)
            self._session.collect(ids, note, fail, leases)

        wait_for(start())

    def terminate(self, ids: Sequence[str]) -> None:
        self._check_caller()
        wait_for(self._session.terminate(*ids, hard=True))

    def make_visible(self, episode: Episode) -> None:
        return None

    def keep(self, episode: Episode) -> None:
        """Waits for an ended trial's result, by which time it is stored and its pools know how their versions did."""
        result = self._results.get(episode.id)
        if self._setup.orchestrator or self.is_closed or result is None:  # another process outlives this one
            return
        sigterm.settle_stores_on_sigterm()
        if episode.has_ended and len(self._results) <= 1 and not _clients.is_shared(self._where):
            result.wait()  # the end of an orchestrator's only trial is committed at once
            return
        # Listing trials commits what has happened, without the wait for other trials' ends.
        listed = wait_for(self._session.api.call("ListTrials", pb.ListTrialsRequest(filter={"id_prefix": episode.id})))
        if any(trial.state == pb.TRIAL_STATE_ENDED for trial in listed.trials):  # or else the others play on
            result.wait()

    def tick_of(self, episode: Episode) -> int:
        if episode.id not in self._results:
            return 0
        info: pb.TrialInfo = wait_for(self._session.api.call("GetTrial", pb.TrialId(id=episode.id)))
        return info.ticks

    def close(self) -> None:
        if not self.is_closed:
            _clients.give_back(self._where)

    def _run(self, call: Callable[..., object], *arguments: Any) -> None:
        self._check_caller()
        call(*arguments)

    def _check_caller(self) -> None:
        """Raises for a caller that would wait for ever."""
        if self.is_closed:
            raise UnreachableError(INTERRUPTED)
        if is_inline_code_of(self._session.api):
            raise ContractError(
                "a game or an actor that runs inline cannot use this bridge, which needs the same thread: "
                "give the bridge inline=False, or another store"
            )
