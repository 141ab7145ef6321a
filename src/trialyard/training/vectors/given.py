"""Works out what a vector that a bridge was given is, whether it can be recorded, and what its trials share."""

import json
from collections.abc import Mapping
from typing import Any, NamedTuple

from gymnasium.vector import AutoresetMode, VectorEnv, VectorWrapper

from trialyard import pb
from trialyard.core.params import ATTACHED, check_participants, check_settings
from trialyard.core.participants import NULL_SINK, AnnouncedImplementation, Roster
from trialyard.core.trial import TrialMachine
from trialyard.errors import InputError, describe
from trialyard.games.adapters.factory import is_environment
from trialyard.games.adapters.gymnasium import SEAT
from trialyard.games.adapters.spaces import spec_for
from trialyard.games.adapters.vector_rewards import Objectives, objectives_in
from trialyard.runtime.names.targets import random_seats
from trialyard.service.declared_game import is_declared_game
from trialyard.spec.notation import LOCAL
from trialyard.spec.params import TrialParams, setup_to_wire, write_identity
from trialyard.spec.participants import EnvironmentParams, name_of
from trialyard.spec.spec import compiled
from trialyard.store.location import Location
from trialyard.training.setup import Others, Setup


class Heading(NamedTuple):
    """The store, spec, parameters and first result that all the trials of one vector share."""

    store: str
    spec: tuple[str, bytes]
    """The id and the bytes of their spec."""
    params: bytes
    info: bytes
    """The serialised result of a trial that is running, and has had no step."""
    properties: list[tuple[str, str]]
    share: float
    """The share of the trials that are recorded whole."""


def vector_in(target: Any, num_envs: int | None) -> Any:
    """Returns the vector that a bridge's target is or, with no `num_envs`, that it makes. Else it returns None."""
    if num_envs is None and callable(target) and not (is_environment(target) or is_declared_game(target)):
        try:
            target = target()
        except Exception as error:
            raise InputError(f"cannot make the environment: {describe(error)}") from error
        if not _is_vector(target) and hasattr(target, "close"):
            target.close()
    if not _is_vector(target):
        return None
    if num_envs not in (None, target.num_envs):
        raise InputError(f"num_envs is {num_envs}, and the vector has {target.num_envs} copies: leave num_envs out")
    return target


def _is_vector(target: Any) -> bool:
    """Returns whether an object is a vector. Some libraries' have the interface, and not the base class."""
    if isinstance(target, VectorEnv):
        return True
    return is_environment(target) and hasattr(target, "num_envs") and hasattr(target, "single_action_space")


def refuse_settings(
    seat: str | None, *, others: Others, orchestrator: str | None, inline: bool, forfeit: float | None
) -> None:
    """Raises InputError for a bridge's argument that cannot apply to a vector."""
    refusals = [
        (seat not in (None, SEAT), f"has only the seat '{SEAT}', and not '{seat}'"),
        (others, "has no other seats, so it takes no `others`"),
        (orchestrator, "is recorded straight into a store, so it takes `store` and no `orchestrator`"),
        (not inline, "runs on the thread that steps it, so it does not take `inline=False`"),
        (forfeit is not None, "has no forfeits, so it takes no `forfeit_reward`"),
    ]
    for is_given, reason in refusals:
        if is_given:
            raise InputError(f"a Gymnasium vector {reason}")


def innermost(vector: Any) -> Any:
    """Returns the vector inside a vector's wrappers."""
    return getattr(vector, "unwrapped", vector)


def check_vector(vector: Any) -> None:
    """Raises InputError for a vector whose batches are not one value and one reward for each copy."""
    inner = innermost(vector)
    name = type(inner).__name__
    for attribute in ("num_envs", "single_observation_space", "single_action_space"):
        if not hasattr(vector, attribute):
            raise InputError(f"the vector {name} has no {attribute}")
    config = getattr(inner, "config", None)  # EnvPool's
    config = config if isinstance(config, Mapping) else {}
    batch_size = config.get("batch_size", getattr(inner, "batch_size", 0))
    if isinstance(batch_size, int) and 0 < batch_size < vector.num_envs:
        raise InputError(
            f"the vector {name} is asynchronous, with a batch_size of {batch_size} for {vector.num_envs} copies. "
            "Only a vector that steps all of its copies at once can be recorded: leave batch_size out"
        )
    if config.get("max_num_players", 1) > 1:
        raise InputError(f"the vector {name} has several players in each copy, and only one can be recorded")


