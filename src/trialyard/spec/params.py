"""A trial's parameters as programs write them, and their conversion to protobuf."""

import dataclasses
import functools
import json
import os
import secrets
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

from trialyard import pb
from trialyard._util.identifiers import new_ids
from trialyard.core.params import check_name, check_seed
from trialyard.core.seeds import SEED_LIMIT, seed_of_name, trial_seed
from trialyard.errors import InputError, choose_from
from trialyard.spec.notation import is_recorded_whole, without_secrets
from trialyard.spec.participants import (
    ActorParams,
    EnvironmentParams,
    Implementation,
    ParticipantParams,
    encode_options,
    encode_setting,
    is_local,
    merged_config,
    recast,
)
from trialyard.spec.pool import Pool
from trialyard.spec.protos.to_json import to_json
from trialyard.spec.registries import registering_module
from trialyard.spec.spaces.space import Space
from trialyard.spec.spec import ActorClass, Spec, compiled
from trialyard.spec.spec_file import TIMEOUTS
from trialyard.spec.tasks import task_as_json
from trialyard.spec.trial_file import read_params
from trialyard.weights import read_reference

GROUP = "group"  # the property that the rollouts of one seed share
_KINDS = "limits are numbers of 0 or more, and ids and properties are text"

Locate = Callable[[ParticipantParams], tuple[str, str]]
"""A function that gives the endpoint and the implementation's name of a participant that runs in this process."""


