"""Runs a bridge's trials, in one of two ways: inline on the caller's thread, or through a client."""

import functools
import os
import threading
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import aclosing
from typing import Any, Protocol

from trialyard import pb
from trialyard.client.blocking import async_client_of, wait_for
from trialyard.client.client import session_of
from trialyard.client.pools import PoolDraws, pools_in
from trialyard.client.results import TrialResult, wire_of
from trialyard.client.session import ClientSession, Lease
from trialyard.core.events import Entry
from trialyard.core.forfeits import is_priced
from trialyard.core.participants import Roster
from trialyard.core.trial import TrialMachine
from trialyard.games.adapters.base import Adapter
from trialyard.runtime import sigterm
from trialyard.runtime.connection import Connection, connection_to
from trialyard.runtime.shared_engine import SharedEngine
from trialyard.spec.params import write_identity
from trialyard.spec.spec import compiled
from trialyard.training.episode import Episode
from trialyard.training.in_place.episodes import InPlaceEpisode
from trialyard.training.setup import Setup
from trialyard.values import read_end


class Runner(Protocol):
    """The interface by which a bridge starts and ends its trials."""

    run: Callable[..., None]
    """A function that calls another, with its arguments, where that may answer seats."""

    @property
    def is_closed(self) -> bool:
        """Whether the runner can no longer be used, as after Ctrl-C or in a forked process."""

    def episode(self, params: pb.TrialParams, adapter: Adapter | None) -> Episode | InPlaceEpisode:
        """Returns a new episode with these parameters of its own, in a copy whose game may be this adapter."""

    def start(self, episodes: Sequence[Any]) -> None:
        """Starts a trial for each episode, and sees to it that the episode is told of the trial's end."""

    def terminate(self, ids: Sequence[str]) -> None:
        """Ends the trials of these ids at once."""

    def make_visible(self, episode: Any) -> None:
        """Returns when the store's other clients can find an episode's trial as it is."""

    def close(self) -> None:
        """Gives back the orchestrator or client, which other bridges may share."""


class InlineRunner:
    """Runs trials on the caller's thread, in an orchestrator that all the bridges on one store share."""

    def __init__(self, setup: Setup, store: str) -> None:
        params = setup.params
        self._setup = setup
        shared = SharedEngine.take(store)
        self._shared = shared
        self.run = shared.run
        self._engine = shared.engine
        self._spec = compiled(params.spec)
        self._leases: dict[int, Lease] = {}
        self._roster: Roster | None = None
        self._pools = pools_in(params)
        self._draws = shared.session.pools
        self._has_weights = any(actor.weights for actor in params.actors)
        try:
            self._template = shared.wait_for(shared.session.host(params, self._leases))
            write_identity(params, self._template)
        except BaseException:
            self.close()
            raise

    @property
    def is_closed(self) -> bool:
        return self._shared.is_closed

    def episode(self, params: pb.TrialParams, adapter: Adapter | None) -> Episode:
        return Episode(params, self._setup.players, self._setup.observers, self.keep)

    def start(self, episodes: Sequence[Episode]) -> None:
        # A trial that can be recovered, or that plays stored weights, cannot start without waiting for the store.
        if self._template.reconnect_timeout or self._has_weights:
            return self._shared.wait_for(self._start_stored(episodes))
        if self._roster is None or not self._engine.is_connected(self._roster):
            self._roster = self._shared.wait_for(self._engine.prepare(self._template, self._spec))
        return self.run(self._start_at_once, episodes, self._roster)

    def terminate(self, ids: Sequence[str]) -> None:
        def terminate() -> None:
            for trial in filter(None, map(self._engine.trials.get, ids)):
                trial.terminate(self._engine.clock.now(), hard=True)

        self.run(terminate)

    def make_visible(self, episode: Episode) -> None:
        if self._engine.recorder.is_behind_on(episode.id):
            self._shared.flush()

    def keep(self, episode: Episode) -> None:
        if not (self.is_closed or sigterm.is_orderly()):  # an orderly process commits everything before it ends
            active = self._engine.recorder.active.get(episode.id)
            if episode.has_ended or (active and active.trial.over):
                self._shared.wait_for(self._until_stored(episode.id))

    async def _until_stored(self, trial_id: str) -> None:
        await self._engine.recorder.flush()
        if trial_id in self._engine.recorder.active:  # its judges are still at work
            await _until_ended(self._shared.session, trial_id)

    def close(self) -> None:
        if not self.is_closed:
            for lease in self._leases.values():
                self.run(lease.release)
        self._shared.give_back()

    async def _start_stored(self, episodes: Sequence[Episode]) -> None:
        """Starts trials as a client's request would, after drawing their opponents from any pools."""
        request = pb.StartTrialsRequest(spec=self._spec.wire, trials=map(self._params_of, episodes))
        by_id = {episode.id: episode for episode in episodes}
        try:
            await self._draws.draw([(wire, self._pools) for wire in request.trials if self._pools])
            await self._engine.start(request, listen=lambda trial: _Listener(by_id[trial.id], self._draws, trial))
        except Exception:
            self._draws.forget(by_id)
            raise

    def _start_at_once(self, episodes: Sequence[Episode], roster: Roster) -> None:
        """Starts trials without waiting for the store, with participants that were found beforehand."""
        for episode in episodes:
            listen = functools.partial(_Listener, episode, self._draws)
            self._engine.start_at_once(self._params_of(episode), roster, self._spec, listen)

    def _params_of(self, episode: Episode) -> pb.TrialParams:
        """Returns an episode's whole parameters: those that the bridge's trials share, with its own."""
        wire = pb.TrialParams()
        wire.CopyFrom(self._template)
        wire.MergeFrom(episode.params)
        return wire


