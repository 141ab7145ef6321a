"""A trial as episodes: each is all that one actor saw, did and earned, as stacked arrays."""

import functools
from collections.abc import Callable, Generator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from operator import attrgetter
from typing import Any

from trialyard._util.imports import require

require("numpy", "gymnasium")

import numpy as np

from trialyard import pb
from trialyard.client.blocking import async_client_of, iterate
from trialyard.client.results import ActorResult, TrialResult
from trialyard.datasets.cursors import with_cursors
from trialyard.datasets.reading import Stretch, read_stretches
from trialyard.datasets.selection import Selection, invalid_value
from trialyard.errors import ContractError
from trialyard.record.transitions import Transitions
from trialyard.runtime.connection import connection_to
from trialyard.spec.spaces.arrays import ValueSpace
from trialyard.spec.spaces.data import read_dictionary
from trialyard.spec.spaces.space import Space, decode_recorded_observation
from trialyard.spec.spec import ActorClass
from trialyard.store.location import Location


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
    """All that the seat earned from each action until its next."""
    terminations: Any
    truncations: Any
    _actor_class: ActorClass = field(repr=False)
    _transitions: Transitions = field(repr=False)
    cursor: str | None = None
    """Where a live reading goes on after this episode."""

    @functools.cached_property
    def infos(self) -> list[dict[str, Any]]:
        """What came with each observation."""
        return [read_dictionary(pb.Aids.FromString(aids).info) for aids in self._transitions.aids]

    @functools.cached_property
    def played_by(self) -> Any:
        """Who chose each action: "actor", "default" or "given", as in a decision."""
        return np.array([self._transitions.played_by(tick) for tick in self._transitions.ticks])


def actor_class_of(episode: Episode) -> ActorClass:
    return episode._actor_class


def episodes(
    *,
    run: str | None = None,
    game: str | None = None,
    actor: str | None = None,
    outcome: str | None = None,
    success: bool | None = None,
    properties: Mapping[str, str] | None = None,
    forfeit_reward: float | None = None,
    reviews: bool = False,
    live: bool = False,
    cursor: str | None = None,
    store: Location = None,
    orchestrator: str | None = None,
) -> Generator[Episode, None, None]:
    """Yields the episodes of the stored trials, oldest first; or if `live`, of each trial that ends from now on.

    A live episode has a `cursor`. Given one, this goes on after that episode, or with "start" from the first stored.
    """
    selection = Selection(
        run,
        game,
        actor,
        outcome,
        properties,
        success,
        live=live,
        cursor=cursor,
        forfeit_reward=forfeit_reward,
        reviews=reviews,
    )
    with closing(read_episodes(selection, store, orchestrator)) as found:
        yield from with_cursors(found, cursor) if live else found


def read_episodes(selection: Selection, store: Location, orchestrator: str | None) -> Generator[Episode, None, None]:
    with (
        connection_to(orchestrator, store, must_exist=not selection.live) as client,
        closing(iterate(read_stretches(async_client_of(client), selection, whole=True))) as groups,
    ):
        for stretches in groups:
            for stretch in stretches:
                seed = _seed_of(stretch.trial, stretch.params)
                for own in sorted(stretch.seats, key=attrgetter("seat")):
                    yield _episode(stretch, own, seed)


def _seed_of(trial: TrialResult, params: pb.TrialParams) -> int | None:
    reset = params.reset
    if reset.HasField("seed") and not reset.seed:
        return None
    if trial.parent and (trial.fork_tick or trial.fork_seed is not None or params.fork.actions):
        return None
    return int(trial.info.get("reduced_seed", reset.seed or trial.seed))


def _episode(stretch: Stretch, own: Transitions, seed: int | None) -> Episode:
    trial = stretch.trial
    actor = trial.actors[own.seat]
    kind = stretch.seating.class_of(own.seat)
    try:
        observations = _stacker(kind.observation_space, is_action=False)(own.observations)
        actions = _stacker(kind.action_space, is_action=True)(own.actions)
    except ContractError as error:
        raise invalid_value(trial, f"for '{actor.name}'", str(error)) from None
    terminations = np.zeros(len(own.actions), bool)
    truncations = np.zeros(len(own.actions), bool)
    terminations[-1], truncations[-1] = stretch.last_flags(own)
    return Episode(
        trial=trial,
        actor=actor,
        seed=seed,
        observations=observations,
        actions=actions,
        rewards=np.array(own.rewards, np.float64),
        terminations=terminations,
        truncations=truncations,
        _actor_class=kind,
        _transitions=own,
    )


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