@dataclass(frozen=True, kw_only=True)
class TrialParams:
    """Everything that starts a trial: the game, who plays it, and the limits.

    Get one from `ty.game` or `TrialParams.load`, or construct it with keywords. It never changes: `replace` and the
    `with_` methods return new parameters.

    Attributes:
        spec: The game's actor classes and messages.
        environment: The environment's implementation and config.
        actors: The seats, in order. A trial needs at least one.
        trial_config: A message of the spec's trial config type, or a mapping of its fields. Default: none.
        id: The trial's id, of at most 200 printable characters. Default: a random UUID.
        seed: The seed of the trial's randomness, from 0 to 2^53 - 1. Default: random.
        max_steps: The number of steps after which the trial is truncated. Default: 0, which is no limit.
        max_inactivity: The seconds of silence, while no deadline is pending, after which the trial ends. Default: 0,
            which is no limit.
        max_rejections: The number of invalid moves in a row at which a seat forfeits, or 0 for no limit. Default: the
            game's own number, or else 3.
        reconnect_timeout: The seconds for which the trial waits for a participant or an orchestrator that was lost.
            Default: 0, with which it does not survive a loss.
        properties: Text keys and values, to filter trials by. Default: none.
        forfeit_reward: What a seat earns when it forfeits, crashes or runs out of time. Default: what the game has
            declared.
        rollout: Which of several plays of one seed this is. It changes `turn.sampling_seed`, and nothing else. Default:
            none.
    """

    spec: Spec
    environment: EnvironmentParams = field(default_factory=EnvironmentParams)
    actors: tuple[ActorParams, ...] = ()
    trial_config: Any = None
    id: str | None = None
    seed: int | None = None
    max_steps: int = 0
    max_inactivity: float = 0
    max_rejections: int | None = None
    reconnect_timeout: float = 0
    properties: Mapping[str, str] = field(default_factory=dict)
    forfeit_reward: float | None = None
    rollout: int | None = None

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "TrialParams":
        """Reads a trial file's spec and its `trial_params`.

        Args:
            path: The trial file, which must list its `actors`.

        Returns:
            The parameters that the file gives.

        Raises:
            InputError: The file or one of its .proto files cannot be read, or has a mistake.
        """
        return cls(**read_params(Path(path)))

    def replace(self, **changes: Any) -> Self:
        """Returns a copy with some fields changed.

        Args:
            **changes: The new value of each field, as in `replace(seed=1, max_steps=100)`.

        Raises:
            TypeError: There is no such field.
        """
        if not changes.keys() <= vars(self).keys():
            return dataclasses.replace(self, **changes)  # raises an error that names the unknown field
        # This runs for each trial, and is many times quicker than `dataclasses.replace`.
        changed = object.__new__(type(self))
        vars(changed).update(vars(self), **changes)
        return changed

    def series(self, count: int, *, rollouts: int | None = None) -> Iterator[Self]:
        """Yields the parameters of several trials, which differ in their seeds.

        The first has this seed, and the others' seeds follow from it. Without a seed the first is random, or follows
        from the id if there is one, so that a retry asks for the same trials. If there is an id and `count` is above 1,
        the trials' ids are `ID-0`, `ID-1` and so on.

        Args:
            count: The number of seeds.
            rollouts: How many times each seed is played, as a group of trials that share the property "group". Their
                ids end in `-r0`, `-r1` and so on. Default: once, with no group.

        Raises:
            InputError: The seed is out of range, or `rollouts` is not a whole number of 1 or more.
        """
        seed = self.seed
        if seed is None:
            seed = seed_of_name(self.id) if self.id else secrets.randbelow(SEED_LIMIT)
        check_seed(seed)
        if rollouts is not None and not (isinstance(rollouts, int) and rollouts >= 1):
            raise InputError(f"rollouts is a whole number of 1 or more, not {rollouts!r}")
        for index in range(count):
            trial_id = f"{self.id}-{index}" if self.id and count > 1 else self.id
            trial = self.replace(seed=trial_seed(seed, index), id=trial_id)
            if rollouts is None:
                yield trial
                continue
            group = trial_id or next(new_ids(1))
            properties = {**self.properties, GROUP: group}
            for rollout in range(rollouts):
                yield trial.replace(id=f"{group}-r{rollout}", rollout=rollout, properties=properties)

    def with_config(self, /, **fields: Any) -> Self:
        """Returns a copy with some fields of the environment's config changed, and the others kept.

        Args:
            **fields: The new value of each field, as plain data.

        Raises:
            InputError: The config has no such field, or a value has the wrong type or is outside its bounds.
        """
        task_field = compiled(self.spec).wire.task_field
        if task_field in fields:
            fields[task_field] = task_as_json(fields[task_field])
        config = merged_config(
            compiled(self.spec).environment_config, self.environment.config, fields, "the environment"
        )
        return self.replace(environment=dataclasses.replace(self.environment, config=config))

    def with_environment(self, what: Implementation) -> Self:
        """Returns a copy with another implementation of the environment.

        Args:
            what: A class to run in this process, or text as `--environment` takes it.

        Raises:
            InputError: The text cannot be read, or has an option that does not apply.
        """
        return self.replace(environment=recast(self.environment, what, compiled(self.spec).environment_config))

    def with_actors(self, *whats: Implementation | Pool | None) -> Self:
        """Returns a copy with other actors in the seats.

        Args:
            *whats: An actor for each seat, in order: a class, text as `--actor` takes it, or a `ty.Pool`. None leaves a
                seat as it is, and so does giving fewer actors than there are seats.

        Raises:
            InputError: There are more actors than seats, or a text cannot be read or has an option that does not apply.
        """
        if len(whats) > len(self.actors):
            names = ", ".join(actor.name for actor in self.actors) or "none"
            raise InputError(f"{len(whats)} actors were given, but the seats are: {names}")
        actors = list(self.actors)
        for index, what in enumerate(whats):
            if what is not None:
                config_space = compiled(self.spec).actor_class(actors[index].actor_class).config_space
                actors[index] = recast(actors[index], what, config_space)
        return self.replace(actors=tuple(actors))

    def with_teams(self, teams: Mapping[str, Iterable[str]]) -> Self:
        """Returns a copy with these teams, in place of any that it had.

        Args:
            teams: The names of each team's seats, as in `{"north": ["n1", "n2"]}`. A seat that is not named has no
                team.

        Raises:
            InputError: A team has an invalid name or no seats, or a seat is unknown or in two teams.
        """
        team_of: dict[str, str] = {}
        names = [actor.name for actor in self.actors]
        for team, seats in teams.items():
            check_name(team)
            members = [seats] if isinstance(seats, str) else list(seats)
            if not members:
                raise InputError(f"the team '{team}' has no seats")
            for seat in members:
                if seat not in names:
                    raise InputError(f"the team '{team}' has the unknown seat '{seat}'; {choose_from(seat, names)}")
                if team_of.setdefault(seat, team) != team:
                    raise InputError(f"the seat '{seat}' is in two teams, '{team_of[seat]}' and '{team}'")
        actors = tuple(dataclasses.replace(actor, team=team_of.get(actor.name)) for actor in self.actors)
        return self.replace(actors=actors)


