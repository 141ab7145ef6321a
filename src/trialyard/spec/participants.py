"""The parameters of one environment or actor."""

import dataclasses
import difflib
import json
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeVar

from trialyard.errors import ContractError, InputError, choose_from
from trialyard.spec.document import mistake, plain
from trialyard.spec.notation import LOCAL, parse_who, without_secrets
from trialyard.spec.pool import Pool, actor_of
from trialyard.spec.protos import messages
from trialyard.spec.spaces.space import MessageSpace, Space
from trialyard.spec.spec_file import TIMEOUTS
from trialyard.weights import is_range, is_reference, read_reference

Implementation = str | Callable[..., Any]
_MISSPELT = 0.85  # how like a known key another must be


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
    """Arguments for a class that runs in this process and takes any. Otherwise an actor's `seat.options`."""
    response_timeout: float | None = None
    initial_connection_timeout: float | None = None


@dataclass(frozen=True, kw_only=True)
class EnvironmentParams(ParticipantParams):
    name: str = "env"


@dataclass(frozen=True, kw_only=True)
class ActorParams(ParticipantParams):
    actor_class: str
    optional: bool = False
    default_action: Any = None
    team: str | None = None
    weights: str | Pool | None = None
    """`NAME@7`, `NAME@latest`, or a pool to draw from."""


Participant = TypeVar("Participant", bound=ParticipantParams)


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


def merged_config(space: Space | None, config: Any, fields: Mapping[str, Any], owner: str) -> Any:
    if not fields:
        return config
    if not isinstance(space, MessageSpace):
        raise InputError(f"{owner} takes no config, so '{next(iter(fields))}' cannot be set")
    message = space.decode(encode_setting(space, config, f"the config of {owner}"))
    messages.fill(message, fields)
    check_bounds(space, message, fields)
    return message


def check_bounds(space: Space, message: Any, given: Mapping[str, Any]) -> None:
    """Of the fields that were given. Another may well hold a 0 that stands for the game's own choice."""
    for name, schema in space.schema().get("properties", {}).items():
        if name in given and schema.get("type") in ("integer", "number"):
            low, high = schema.get("minimum", -math.inf), schema.get("maximum", math.inf)
            if not low <= getattr(message, name) <= high:
                raise InputError(f"{name} is from {low} to {high}, not {given[name]}")


def recast(params: Participant, what: Implementation | Pool, config_space: Space | None) -> Participant:
    """Another implementation in the same place. An option sets the seat, its config or its class, in that order."""
    if isinstance(what, Pool):
        if not isinstance(cast := recast(params, actor_of(what), config_space), ActorParams) or cast.weights:
            raise InputError("a pool gives weights to an actor that names none, when its trial starts")
        return dataclasses.replace(cast, weights=what)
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
    known = [*config_fields, *TIMEOUTS]
    for key in options if who.endpoint != LOCAL else ():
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
    """For `seat.options`, which go through the orchestrator and into the record."""
    for key, value in actor.options.items():
        if key == "weights" and isinstance(value, str):
            read_reference(value)
            raise InputError(f"the weights of '{actor.name}' are a field of its parameters, and not an option")
        if difflib.get_close_matches(key, known := [*TIMEOUTS, *["weights"] * is_reference(value)], cutoff=_MISSPELT):
            raise InputError(f"'{actor.name}' has no option '{key}'; {choose_from(key, known)}")
        if without_secrets({key: value}) != {key: value}:
            raise InputError(f"'{actor.name}' has no option '{key}': it would be recorded, and may be a secret")
    try:
        return json.dumps(dict(actor.options), sort_keys=True, allow_nan=False)
    except (TypeError, ValueError) as error:
        raise InputError(f"the options of '{actor.name}' are sent to it, and so must be plain data: {error}") from None


def take_weights(options: dict[str, Any]) -> str | None:
    """Any other value of `weights`, such as a path, is left for the actor's class."""
    if is_range(given := options.get("weights")):
        raise InputError(f"a seat has one version, and {given} is a range: that is for an evaluation")
    return str(options.pop("weights")) if is_reference(given) else None


def local_participant(name: str, what: Implementation) -> "ParticipantParams":
    params = recast(ParticipantParams(name=name), what, None)
    if is_reference(params.options.get("weights")):
        raise InputError("weights are named by a seat when its trial starts, and not where an actor is served or joins")
    if not is_local(params):
        raise InputError(f"'{what}' does not run in this process: give a class, a bundled name or module:Class")
    return params


def is_local(participant: ParticipantParams) -> bool:
    implementation = participant.implementation
    return (
        callable(implementation)
        or participant.endpoint == LOCAL
        or (not participant.endpoint and ":" in implementation)
    )
