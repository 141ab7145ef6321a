"""Reads a trial file: a spec, and optionally the parameters of a trial."""

import logging
import math
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from trialyard import pb
from trialyard.core.params import check_endpoint, check_name
from trialyard.core.seeds import SEED_LIMIT
from trialyard.errors import InputError, choose_from
from trialyard.spec.document import Text, mistake, parse
from trialyard.spec.messages import read_number
from trialyard.spec.notation import LOCAL, plain_endpoint
from trialyard.spec.params import TIMEOUTS, ActorParams, EnvironmentParams, TrialParams, encode_setting
from trialyard.spec.protos import compile_protos
from trialyard.spec.section import Section, located
from trialyard.spec.space import Space
from trialyard.spec.spec import Spec
from trialyard.spec.text import read_text
from trialyard.spec.types import types_of

log = logging.getLogger("trialyard.spec")

# `commands`, `proto_alias` and `pre_hooks` are for Cogment's own tools.
_FILE = ("import", "environment", "trial", "actor_classes", "bounds", "trial_params", "commands")
_CLASS = ("name", "observation", "action", "config_type", "gives_feedback")
_COGMENT_ONLY = ("datalog", "nb_buffered_ticks")
_PARAMS = (
    "environment",
    "actors",
    "config",
    "seed",
    "max_steps",
    "max_inactivity",
    "max_rejections",
    "reconnect_timeout",
    "properties",
    *_COGMENT_ONLY,
)
_PARTICIPANT = ("name", "endpoint", "implementation", "label", "config", *TIMEOUTS)
_ACTOR = (*_PARTICIPANT, "actor_class", "optional", "default_action")


def load_spec(path: Path) -> Spec:
    with _open(path) as file:
        return _read_spec(file, path.parent)


def load_params(path: Path, *, needs_actors: bool = True) -> TrialParams:
    with _open(path) as file:
        spec = _read_spec(file, path.parent)
        section = file.section("trial_params", _PARAMS)
        environment = section.section("environment", _PARTICIPANT)
        for key in _COGMENT_ONLY:
            if section.get(key):
                log.warning("%s: '%s' applies only to trials that are started through Cogment's API", path, key)
        if needs_actors and not section.items("actors"):
            raise mistake(section.table, "to run a trial, the file needs `trial_params` with a list of `actors`")
        names = {environment.text("name", "env"): None}
        properties = section.section("properties", None)
        return TrialParams(
            spec=spec,
            environment=EnvironmentParams(**_read_participant(environment, spec._environment_config, "env")),
            actors=tuple(_read_actor(entry, spec, names) for entry in _actors(file)),
            trial_config=_read_setting(section, "config", spec._trial_config),
            seed=section.count("seed", SEED_LIMIT),
            max_steps=section.count("max_steps", 2**63) or 0,
            max_inactivity=section.seconds("max_inactivity") or 0,
            max_rejections=section.count("max_rejections", 2**32),
            reconnect_timeout=section.seconds("reconnect_timeout") or 0,
            properties={str(key): str(properties.text(key, "")) for key in properties.table},
        )


@contextmanager
def _open(path: Path) -> Iterator[Section]:
    try:
        yield Section(parse(read_text(path)), "a trial file", _FILE, line=1)
    except InputError as error:
        if error.file:
            raise
        raise InputError(error.cause, file=str(path), line=error.line) from None


def _actors(file: Section) -> list[Section]:
    return [Section(entry, "an actor", _ACTOR) for entry in file.section("trial_params", _PARAMS).items("actors")]