@dataclass(frozen=True, kw_only=True)
class ForkParams(TrialParams):
    """The parameters of a trial that branches from a recorded one. `fork` says from which, and where."""

    fork: pb.Fork


@dataclass(frozen=True, kw_only=True)
class RetryParams(TrialParams):
    """The parameters of a trial that takes up an earlier try of the same game."""

    retry_of: str
    """The id of the earlier try."""


def _team_of(actor: ActorParams, actor_class: ActorClass) -> str | None:
    """Returns an actor's team, after checking that it is a name and that the actor is a player."""
    if actor.team is not None and not isinstance(actor.team, str):
        raise InputError(f"the team of '{actor.name}' is a name, not {actor.team!r}")
    if actor.team and actor_class.action_space is None:
        raise InputError(f"'{actor.name}' is an observer, and only players have teams")
    return actor.team


def _bound_arguments(implementation: object) -> list[str]:
    """Returns the keywords that `functools.partial` has bound. The record has only their names."""
    if getattr(implementation, "is_named_by_recipe", False):  # each episode's record says what its game was made with
        return []
    source = getattr(implementation, "source", implementation)
    return list(source.keywords) if isinstance(source, functools.partial) else []


def _write(wire: pb.ParticipantParams, params: ParticipantParams, config_space: Space | None, locate: Locate) -> None:
    """Writes the fields that an environment and an actor both have into `wire`."""
    wire.name = params.name
    wire.label = params.label
    if is_local(params):
        wire.endpoint, wire.implementation = locate(params)
    elif params.options and not isinstance(params, ActorParams):
        raise InputError(f"'{params.name}' runs in another process, so it takes a config and no options")
    else:
        wire.endpoint = params.endpoint
        wire.implementation = str(params.implementation)
        wire.options = encode_options(params) if params.options else ""
    config = encode_setting(config_space, params.config, f"the config of '{params.name}'")
    if config_space and params.config is not None:
        wire.config = config
    for name in TIMEOUTS:
        if getattr(params, name) is not None:
            setattr(wire, name, getattr(params, name))


def params_to_wire(params: TrialParams, locate: Locate) -> pb.TrialParams:
    """Returns all of a trial's parameters as protobuf: its setup and its identity."""
    wire = setup_to_wire(params, locate)
    write_identity(params, wire)
    return wire


def setup_key(params: TrialParams) -> object:
    """Returns a key under which trials can share one result of `setup_to_wire`.

    Trials with equal keys differ at most in their id, seed, rollout and properties. The key is made of the `id` of each
    part, so it holds only while those parts are alive.
    """
    limits = params.max_steps, params.max_inactivity, params.max_rejections, params.reconnect_timeout
    return (
        id(params.environment),
        id(params.trial_config),
        *map(id, params.actors),
        *map(id, limits),
        id(params.forfeit_reward),
    )


