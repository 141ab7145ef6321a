"""The parameters of one environment or actor."""

import dataclasses
import difflib
import functools
import json
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeVar

from trialyard.errors import ContractError, InputError, choose_from
from trialyard.spec.document import mistake, plain
from trialyard.spec.notation import HARNESS, LOCAL, name_of_command, parse_who, without_secrets
from trialyard.spec.pool import Pool, actor_of
from trialyard.spec.protos import messages
from trialyard.spec.spaces.space import MessageSpace, Space
from trialyard.spec.spec_file import TIMEOUTS
from trialyard.weights import is_range, is_reference, read_reference

Implementation = str | Callable[..., Any]
_MISSPELT = 0.85  # the similarity, from 0 to 1, at which an option counts as a misspelling of a known key


@dataclass(frozen=True, kw_only=True)
class ParticipantParams:
    """The parameters that an environment and an actor both have. `ActorParams` explains each for users."""

    name: str
    implementation: Implementation = ""
    endpoint: str = ""
    label: str = ""
    config: Any = None
    options: Mapping[str, Any] = field(default_factory=dict)
    response_timeout: float | None = None
    initial_connection_timeout: float | None = None

    def __post_init__(self) -> None:
        # However a command is given, its secrets must not stay in the name that is recorded.
        if isinstance(self.implementation, str) and self.implementation.startswith(HARNESS):
            name, hidden = name_of_command(self.implementation)
            object.__setattr__(self, "implementation", name)
            if hidden:
                object.__setattr__(self, "options", {**self.options, **hidden})


@dataclass(frozen=True, kw_only=True)
class EnvironmentParams(ParticipantParams):
    """Says which environment a trial has, where it runs, and with which settings.

    It is constructed with keywords, and never changes.

    Attributes:
        name: The environment's name among the participants. Default: "env".
        implementation: A class to run in this process, or an implementation's name. The name may be left out if the
            service at `endpoint` offers only one.
        endpoint: Where it runs: "grpc://HOST:PORT" for that service, or "local" for this process. By default a class or
            a `module:Class` runs in this process, and any other name on a service that has dialled in.
        label: What reports call it. Default: its implementation.
        config: A message of the spec's environment config type, or a mapping of its fields. Default: none.
        options: Arguments for its class, which must then run in this process. They are recorded, except those whose
            names look like a secret's. Default: none.
        response_timeout: The seconds that it has for a reset or a step, or 0 for no limit. Default: the
            implementation's own limit, or else 60.
        initial_connection_timeout: The seconds to wait for it to appear, or 0 for no limit. Default: one try.
    """

    name: str = "env"


@dataclass(frozen=True, kw_only=True)
class ActorParams(ParticipantParams):
    """Describes a seat of a trial: which actor plays in it, where that runs, and with which settings.

    It is constructed with keywords, and never changes.

    Attributes:
        name: The seat's name, which is unique in the trial and has no `*`.
        actor_class: The name of the seat's actor class in the spec.
        implementation: A class to run in this process, or an implementation's name. The name may be left out if the
            service at `endpoint` offers only one.
        endpoint: Where the actor runs: "grpc://HOST:PORT" for that service, "local" for this process, or "client" for
            an open seat that someone joins. By default a class or a `module:Class` runs in this process, and any other
            name on a service that has dialled in.
        label: What reports call the actor. Default: its implementation.
        config: A message of the actor class's config type, or a mapping of its fields. Default: none.
        options: Arguments for a class that runs in this process and takes any. Any other actor gets them as
            `seat.options`, and they are then recorded, so they must be plain data with no secret. Default: none.
        response_timeout: The seconds that the actor has for an action, or 0 for no limit. Default: the implementation's
            own limit, or else 60.
        initial_connection_timeout: The seconds to wait for it to appear, or 0 for no limit. Default: one try, or 10
            minutes for an open seat.
        optional: Whether the trial goes on when this actor is late, fails or is lost. Default: False.
        default_action: The action that is played for an optional actor that is late, as a value of the action space or
            as plain data. By default the environment gets no action from the seat.
        team: The name of the player's team. Default: none.
        weights: The weights that the actor is given: "NAME@7", "NAME@latest", or a `ty.Pool` to draw from. Default:
            none.
    """

    actor_class: str
    optional: bool = False
    default_action: Any = None
    team: str | None = None
    weights: str | Pool | None = None


Participant = TypeVar("Participant", bound=ParticipantParams)


def encode_setting(space: Space | None, value: Any, what: str) -> bytes:
    """Encodes a config or a default action, given as a message, a NumPy value or plain data.

    None gives no bytes. `what` is what an InputError calls the setting.
    """
    if value is None or (space is None and value == {}):
        return b""
    if space is None:
        raise mistake(value, f"{what} is given, but the spec has no type for it")
    try:
        is_typed = hasattr(value, "DESCRIPTOR") or hasattr(value, "dtype")
        payload = space.encode(value if is_typed else space.from_json(value))
        if isinstance(space, MessageSpace):
            # A retried id is compared by these bytes, and a map's order would differ between processes.
            payload = space.decode(payload).SerializeToString(deterministic=True)
        return payload
    except ContractError as error:
        raise mistake(value, f"{what}: {error}") from None


