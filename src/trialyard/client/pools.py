"""Draws each trial's versions from its pools, and tells the pools how they did."""

from collections.abc import Awaitable, Callable, Iterable, Sequence

from trialyard import pb
from trialyard.core.seeds import seed_of_name
from trialyard.spec.params import TrialParams
from trialyard.spec.pool import Pool, draw_version, name_in, note_result

Seats = list[tuple[int, Pool]]
"""The seats of one trial that draw from a pool: each one's number, with its pool."""


def pools_in(params: TrialParams) -> Seats:
    """Returns the seats of a trial whose weights are drawn from a pool."""
    return [(seat, actor.weights) for seat, actor in enumerate(params.actors) if isinstance(actor.weights, Pool)]


class PoolDraws:
    """Draws versions for one session's trials, and remembers the pools until the results come."""

    def __init__(self, list_versions: Callable[[str], Awaitable[list[int]]]) -> None:
        self._list_versions = list_versions
        self.playing: dict[str, Seats] = {}
        """The seats that have drawn, by the id of each trial whose result is still to come."""

    async def draw(self, trials: Sequence[tuple[pb.TrialParams, Seats]]) -> None:
        """Draws a version for each of these seats, and writes it into its trial's parameters."""
        names = {name_in(pool) for _, seats in trials for _, pool in seats}
        versions = {name: await self._list_versions(name) for name in names}
        for wire, seats in trials:
            if not wire.HasField("seed"):  # so that the result's seed gives this draw again
                wire.seed = seed_of_name(wire.id)
            for seat, pool in seats:
                name = name_in(pool)
                actor = wire.actors[seat]
                version = draw_version(pool, versions[name], wire.seed, seat)
                actor.weights = f"{name}@{version}"
                actor.drawn = True
            self.playing[wire.id] = seats

    def note(self, trial: pb.TrialInfo) -> None:
        """Tells the pools of an ended trial how their versions did."""
        for seat, pool in self.playing.pop(trial.id, ()):
            note_result(pool, trial, seat)

    def forget(self, ids: Iterable[str]) -> None:
        """Drops the trials whose results will not come."""
        if not self.playing:
            return
        for trial_id in ids:
            self.playing.pop(trial_id, None)
