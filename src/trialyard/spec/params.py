"""A trial's parameters, as programs write them."""

import dataclasses
import json
import math
import os
import secrets
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self, TypeVar

from trialyard import pb
from trialyard.core.params import check_seed
from trialyard.core.seeds import SEED_LIMIT, seed_of_name, trial_seed
from trialyard.errors import ContractError, InputError, choose_from
from trialyard.spec import messages
from trialyard.spec.document import mistake, plain
from trialyard.spec.notation import LOCAL, parse_who, without_secrets
from trialyard.spec.space import MessageSpace, Space
from trialyard.spec.spec import Spec

Implementation = str | Callable[..., Any]
TIMEOUTS = ("response_timeout", "initial_connection_timeout")
_KINDS = "limits are numbers of 0 or more, and ids and properties are text"


@dataclass(frozen=True, kw_only=True)
class ParticipantParams:
    name: str
    implementation: Implementation = ""
    """A name, or a class to run in this process."""
    endpoint: str = ""
    label: str = ""
    config: Any = None
    """A message of the spec's config type, or a mapping of its fields."""
    options: Mapping[str, Any] = field(default_factory=dict)
    """Arguments for the class of one that runs in this process. An actor's are not recorded."""
    response_timeout: float | None = None
    initial_connection_timeout: float | None = None

    @classmethod
    def _local(cls, name: str, what: Implementation) -> "ParticipantParams":
        params = _recast(ParticipantParams(name=name), what, None)
        if not params._is_local:
            raise InputError(f"'{what}' does not run in this process: give a class, a bundled name or module:Class")
        return params

    @property
    def _is_local(self) -> bool:
        implementation = self.implementation
        return callable(implementation) or self.endpoint == LOCAL or (not self.endpoint and ":" in implementation)


@dataclass(frozen=True, kw_only=True)
class EnvironmentParams(ParticipantParams):
    name: str = "env"


@dataclass(frozen=True, kw_only=True)
class ActorParams(ParticipantParams):
    actor_class: str
    optional: bool = False
    default_action: Any = None


Participant = TypeVar("Participant", bound=ParticipantParams)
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

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "TrialParams":
        """Reads a trial file's spec and its `trial_params`."""
        from trialyard.spec.trial_file import load_params

        return load_params(Path(path))

    def replace(self, **changes: Any) -> Self:
        if not changes.keys() <= vars(self).keys():
            return dataclasses.replace(self, **changes)  # which names the unknown field
        changed = object.__new__(type(self))  # many times quicker, and this runs for each trial
        vars(changed).update(vars(self), **changes)
        return changed

    def series(self, count: int) -> Iterator[Self]:
        """`count` trials. The first has this seed, and the others' follow from it.

        Without a seed it is random, or follows from the id so that a retry asks for the same trials.
        """
        seed = self.seed
        if seed is None:
            seed = seed_of_name(self.id) if self.id else secrets.randbelow(SEED_LIMIT)
        check_seed(seed)
        for index in range(count):
            trial_id = f"{self.id}-{index}" if self.id and count > 1 else self.id
            yield self.replace(seed=trial_seed(seed, index), id=trial_id)

    def with_config(self, /, **fields: Any) -> Self:
        """Changes fields of the environment's config, and keeps the others."""
        config = _merged(self.spec._environment_config, self.environment.config, fields, "the environment")
        return self.replace(environment=dataclasses.replace(self.environment, config=config))

    def with_environment(self, what: Implementation) -> Self:
        """Takes a class, or text as `--environment` does."""
        return self.replace(environment=_recast(self.environment, what, self.spec._environment_config))

    def with_actors(self, *whats: Implementation | None) -> Self:
        """Fills the seats in order, with classes or text as `--actor` takes. None leaves a seat as it is."""
        if len(whats) > len(self.actors):
            names = ", ".join(actor.name for actor in self.actors) or "none"
            raise InputError(f"{len(whats)} actors were given, but the seats are: {names}")
        actors = list(self.actors)
        for index, what in enumerate(whats):
            if what is not None:
                config_space = self.spec._actor_class(actors[index].actor_class).config_space
                actors[index] = _recast(actors[index], what, config_space)
        return self.replace(actors=tuple(actors))

    def _to_wire(self, locate: Locate) -> pb.TrialParams:
        self._identity_to_wire(wire := self._setup_to_wire(locate))
        return wire

    @property
    def _setup_key(self) -> object:
        """Equal for trials that differ at most in their id, seed and properties, while their parts are alive."""
        limits = self.max_steps, self.max_inactivity, self.max_rejections, self.reconnect_timeout
        return id(self.environment), id(self.trial_config), *map(id, self.actors), *map(id, limits)

    def _identity_to_wire(self, wire: pb.TrialParams) -> None:
        try:
            if self.seed is not None:
                check_seed(self.seed)
                wire.seed = self.seed
            if self.id:
                wire.id = self.id
            if self.properties:
                wire.properties.update(self.properties)
        except InputError:
            raise
        except (TypeError, ValueError) as error:
            raise InputError(f"{_KINDS}: {error}") from None

    def _setup_to_wire(self, locate: Locate) -> pb.TrialParams:
        """`locate` gives the endpoint and implementation name of a participant that runs in this process."""
        trial_config = encode_setting(self.spec._trial_config, self.trial_config, "the trial's config")
        try:
            wire = pb.TrialParams(
                trial_config=trial_config,
                max_steps=self.max_steps,
                max_inactivity=self.max_inactivity,
                max_rejections=self.max_rejections,
                reconnect_timeout=self.reconnect_timeout,
            )
        except (TypeError, ValueError) as error:
            raise InputError(f"{_KINDS}: {error}") from None
        _write(wire.environment, self.environment, self.spec._environment_config, locate)
        if self.environment.options:
            wire.environment.options = json.dumps(
                without_secrets(self.environment.options), default=lambda value: type(value).__name__
            )
        for actor in self.actors:
            actor_class = self.spec._actor_class(actor.actor_class)
            seat = wire.actors.add(actor_class=actor.actor_class, optional=actor.optional)
            _write(seat, actor, actor_class.config_space, locate)
            if actor.default_action is not None:
                what = f"the default action of '{actor.name}'"
                seat.default_action = encode_setting(actor_class.action_space, actor.default_action, what)
        return wire