def merged_config(space: Space | None, config: Any, fields: Mapping[str, Any], owner: str) -> Any:
    """Returns a config with these fields changed, and the others kept. Errors say that it is `owner`'s."""
    if not fields:
        return config
    if not isinstance(space, MessageSpace):
        raise InputError(f"{owner} takes no config, so '{next(iter(fields))}' cannot be set")
    message = space.decode(encode_setting(space, config, f"the config of {owner}"))
    messages.fill(message, fields)
    check_bounds(space, message, fields)
    return message


def check_bounds(space: Space, message: Any, given: Mapping[str, Any]) -> None:
    """Raises InputError if one of the `given` fields of a config is a number outside its bounds.

    The other fields are not checked, since one may well hold a 0 that stands for the game's own choice.
    """
    for name, schema in space.schema().get("properties", {}).items():
        if name in given and schema.get("type") in ("integer", "number"):
            low = schema.get("minimum", -math.inf)
            high = schema.get("maximum", math.inf)
            if not low <= getattr(message, name) <= high:
                raise InputError(f"{name} is from {low} to {high}, not {given[name]}")


def recast(params: Participant, what: Implementation | Pool, config_space: Space | None) -> Participant:
    """Returns a participant's parameters with another implementation in its place.

    Each option in a text such as `NAME?key=value` goes to the first of these that has its key: the seat's own settings,
    the fields of its config, and else the arguments of the implementation's class.
    """
    if isinstance(what, Pool):
        with_actor = recast(params, actor_of(what), config_space)
        if not isinstance(with_actor, ActorParams) or with_actor.weights:
            raise InputError("a pool gives weights to an actor that names none, when its trial starts")
        return dataclasses.replace(with_actor, weights=what)
    changes: dict[str, Any] = {"weights": None} if isinstance(params, ActorParams) else {}
    if not isinstance(what, str):
        return dataclasses.replace(params, implementation=what, endpoint=LOCAL, label="", options={}, **changes)
    who = parse_who(what)
    options = dict(who.options)
    changes |= {name: messages.read_number(name, options.pop(name)) for name in TIMEOUTS if name in options}
    if isinstance(params, ActorParams) and "optional" in options:
        changes["optional"] = messages.read_bool("optional", options.pop("optional"))
    config_fields = list(config_space.schema()["properties"]) if config_space else []
    fields = {name: options.pop(name) for name in config_fields if name in options}
    if isinstance(params, ActorParams):
        changes["weights"] = take_weights(options)
    if who.endpoint != LOCAL:
        # A remote environment takes no options. A remote actor takes any that is not a likely misspelling.
        known = [*config_fields, *TIMEOUTS]
        for key in options:
            if not isinstance(params, ActorParams) or difflib.get_close_matches(key, known, cutoff=_MISSPELT):
                raise InputError(f"a remote implementation has no option '{key}'; {choose_from(key, known)}")
    return dataclasses.replace(
        params,
        implementation=who.implementation,
        endpoint=who.endpoint,
        label=who.label,
        config=merged_config(config_space, params.config, fields, f"'{params.name}'"),
        options=plain(options),
        **changes,
    )


def encode_options(actor: ParticipantParams) -> str:
    """Returns an actor's options as JSON, for `seat.options`.

    They go through the orchestrator and into the record, so an option that may be a secret raises InputError. So does
    one that looks like a misspelling of a seat's own setting.
    """
    for key, value in actor.options.items():
        if key == "weights" and isinstance(value, str):
            read_reference(value)
            raise InputError(f"the weights of '{actor.name}' are a field of its parameters, and not an option")
        known = list(TIMEOUTS)
        if is_reference(value):
            known.append("weights")
        if difflib.get_close_matches(key, known, cutoff=_MISSPELT):
            raise InputError(f"'{actor.name}' has no option '{key}'; {choose_from(key, known)}")
        if without_secrets({key: value}) != {key: value}:
            raise InputError(f"'{actor.name}' has no option '{key}': it would be recorded, and may be a secret")
    try:
        return json.dumps(dict(actor.options), sort_keys=True, allow_nan=False)
    except (TypeError, ValueError) as error:
        raise InputError(f"the options of '{actor.name}' are sent to it, and so must be plain data: {error}") from None


def take_weights(options: dict[str, Any]) -> str | None:
    """Removes the option `weights` and returns it, if it is a reference such as `NAME@7`.

    Any other value, such as a path, is left for the actor's class. A range of versions raises InputError.
    """
    weights = options.get("weights")
    if is_range(weights):
        raise InputError(f"a seat has one version, and {weights} is a range: that is for an evaluation")
    return str(options.pop("weights")) if is_reference(weights) else None


def local_participant(name: str, what: Implementation) -> "ParticipantParams":
    """Returns the parameters of an implementation that this process serves, or joins a trial with."""
    params = recast(ParticipantParams(name=name), what, None)
    if is_reference(params.options.get("weights")):
        raise InputError("weights are named by a seat when its trial starts, and not where an actor is served or joins")
    if not is_local(params):
        raise InputError(f"'{what}' does not run in this process: give a class, a bundled name or module:Class")
    return params


def name_of(what: str | Callable[..., Any]) -> str:
    """Returns the name that an implementation is recorded under: its text, or the name of its class or function."""
    if isinstance(what, str):
        return what
    if isinstance(what, functools.partial):
        return name_of(what.func)
    return getattr(what, "__name__", type(what).__name__)


def is_local(participant: ParticipantParams) -> bool:
    """Returns whether a participant runs in the client's own process."""
    implementation = participant.implementation
    return (
        callable(implementation)
        or participant.endpoint == LOCAL
        or (not participant.endpoint and ":" in implementation)
    )
