"""A trial's parameters, as programs write them."""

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
from trialyard.spec.trial_file import read_params
from trialyard.weights import read_reference

GROUP = "group"  # the property that the rollouts of one seed share
_KINDS = "limits are numbers of 0 or more, and ids and properties are text"


Locate = Callable[[ParticipantParams], tuple[str, str]]


@dataclass(frozen=True, kw_only=True)
class TrialParams:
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
    """What a seat earns when it forfeits, crashes or runs out of time. None: what the game has declared."""
    rollout: int | None = None
    """Which of several plays of one seed this is. It changes `turn.sampling_seed`, and nothing else."""

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "TrialParams":
        """Reads a trial file's spec and its `trial_params`."""
        return cls(**read_params(Path(path)))

    def replace(self, **changes: Any) -> Self:
        if not changes.keys() <= vars(self).keys():
            return dataclasses.replace(self, **changes)  # which names the unknown field
        changed = object.__new__(type(self))  # many times quicker, and this runs for each trial
        vars(changed).update(vars(self), **changes)
        return changed

    def series(self, count: int, *, rollouts: int | None = None) -> Iterator[Self]:
        """`count` trials. The first has this seed, and the others' follow from it.

        Without a seed it is random, or follows from the id so that a retry asks for the same trials. With
        `rollouts`, each seed is played that many times, as a group that shares the property "group".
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
            properties = {**self.properties, GROUP: (group := trial_id or next(new_ids(1)))}
            for rollout in range(rollouts):
                yield trial.replace(id=f"{group}-r{rollout}", rollout=rollout, properties=properties)

    def with_config(self, /, **fields: Any) -> Self:
        """Changes fields of the environment's config, and keeps the others."""
        config = merged_config(
            compiled(self.spec).environment_config, self.environment.config, fields, "the environment"
        )
        return self.replace(environment=dataclasses.replace(self.environment, config=config))

    def with_environment(self, what: Implementation) -> Self:
        """Takes a class, or text as `--environment` does."""
        return self.replace(environment=recast(self.environment, what, compiled(self.spec).environment_config))

    def with_actors(self, *whats: Implementation | Pool | None) -> Self:
        """Fills the seats in order, with classes or text as `--actor` takes. None leaves a seat as it is."""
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
        """Takes each team's seats. A seat that is not named has no team."""
        team_of, names = dict[str, str](), [actor.name for actor in self.actors]
        for team, seats in teams.items():
            check_name(team)
            if not (members := [seats] if isinstance(seats, str) else list(seats)):
                raise InputError(f"the team '{team}' has no seats")
            for seat in members:
                if seat not in names:
                    raise InputError(f"the team '{team}' has the unknown seat '{seat}'; {choose_from(seat, names)}")
                if team_of.setdefault(seat, team) != team:
                    raise InputError(f"the seat '{seat}' is in two teams, '{team_of[seat]}' and '{team}'")
        return self.replace(actors=tuple(dataclasses.replace(one, team=team_of.get(one.name)) for one in self.actors))


@dataclass(frozen=True, kw_only=True)
class ForkParams(TrialParams):
    fork: pb.Fork


@dataclass(frozen=True, kw_only=True)
class RetryParams(TrialParams):
    retry_of: str
    """The id of the try that it takes up."""


def _team_of(actor: ActorParams, actor_class: ActorClass) -> str | None:
    if actor.team is not None and not isinstance(actor.team, str):
        raise InputError(f"the team of '{actor.name}' is a name, not {actor.team!r}")
    if actor.team and actor_class.action_space is None:
        raise InputError(f"'{actor.name}' is an observer, and only players have teams")
    return actor.team


def _bound_arguments(implementation: object) -> list[str]:
    """Lists the arguments that a function has been given, of which the record has only the names."""
    source = getattr(implementation, "source", implementation)
    return list(source.keywords) if isinstance(source, functools.partial) else []


def _write(wire: pb.ParticipantParams, params: ParticipantParams, config_space: Space | None, locate: Locate) -> None:
    wire.name, wire.label = params.name, params.label
    if is_local(params):
        wire.endpoint, wire.implementation = locate(params)
    elif params.options and not isinstance(params, ActorParams):
        raise InputError(f"'{params.name}' runs in another process, so it takes a config and no options")
    else:
        wire.endpoint, wire.implementation = params.endpoint, str(params.implementation)
        wire.options = encode_options(params) if params.options else ""
    config = encode_setting(config_space, params.config, f"the config of '{params.name}'")
    if config_space and params.config is not None:
        wire.config = config
    for name in TIMEOUTS:
        if getattr(params, name) is not None:
            setattr(wire, name, getattr(params, name))


def params_to_wire(params: TrialParams, locate: Locate) -> pb.TrialParams:
    write_identity(params, wire := setup_to_wire(params, locate))
    return wire


def setup_key(params: TrialParams) -> object:
    """Equal for trials that differ at most in their id, seed, rollout and properties, while their parts are alive."""
    limits = params.max_steps, params.max_inactivity, params.max_rejections, params.reconnect_timeout
    return (
        id(params.environment),
        id(params.trial_config),
        *map(id, params.actors),
        *map(id, limits),
        id(params.forfeit_reward),
    )


def write_identity(params: TrialParams, wire: pb.TrialParams) -> None:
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
    """`locate` gives the endpoint and implementation name of a participant that runs in this process."""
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
    """Each seat's actor class, with the lengths of lists that follow from the environment's config."""
    spec = compiled(params.spec)
    config = encode_setting(spec.environment_config, params.environment.config, "the config")
    classes = spec.classes_with(spec.lengths(config))
    return {one.name: spec.in_seat(classes[spec.actor_class(one.actor_class).name], one.name) for one in params.actors}


def portable(participant: Any) -> Any:
    """With its messages as plain data, which can be compared and pickled."""
    fields = [name for name in ("config", "default_action") if hasattr(getattr(participant, name, None), "DESCRIPTOR")]
    return dataclasses.replace(participant, **{name: to_json(getattr(participant, name)) for name in fields})


def with_plain_settings(params: TrialParams) -> TrialParams:
    config = to_json(params.trial_config) if hasattr(params.trial_config, "DESCRIPTOR") else params.trial_config
    return params.replace(
        environment=portable(params.environment), actors=tuple(map(portable, params.actors)), trial_config=config
    )