class _Listener:
    """Follows an inline trial, to tell its episode and the pools' draws how it ended."""

    def __init__(self, episode: Episode, draws: PoolDraws, trial: TrialMachine) -> None:
        self._episode = episode
        self._draws = draws
        self._trial: Any = trial

    def on_entry(self, entry: Entry) -> None:
        return None

    def on_end(self, *, is_abort: bool) -> None:
        trial = self._trial
        self._trial = None  # the trial refers to its listener, and a cycle would wait for the garbage collector
        info = trial.describe()
        self._draws.note(info)
        self._episode.note_end(read_end(info.end), trial.tick, forfeit_is_priced=is_priced(trial.params, info))

    def on_stored(self) -> None:
        return None


async def _until_ended(session: ClientSession, trial_id: str) -> None:
    async with aclosing(session.api.stream("AwaitTrials", pb.TrialIds(ids=[trial_id]))) as ends:
        await anext(ends)


Where = tuple[str | None, str | None]
"""An orchestrator's address and a store's path, of which one is given."""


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
                connection = connection_to(*where)
                self._open[where] = connection, session_of(async_client_of(connection.__enter__()))
            self._users[where] += 1
            return self._open[where][1]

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
    """Runs trials through a client, in a remote orchestrator or an embedded one that has threads of its own."""

    def __init__(self, setup: Setup) -> None:
        where = setup.orchestrator, setup.store
        self._setup = setup
        self._params = setup.params
        self._where = where
        self._process = os.getpid()
        self._session = _clients.take(where)
        self.run: Callable[..., None] = lambda call, *arguments: call(*arguments)

    @property
    def is_closed(self) -> bool:
        return self._process != os.getpid()

    def episode(self, params: pb.TrialParams, adapter: Adapter | None) -> Episode:
        return Episode(params, self._setup.players, self._setup.observers, self.keep)

    def start(self, episodes: Sequence[Episode]) -> None:
        by_id = {episode.id: episode for episode in episodes}

        def note(results: list[TrialResult]) -> None:
            for result in results:
                priced = wire_of(result).HasField("own_forfeit_reward")
                by_id.pop(result.id).note_end(result.end, result.ticks, forfeit_is_priced=priced)

        def fail(error: Exception) -> None:
            for episode in by_id.values():
                episode.fail(error)

        async def start() -> None:
            trials = [self._params] * len(episodes)
            ids, leases = await self._session.start(trials, lambda index, wire: wire.MergeFrom(episodes[index].params))
            self._session.collect(ids, note, fail, leases)

        wait_for(start())

    def terminate(self, ids: Sequence[str]) -> None:
        wait_for(self._session.terminate(*ids, hard=True))

    def make_visible(self, episode: Episode) -> None:
        return None

    def keep(self, episode: Episode) -> None:
        orchestrator, _ = self._where
        if orchestrator or self.is_closed:  # an orchestrator in another process outlives this one
            return
        sigterm.settle_stores_on_sigterm()
        if episode.has_ended:
            wait_for(_until_ended(self._session, episode.id))
        else:  # the others may play on, or its end may be on its way. Listing trials commits what has happened
            wait_for(self._session.api.call("ListTrials", pb.ListTrialsRequest(filter={"id_prefix": episode.id})))

    def close(self) -> None:
        if not self.is_closed:
            _clients.give_back(self._where)
