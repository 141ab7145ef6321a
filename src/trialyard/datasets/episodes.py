"""A trial as episodes: each is all that one actor saw, did and earned, as stacked arrays."""

import functools
from collections.abc import AsyncGenerator, Callable, Generator, Iterator, Mapping, Sequence
from contextlib import aclosing, closing
from dataclasses import dataclass, field
from typing import Any

from trialyard.extras import require

require("numpy", "gymnasium")

import numpy as np

from trialyard import pb
from trialyard.client.blocking import async_client_of, iterate
from trialyard.client.client import Client, session_of
from trialyard.client.history import spec_of
from trialyard.client.results import ActorResult, TrialResult
from trialyard.datasets.cursors import with_cursors
from trialyard.datasets.selection import Selection, invalid_value
from trialyard.datasets.trajectory import Trajectory, read_trajectories
from trialyard.errors import ContractError, DamagedTrialError, NotFoundError
from trialyard.launch.connection import connection_to
from trialyard.spec.arrays import ValueSpace
from trialyard.spec.data import read_dictionary
from trialyard.spec.space import Space, decode_recorded_observation
from trialyard.spec.spec import ActorClass, CompiledSpec
from trialyard.store.location import Location
from trialyard.values import last_flags

_TRIALS_AT_ONCE = 500


@dataclass(eq=False)
class Episode:
    """One actor's part in one trial. An observation or action that has members is a dictionary or tuple of arrays."""

    trial: TrialResult
    actor: ActorResult
    seed: int | None
    """What `reset` was seeded with. None if it went on from the episode before, or is a fork's."""
    observations: Any
    """One for each action, and then the last."""
    actions: Any
    rewards: Any
    """All that the actor earned from each action until its next turn."""
    terminations: Any
    truncations: Any
    _actor_class: ActorClass = field(repr=False)
    _aids: Sequence[bytes] = field(repr=False)
    cursor: str | None = None
    """Where a live reading goes on after this episode."""

    @functools.cached_property
    def infos(self) -> list[dict[str, Any]]:
        """What came with each observation."""
        return [read_dictionary(pb.Aids.FromString(aids).info) for aids in self._aids]


def actor_class_of(episode: Episode) -> ActorClass:
    return episode._actor_class


@dataclass(slots=True)
class _Stored:
    trial: TrialResult
    actors: list[ActorResult]
    params: pb.TrialParams
    spec: CompiledSpec
    records: Sequence[pb.Record]


def episodes(
    *,
    run: str | None = None,
    game: str | None = None,
    actor: str | None = None,
    outcome: str | None = None,
    success: bool | None = None,
    properties: Mapping[str, str] | None = None,
    forfeit_reward: float | None = None,
    live: bool = False,
    cursor: str | None = None,
    store: Location = None,
    orchestrator: str | None = None,
) -> Generator[Episode, None, None]:
    """Yields the episodes of the stored trials, oldest first; or if `live`, of each trial that ends from now on.

    A live episode has a `cursor`. Given one, this goes on after that episode, or with "start" from the first stored.
    """
    selection = Selection(
        run, game, actor, outcome, properties, success, live=live, cursor=cursor, forfeit_reward=forfeit_reward
    )
    with closing(read_episodes(selection, store, orchestrator)) as found:
        yield from with_cursors(found, cursor) if live else found


def read_episodes(selection: Selection, store: Location, orchestrator: str | None) -> Generator[Episode, None, None]:
    with (
        connection_to(orchestrator, store, must_exist=not selection.live) as client,
        closing(iterate(_read_stored(async_client_of(client), selection))) as groups,
    ):
        for group in groups:
            for stored in group:
                stored.records = [*stored.records, *selection.payments(stored.trial)]
                yield from _episodes_in(stored)


async def _read_stored(client: Client, selection: Selection) -> AsyncGenerator[list[_Stored], None]:
    """Many trials at a time, since a request costs more than a short record does. A damaged one is named."""
    session = session_of(client)
    async with aclosing(selection.groups(client, 1 if selection.live else _TRIALS_AT_ONCE)) as groups:
        async for waiting in groups:
            while waiting:
                reply = await session.api.call("ReadRecords", pb.TrialIds(ids=[trial.id for trial, _ in waiting]))
                specs, found = [spec_of(spec.SerializeToString()) for spec in reply.specs], []
                for (trial, actors), whole in zip(waiting, reply.records, strict=False):
                    if whole.HasField("params"):
                        found.append(_Stored(trial, actors, whole.params, specs[whole.spec], [whole.record]))
                        continue
                    try:
                        heading, *parts = [part async for part in session.record(trial.id)]
                    except NotFoundError as error:
                        selection.pass_over(error)
                        continue
                    except DamagedTrialError:
                        session.report_damage(trial.id)
                        continue
                    spec = spec_of(heading.spec.SerializeToString())
                    yield [*found, _Stored(trial, actors, heading.params, spec, [part.record for part in parts])]
                    found = []
                del waiting[: len(reply.records)]
                yield found


def _episodes_in(stored: _Stored) -> Iterator[Episode]:
    trial, params, spec = stored.trial, stored.params, stored.spec
    classes, seed = spec.classes_with(spec.lengths(params.environment.config)), _seed_of(trial, params.reset)
    seats = {index: actor for index, actor in enumerate(trial.actors) if any(actor is one for one in stored.actors)}
    for index, played in read_trajectories(
        stored.records, seats, len(trial.actors), range(trial.fork_tick or 0, trial.ticks)
    ).items():
        if played.actions:
            yield _episode(trial, seats[index], seed, classes[seats[index].actor_class], played)


def _seed_of(trial: TrialResult, reset: pb.Reset) -> int | None:
    if (reset.HasField("seed") and not reset.seed) or trial.fork_tick or trial.fork_seed is not None:
        return None
    return int(trial.info.get("reduced_seed", reset.seed or trial.seed))


def _episode(trial: TrialResult, actor: ActorResult, seed: int | None, kind: ActorClass, played: Trajectory) -> Episode:
    try:
        observations = _stacker(kind.observation_space, is_action=False)(played.observations)
        actions = _stacker(kind.action_space, is_action=True)(played.actions)
    except ContractError as error:
        raise invalid_value(trial, f"for '{actor.name}'", str(error)) from None
    terminations, truncations = np.zeros(len(played.actions), bool), np.zeros(len(played.actions), bool)
    terminations[-1], truncations[-1] = played.flags or last_flags((actor.dropped or trial.end).reason)
    rewards = np.array(played.rewards, np.float64)
    return Episode(trial, actor, seed, observations, actions, rewards, terminations, truncations, kind, played.aids)


@functools.lru_cache(maxsize=64)
def _stacker(space: Space, *, is_action: bool) -> Callable[[Sequence[bytes]], Any]:
    if isinstance(space, ValueSpace):
        return space.decode_stacked
    from trialyard.training.mapping import mapped

    to_array = mapped(space, is_action=is_action).to_array

    @functools.lru_cache(maxsize=8192)  # a board game shows the same few positions again and again
    def read(payload: bytes) -> Any:
        return to_array(space.decode_strictly(payload) if is_action else decode_recorded_observation(space, payload))

    def stack(payloads: Sequence[bytes]) -> Any:
        values = [(read if len(payload) < 256 else read.__wrapped__)(payload) for payload in payloads]
        if type(values[0]) is dict:
            return {key: np.array([value[key] for value in values]) for key in values[0]}
        return np.array(values)

    return stack