def write_identity(params: TrialParams, wire: pb.TrialParams) -> None:
    """Writes into `wire` what sets a trial apart from others of the same setup.

    That is its id, seed, rollout and properties, and the trial that it forks or retries.
    """
    try:
        if params.seed is not None:
            check_seed(params.seed)
            wire.seed = params.seed
        if params.id:
            wire.id = params.id
        if params.rollout is not None:
            wire.rollout = params.rollout
        if params.properties:
            wire.properties.update(params.properties)
        if isinstance(params, ForkParams):
            wire.fork.CopyFrom(params.fork)
        if isinstance(params, RetryParams):
            wire.retry_of = params.retry_of
    except InputError:
        raise
    except (TypeError, ValueError) as error:
        raise InputError(f"{_KINDS}: {error}") from None


def setup_to_wire(params: TrialParams, locate: Locate) -> pb.TrialParams:
    """Returns as protobuf the parameters that many trials can share: participants, configs and limits.

    `write_identity` adds the rest.
    """
    trial_config = encode_setting(compiled(params.spec).trial_config, params.trial_config, "the trial's config")
    try:
        wire = pb.TrialParams(
            trial_config=trial_config,
            max_steps=params.max_steps,
            max_inactivity=params.max_inactivity,
            max_rejections=params.max_rejections,
            reconnect_timeout=params.reconnect_timeout,
            forfeit_reward=params.forfeit_reward,
        )
    except (TypeError, ValueError) as error:
        raise InputError(f"{_KINDS}: {error}") from None
    _write(wire.environment, params.environment, compiled(params.spec).environment_config, locate)
    if options := params.environment.options:
        recorded = without_secrets(options)
        wire.environment.options = json.dumps(recorded, default=lambda value: type(value).__name__)
        wire.environment.unrecorded_options.extend(
            name for name in options if not is_recorded_whole(name, options[name])
        )
    wire.environment.unrecorded_options.extend(_bound_arguments(params.environment.implementation))
    if module := registering_module(wire.environment.implementation):
        wire.environment.registered_by = module
    for actor in params.actors:
        actor_class = compiled(params.spec).actor_class(actor.actor_class)
        seat = wire.actors.add(
            actor_class=actor.actor_class, optional=actor.optional, team=_team_of(actor, actor_class)
        )
        _write(seat, actor, actor_class.config_space, locate)
        if not (actor.weights is None or isinstance(actor.weights, Pool)):
            read_reference(actor.weights)
            seat.weights = actor.weights
        if actor.default_action is not None:
            what = f"the default action of '{actor.name}'"
            space = compiled(params.spec).in_seat(actor_class, actor.name).action_space
            seat.default_action = encode_setting(space, actor.default_action, what)
    return wire


def classes_of(params: TrialParams) -> dict[str, ActorClass]:
    """Returns each seat's actor class, by the seat's name.

    The spaces have that seat's names for actions, and the lengths of lists that follow from the environment's config.
    """
    spec = compiled(params.spec)
    config = encode_setting(spec.environment_config, params.environment.config, "the config")
    classes = spec.classes_with(spec.lengths(config))
    by_seat = {}
    for actor in params.actors:
        class_name = spec.actor_class(actor.actor_class).name  # refuses an unknown class by name
        by_seat[actor.name] = spec.in_seat(classes[class_name], actor.name)
    return by_seat


def portable(participant: Any) -> Any:
    """Returns a participant's parameters with their messages as plain data, which can be compared and pickled."""
    fields = [name for name in ("config", "default_action") if hasattr(getattr(participant, name, None), "DESCRIPTOR")]
    return dataclasses.replace(participant, **{name: to_json(getattr(participant, name)) for name in fields})


def with_plain_settings(params: TrialParams) -> TrialParams:
    """Returns a trial's parameters with all configs and default actions as plain data, for pickling."""
    config = to_json(params.trial_config) if hasattr(params.trial_config, "DESCRIPTOR") else params.trial_config
    return params.replace(
        environment=portable(params.environment), actors=tuple(map(portable, params.actors)), trial_config=config
    )
