"""Reads trials as episodes. Each is all that one actor saw, did and earned, as stacked arrays."""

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
from trialyard.datasets.reward_vectors import reward_vector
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
    """An actor's part in one trial, as stacked NumPy arrays. Trialyard makes it, and `ty.episodes` yields it.

    Each array has a row for each of the seat's decisions. An observation or action that has members is a dictionary or
    tuple of arrays. Messages become the arrays that a training bridge gives.

    Attributes:
        trial: The result of the trial.
        actor: The result of the seat.
        seed: The seed that `reset` was given. None if the game went on from the episode before, or is a fork's.
        observations: The observation before each action, and then the last observation.
        actions: The actions that were played.
        rewards: All that the seat earned from each action until its next, as float64.
        terminations: Gymnasium's `terminated` after each action. Only the last can be true.
        truncations: Gymnasium's `truncated` after each action. Only the last can be true.
        cursor: In a live reading, the place from which to go on after this episode. Otherwise None.
        reward_vectors: What the seat earned on each objective from each action until its next, in the game's dtype.
            None if the game gave no vectors.
    """

    trial: TrialResult
    actor: ActorResult
    seed: int | None
    observations: Any
    actions: Any
    rewards: Any
    terminations: Any
    truncations: Any
    _actor_class: ActorClass = field(repr=False)
    _transitions: Transitions = field(repr=False)
    cursor: str | None = None
    reward_vectors: Any = None

    @functools.cached_property
    def infos(self) -> list[dict[str, Any]]:
        """The seat's own info that came with each observation."""
        return [read_dictionary(pb.Aids.FromString(aids).info) for aids in self._transitions.aids]

    @functools.cached_property
    def played_by(self) -> Any:
        """An array that says who chose each action: "actor", "default" or "given", as in a `ty.Decision`."""
        return np.array([self._transitions.played_by(tick) for tick in self._transitions.ticks])


def actor_class_of(episode: Episode) -> ActorClass:
    """Returns the actor class of an episode's seat, which has its spaces."""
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
    """Reads the episodes of the stored trials, oldest first; or if `live`, of each trial that ends from now on.

    It needs the extra `gymnasium`. A trial must match all the filters that are given. By default none is. Of an
    evaluation, only the games that its report counts are read.

    Args:
        run: The name of the evaluation whose trials to read.
        game: The game's name, as `trialyard trials list` shows it.
        actor: The label, or else the implementation or name, of the seats to read.
        outcome: "win", "draw" or "loss", to read only the seats with that outcome.
        success: True or False, to read only the seats that succeeded or that failed, as an evaluation counts them.
        properties: The properties that a trial must have.
        forfeit_reward: What to add to the last reward of a seat that gave up or failed, in trials that did not say what
            that earns. By default nothing is added.
        reviews: Whether to read the forks of reviews too. The default is False.
        live: Whether to wait for trials to end, in place of reading the stored ones. The default is False.
        cursor: With `live`, an episode's `cursor` after which to go on, or "start" to begin with the first stored
            trial.
        store: The store's path. The default is TRIALYARD_STORE, or else `.trialyard/trials.db`.
        orchestrator: The HOST:PORT of an orchestrator to read from, in place of a store.

    Yields:
        A `ty.Episode` for each chosen seat of each trial, if any action was played for it.

    Raises:
        InputError: If an argument is invalid, a space has no form as arrays, or a record holds a value that is not in
            its space.
        NotFoundError: If a trial is deleted before it is read, unless the reading is live.
    """
    selection = Selection(
        run=run,
        game=game,
        actor=actor,
        outcome=outcome,
        properties=properties,
        success=success,
        live=live,
        cursor=cursor,
        forfeit_reward=forfeit_reward,
        reviews=reviews,
    )
    with closing(read_episodes(selection, store, orchestrator)) as found:
        yield from with_cursors(found, cursor) if live else found


def read_episodes(selection: Selection, store: Location, orchestrator: str | None) -> Generator[Episode, None, None]:
    """Yields the episodes of a selection's trials, through a connection of its own."""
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
    """Returns the seed that the game's `reset` was given, or None if no seed alone gives this episode."""
    reset = params.reset
    if reset.HasField("seed") and not reset.seed:  # a kept game was reset without a seed
        return None
    if trial.parent and (trial.fork_tick or trial.fork_seed is not None or params.fork.actions):
        return None
    # An outside game that takes only small seeds says which seed it was given instead.
    return int(trial.info.get("reduced_seed", reset.seed or trial.seed))


def _episode(stretch: Stretch, own: Transitions, seed: int | None) -> Episode:
    """Decodes all of one seat's transitions into an episode."""
    trial = stretch.trial
    actor = trial.actors[own.seat]
    actor_class = stretch.seating.class_of(own.seat)
    try:
        observations = _stacker(actor_class.observation_space, is_action=False)(own.observations)
        actions = _stacker(actor_class.action_space, is_action=True)(own.actions)
        vectors = _stacked_vectors(own, actor_class.reward_space) if actor_class.reward_space else None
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
        _actor_class=actor_class,
        _transitions=own,
        reward_vectors=vectors,
    )


def _stacked_vectors(own: Transitions, space: Space) -> Any:
    """Returns a row of vector rewards for each transition, with zeros where it has none, or None if none has any."""
    vectors = [reward_vector(own, place, space) for place in range(len(own.ticks))]
    given = next((vector for vector in vectors if vector is not None), None)
    if given is None:
        return None
    return np.array([np.zeros_like(given) if vector is None else vector for vector in vectors])


@functools.lru_cache(maxsize=64)
def _stacker(space: Space, *, is_action: bool) -> Callable[[Sequence[bytes]], Any]:
    """Returns a function that decodes a space's recorded values, and stacks them into arrays."""
    if isinstance(space, ValueSpace):
        return space.decode_stacked
    from trialyard.training.mapping import mapped

    to_array = mapped(space, is_action=is_action).to_array

    @functools.lru_cache(maxsize=8192)  # a board game shows the same few positions again and again
    def read(payload: bytes) -> Any:
        return to_array(space.decode_strictly(payload) if is_action else decode_recorded_observation(space, payload))

    def stack(payloads: Sequence[bytes]) -> Any:
        # Only small values are cached, which bounds the cache's memory.
        values = [read(payload) if len(payload) < 256 else read.__wrapped__(payload) for payload in payloads]
        if type(values[0]) is dict:
            return {key: np.array([value[key] for value in values]) for key in values[0]}
        return np.array(values)

    return stack
