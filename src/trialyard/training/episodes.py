"""Starts the episodes of one game for a bridge."""

import atexit
import dataclasses
import os
import threading
from collections import Counter
from collections.abc import Sequence
from typing import Any

from trialyard.client.blocking import BlockingClient, async_client_of, wait_for
from trialyard.client.client import session_of
from trialyard.client.results import TrialResult
from trialyard.core.seeds import SEED_LIMIT
from trialyard.errors import Error, InputError, choose_from
from trialyard.launch.connection import Connection, connection_to
from trialyard.launch.orchestrator import Store
from trialyard.launch.targets import Target, load, players
from trialyard.spec.participants import Implementation
from trialyard.spec.spec import compiled
from trialyard.store.database import store_path
from trialyard.training.episode import BRIDGE_ACTORS, Episode
from trialyard.values import EndReason

Where = tuple[str | None, str | None, bool]
"""An orchestrator or a store, and whether the store's own orchestrator is inline."""


class _Clients:
    """Hundreds of bridges in one process should not each run an orchestrator."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._open: dict[Where, tuple[Connection, BlockingClient]] = {}
        self._users: Counter[Where] = Counter()

    def take(self, where: Where) -> BlockingClient:
        with self._lock:
            if where not in self._open:
                connection = connection_to(where[0], where[1], inline=where[2])
                self._open[where] = connection, connection.__enter__()
            self._users[where] += 1
            return self._open[where][1]

    def give_back(self, where: Where) -> None:
        with self._lock:
            self._users[where] -= 1
            if not self._users[where]:
                self._open.pop(where)[0].__exit__()


_clients = _Clients()
if hasattr(os, "register_at_fork"):  # a forked worker has none of the parent's threads, so it needs clients of its own
    os.register_at_fork(after_in_child=lambda: _Clients.__init__(_clients))


class EpisodeFactory:
    """Factories with the same orchestrator or store share a client."""

    def __init__(
        self,
        target: Target,
        seats: Sequence[str] | None,
        others: Sequence[Implementation],
        orchestrator: str | None,
        store: Store,
        render_mode: str | None,
        inline: bool,
    ) -> None:
        """`seats` are the caller's, by default every player's. `others` fill the remaining ones in order."""
        params = load(target)
        if render_mode not in BRIDGE_ACTORS:
            raise InputError(f"render_mode is 'ansi' or 'rgb_array', not '{render_mode}'")
        self.classes = {actor.name: compiled(params.spec).actor_class(actor.actor_class) for actor in params.actors}
        known = players(params)
        self.names = known if seats is None else list(seats)
        for name in self.names:
            if name not in known:
                raise InputError(f"the game has no player's seat '{name}'; {choose_from(name, known)}")
        fillers = [others] if isinstance(others, str) or callable(others) else list(others)
        if len(fillers) > len(params.actors) - len(self.names):
            raise InputError(
                f"{len(fillers)} other actors were given, for {len(params.actors) - len(self.names)} other seats"
            )
        rest = iter(fillers)
        params = params.with_actors(
            *(BRIDGE_ACTORS[render_mode] if a.name in self.names else next(rest, None) for a in params.actors)
        )
        actors = [
            dataclasses.replace(a, label="bridge", optional=False, default_action=None) if a.name in self.names else a
            for a in params.actors
        ]
        self.params = params.replace(actors=tuple(actors))
        self._where = (
            orchestrator,
            None if orchestrator and not store else str(store_path(store).absolute() if store != ":memory:" else store),
            inline and not orchestrator,
        )
        self._client: BlockingClient | None = None
        self._episodes: dict[str, Episode] = {}

    @classmethod
    def for_one(cls, target: Target, seat: str | None, *rest: Any) -> "EpisodeFactory":
        params = load(target)
        return cls(params, [seat] if seat else players(params)[:1], *rest)

    def open(self) -> BlockingClient:
        if self._client is None:
            self._client = _clients.take(self._where)
            atexit.register(self.close)  # training scripts seldom close their environments
        return self._client

    def start(self, seeds: Sequence[int], replacing: Sequence[Episode | None] = ()) -> list[Episode]:
        """Starts the trials in one call. Call `advance` on each."""
        client = async_client_of(self.open())
        self.abandon([episode for episode in replacing if episode])
        episodes = [Episode(self.names) for _ in seeds]
        self._episodes.update((episode.id, episode) for episode in episodes)
        trials = [
            self.params.replace(id=episode.id, seed=seed % SEED_LIMIT)
            for episode, seed in zip(episodes, seeds, strict=True)
        ]

        def fail(ids: list[str], error: Exception) -> None:
            for trial_id in ids:
                if episode := self._episodes.get(trial_id):
                    episode.fail(error)

        def note(results: list[TrialResult]) -> None:
            # A trial that ends before its first tick sends its seats no Ending, so only its result tells.
            for result in results:
                if not result.end.ok or _unplayed(result):
                    fail([result.id], Error(f"trial '{result.id}' ended as {result.end}"))

        async def start() -> None:
            ids, leases = await session_of(client).start(trials)
            session_of(client).collect(ids, note, lambda error: fail(ids, error), leases)

        wait_for(start())
        return episodes

    def abandon(self, episodes: Sequence[Episode]) -> None:
        for episode in episodes:
            episode.close()
            self._episodes.pop(episode.id, None)
        if self._client and (
            unfinished := [episode.id for episode in episodes if not (episode.over or episode.failed)]
        ):
            self._client.terminate(*unfinished, hard=True)

    def close(self) -> None:
        if self._client is not None:
            atexit.unregister(self.close)
            try:
                self.abandon(list(self._episodes.values()))
            finally:
                self._client = None
                _clients.give_back(self._where)


def _unplayed(result: TrialResult) -> bool:
    return result.end.reason == EndReason.TERMINATED and not result.ticks