def encode_setting(space: Space | None, value: Any, what: str) -> bytes:
    """A config or default action, from a message or from plain data."""
    if value is None or (space is None and value == {}):
        return b""
    if space is None:
        raise mistake(value, f"{what} is given, but the spec has no type for it")
    try:
        payload = space.encode(
            value if hasattr(value, "DESCRIPTOR") or hasattr(value, "dtype") else space.from_json(value)
        )
        # A retried id is compared by these bytes, and a map's order would differ between processes.
        return (
            space.decode(payload).SerializeToString(deterministic=True) if isinstance(space, MessageSpace) else payload
        )
    except ContractError as error:
        raise mistake(value, f"{what}: {error}") from None


def _write(wire: pb.ParticipantParams, params: ParticipantParams, config_space: Space | None, locate: Locate) -> None:
    wire.name, wire.label = params.name, params.label
    if params._is_local:
        wire.endpoint, wire.implementation = locate(params)
    elif params.options:
        raise InputError(f"'{params.name}' runs in another process, so it takes a config and no options")
    else:
        wire.endpoint, wire.implementation = params.endpoint, str(params.implementation)
    config = encode_setting(config_space, params.config, f"the config of '{params.name}'")
    if config_space and params.config is not None:
        wire.config = config
    for name in TIMEOUTS:
        if getattr(params, name) is not None:
            setattr(wire, name, getattr(params, name))


def _merged(space: Space | None, config: Any, fields: Mapping[str, Any], owner: str) -> Any:
    if not fields:
        return config
    if not isinstance(space, MessageSpace):
        raise InputError(f"{owner} takes no config, so '{next(iter(fields))}' cannot be set")
    message = space.decode(encode_setting(space, config, f"the config of {owner}"))
    messages.fill(message, fields)
    for name, schema in space.schema()["properties"].items():
        if name in fields and schema.get("type") in ("integer", "number"):
            low, high = schema.get("minimum", -math.inf), schema.get("maximum", math.inf)
            if not low <= getattr(message, name) <= high:
                raise InputError(f"{name} is from {low} to {high}, not {fields[name]}")
    return message


def _recast(params: Participant, what: Implementation, config_space: Space | None) -> Participant:
    """Another implementation in the same place. An option sets the seat, its config or its class, in that order."""
    if not isinstance(what, str):
        return dataclasses.replace(params, implementation=what, endpoint=LOCAL, label="", options={})
    who = parse_who(what)
    options = dict(who.options)
    changes: dict[str, Any] = {
        name: messages.read_number(name, options.pop(name)) for name in TIMEOUTS if name in options
    }
    if isinstance(params, ActorParams) and "optional" in options:
        changes["optional"] = messages.read_bool("optional", options.pop("optional"))
    config_fields = list(config_space.schema()["properties"]) if config_space else []
    fields = {name: options.pop(name) for name in config_fields if name in options}
    if options and who.endpoint != LOCAL:
        key = next(iter(options))
        raise InputError(
            f"a remote implementation has no option '{key}'; {choose_from(key, [*config_fields, *TIMEOUTS])}"
        )
    return dataclasses.replace(
        params,
        implementation=who.implementation,
        endpoint=who.endpoint,
        label=who.label,
        config=_merged(config_space, params.config, fields, f"'{params.name}'"),
        options=plain(options),
        **changes,
    )