def _read_spec(file: Section, folder: Path) -> Spec:
    imports = file.section("import", ["proto", "proto_alias"])
    if not imports.items("proto"):
        raise mistake(imports.table, "the file needs `import` with a `proto` list of .proto files")
    paths = [_proto_path(entry, folder) for entry in imports.items("proto")]
    wire = pb.Spec(descriptors=compile_protos(paths, folder))
    types = types_of(wire.descriptors)

    def type_name(section: Section, key: str, default: str | None = "") -> str:
        name = section.text(key, default)
        return types.descriptor(name).full_name if name or default is None else ""

    wire.environment_config_type = type_name(file.section("environment", ["config_type"]), "config_type")
    wire.trial_config_type = type_name(file.section("trial", ["config_type", "pre_hooks"]), "config_type")
    names: dict[str, None] = {}
    for entry in file.items("actor_classes"):
        section = Section(entry, "an actor class", _CLASS)
        plays = "action" in section.table
        wire.actor_classes.add(
            name=_unique_name(section, names, "actor classes"),
            observation_type=type_name(section.section("observation", ["space"]), "space", None),
            action_type=type_name(section.section("action", ["space"]), "space", None) if plays else "",
            config_type=type_name(section, "config_type"),
            gives_feedback=section.flag("gives_feedback"),
        )
    if not wire.actor_classes:
        raise mistake(file.table, "the file needs a list of `actor_classes`")
    for actor in _actors(file):
        wire.seats.add(name=actor.text("name"), actor_class=actor.text("actor_class"))
    bounds = file.section("bounds", None)
    for name in bounds.table:
        wire.bounds[name].CopyFrom(_read_bounds(name, bounds.section(name, ("min", "max", "length")), wire))
    return Spec(wire)


def _read_bounds(name: str, section: Section, spec: pb.Spec) -> pb.Bounds:
    def field_of(message: str, field_name: str) -> Any:
        with located(name):
            fields = types_of(spec.descriptors).descriptor(message).fields_by_name
        if field_name not in fields:
            raise mistake(name, f"{message} has no field '{field_name}'; {choose_from(field_name, fields)}")
        return fields[str(field_name)]

    field, bounds = field_of(*name.rpartition(".")[::2]), pb.Bounds()
    for key in ("min", "max"):
        if section.get(key) is not None:
            setattr(bounds, key, read_number(key, section.text(key)))
            if not math.isfinite(getattr(bounds, key)):
                raise mistake(name, f"{key} must be finite; leave it out for no bound")
    if bounds.HasField("max") and bounds.HasField("min") and bounds.max < bounds.min:
        raise mistake(name, "max is below min")
    if length := section.text("length", ""):
        if not field.is_repeated:
            raise mistake(name, f"{name} is not repeated, so it has no length")
        if length[0].isalpha():
            bounds.length_from = field_of(spec.environment_config_type, length).name
        else:
            bounds.length = section.count("length", 2**32) or 0
    return bounds


def _proto_path(entry: Any, folder: Path) -> Path:
    if not isinstance(entry, Text):
        raise mistake(entry, "each entry of 'proto' must be the path of a .proto file")
    path = folder / entry.replace("\\", "/")
    if not path.is_file():
        raise mistake(entry, f"there is no file {path}; paths are relative to the trial file")
    return path


def _unique_name(section: Section, taken: dict[str, None], kind: str) -> str:
    name = section.text("name")
    with located(name):
        check_name(name)
    if name in taken:
        raise mistake(name, f"two {kind} are named '{name}'")
    taken[name] = None
    return str(name)


def _read_participant(section: Section, config_space: Space | None, default_name: str | None) -> dict[str, Any]:
    endpoint = section.text("endpoint", "")
    if endpoint != LOCAL:
        with located(endpoint):
            check_endpoint(endpoint := plain_endpoint(endpoint))
    return {
        "name": str(section.text("name", default_name)),
        "endpoint": str(endpoint),
        "implementation": str(section.text("implementation", "")),
        "label": str(section.text("label", "")),
        "config": _read_setting(section, "config", config_space),
        **{name: section.seconds(name) for name in TIMEOUTS},
    }


def _read_actor(section: Section, spec: Spec, names: dict[str, None]) -> ActorParams:
    _unique_name(section, names, "participants")
    with located(section.get("actor_class")):
        actor_class = spec._actor_class(section.text("actor_class"))
    if section.get("default_action") is not None and not section.flag("optional"):
        raise mistake(
            section.get("default_action"), "only an optional actor plays a default_action: add `optional: true`"
        )
    return ActorParams(
        actor_class=actor_class.name,
        optional=section.flag("optional"),
        default_action=_read_setting(section, "default_action", actor_class.action_space),
        **_read_participant(section, actor_class.config_space, None),
    )


def _read_setting(section: Section, key: str, space: Space | None) -> Any:
    value = section.get(key)
    with located(value):
        payload = encode_setting(space, value, f"'{key}'")
    return None if value is None or space is None else space.decode(payload)
