"""Draws each trial's versions from its pools, and tells the pools how they did."""

from collections.abc import Awaitable, Callable, Iterable, Sequence

from trialyard import pb
from trialyard.core.seeds import seed_of_name
from trialyard.spec.params import TrialParams
from trialyard.spec.pool import Pool, draw_version, name_in, note_result

Seats = list[tuple[int, Pool]]


def pools_in(params: TrialParams) -> Seats:
    return [(seat, actor.weights) for seat, actor in enumerate(params.actors) if isinstance(actor.weights, Pool)]


class PoolDraws:
    def __init__(self, list_versions: Callable[[str], Awaitable[list[int]]]) -> None:
        self._list_versions = list_versions
        self.playing: dict[str, Seats] = {}
        """By the ids of the trials whose results are still to come."""

    async def draw(self, trials: Sequence[tuple[pb.TrialParams, Seats]]) -> None:
        names = {name_in(pool) for _, seats in trials for _, pool in seats}
        versions = {name: await self._list_versions(name) for name in names}
        for wire, seats in trials:
            if not wire.HasField("seed"):  # so that the result's seed gives this draw again
                wire.seed = seed_of_name(wire.id)
            for seat, pool in seats:
                name, actor = name_in(pool), wire.actors[seat]
                actor.weights, actor.drawn = f"{name}@{draw_version(pool, versions[name], wire.seed, seat)}", True
            self.playing[wire.id] = seats

    def note(self, trial: pb.TrialInfo) -> None:
        for seat, pool in self.playing.pop(trial.id, ()):
            note_result(pool, trial, seat)

    def forget(self, ids: Iterable[str]) -> None:
        for trial_id in ids if self.playing else ():
            self.playing.pop(trial_id, None)