def declared_mode(vector: Any) -> AutoresetMode | None:
    """Returns a vector's autoreset mode, or None if it does not say."""
    inner = innermost(vector)
    metadata = getattr(vector, "metadata", None) or {}
    mode = metadata.get("autoreset_mode")
    # Some vectors, such as ALE's, write their mode into metadata that all of them share, so the latest one's is there.
    if metadata is getattr(inner, "metadata", None) or mode is None:
        mode = getattr(inner, "autoreset_mode", mode)
    try:
        return None if mode is None else AutoresetMode(mode)
    except ValueError:
        raise InputError(f"the vector's autoreset_mode is {mode!r}, which is not an AutoresetMode") from None


def objectives_of(vector: Any) -> Objectives | None:
    """Returns the objectives of one copy, by the outermost `reward_space`, or None if the vector has none."""
    while isinstance(vector, VectorWrapper) and not hasattr(vector, "reward_space"):
        vector = vector.env  # Gymnasium's wrappers pass on no attributes but its own
    holder = vector if hasattr(vector, "reward_space") else innermost(vector)
    return objectives_in({SEAT: getattr(holder, "reward_space", None)}).get(SEAT)


def setup_for(vector: Any, store: Location, label: str, properties: Mapping[str, str] | None, record: float) -> Setup:
    """Returns the checked arguments of a bridge that holds the only seat of a vector's game."""
    objectives = objectives_of(vector)
    reward_spaces = {SEAT: objectives.space} if objectives else {}
    spec = spec_for({SEAT: (vector.single_observation_space, vector.single_action_space)}, None, {}, reward_spaces)
    environment = EnvironmentParams(implementation=_game_of(vector), endpoint=LOCAL)
    return Setup(
        TrialParams(spec=spec, environment=environment, actors=random_seats(spec)),
        None,
        others=(),
        orchestrator=None,
        store=store,
        inline=True,
        label=label,
        properties=properties,
        record=record,
        forfeit_reward=None,
    )


def _game_of(vector: Any) -> str:
    """Returns the name of a vector's game: its id in Gymnasium's registry, or else the name of its class."""
    inner = innermost(vector)
    games = getattr(inner, "envs", None)
    first = games[0] if isinstance(games, list) and games else inner
    for holder in (vector, first):
        if registered_id := getattr(getattr(holder, "spec", None), "id", None):
            return f"gymnasium:{registered_id}"
    return type(innermost(first)).__name__


def heading_of(setup: Setup, vector: Any) -> Heading:
    """Returns what a vector's trials share. They begin as an orchestrator's would."""
    params = setup.params
    spec = compiled(params.spec)
    wire = setup_to_wire(params, lambda participant: (ATTACHED + "vector", name_of(participant.implementation)))
    write_identity(params, wire)
    check_settings(wire)
    check_participants(wire)
    wire.environment.options = json.dumps(
        {"vector": type(innermost(vector)).__name__, "num_envs": int(vector.num_envs)}
    )
    wire.reset.seed = ""  # no seed alone gives one copy's episode
    game = pb.Implementation(name=wire.environment.implementation, spec=spec.wire, unseeded=True, unreplayable=True)
    actor = pb.Implementation(name=wire.actors[0].implementation)
    machine = TrialMachine(wire, Roster(wire), 0, 0.0, on_change=lambda _: None)
    machine.bind(machine.environment, NULL_SINK, 0, AnnouncedImplementation(game, spec.id), now=0.0)
    machine.bind(machine.seats[0], NULL_SINK, 0, AnnouncedImplementation(actor, ""), now=0.0)
    marks = pb.TrialInfo(embedded=True, from_vector=True)
    assert setup.store
    return Heading(
        store=setup.store,
        spec=(spec.id, spec.wire.SerializeToString()),
        params=wire.SerializeToString(),
        info=machine.describe().SerializeToString() + marks.SerializeToString(),
        properties=list(wire.properties.items()),
        share=setup.record,
    )
