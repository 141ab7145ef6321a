"""Opens a trial file, and reads the spec in it."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from trialyard import pb
from trialyard._util.files import read_text
from trialyard.core.params import check_name
from trialyard.errors import choose_from
from trialyard.spec.document import Text, mistake, parse
from trialyard.spec.protos.compiling import compile_protos
from trialyard.spec.protos.fields import is_repeated
from trialyard.spec.protos.messages import fill, read_number
from trialyard.spec.protos.types import types_of
from trialyard.spec.section import Section, in_file, located
from trialyard.spec.spaces.action_names import add_names

TIMEOUTS = ("response_timeout", "initial_connection_timeout")
# The keys that only Cogment's own tools, of any version, read from a cogment.yaml.
UNUSED_BY_US = (
    "commands",
    "datalog",
    "trial.pre_hooks",
    "import.proto_alias",
    "import.python",
    "import.javascript",
    "actor_classes.observation.delta",
    "actor_classes.observation.delta_apply_fn",
)
# The keys that each mapping of a trial file may have.
_FILE = ("import", "environment", "trial", "actor_classes", "bounds", "trial_params")
_CLASS = ("name", "observation", "action", "config_type", "gives_feedback")
COGMENT_KEYS = ("datalog", "nb_buffered_ticks")
PARAMS_KEYS = (
    "environment",
    "actors",
    "config",
    "seed",
    "max_steps",
    "max_inactivity",
    "max_rejections",
    "reconnect_timeout",
    "properties",
    "forfeit_reward",
    *COGMENT_KEYS,
)
PARTICIPANT_KEYS = ("name", "endpoint", "implementation", "label", "config", *TIMEOUTS)
_ACTOR = (*PARTICIPANT_KEYS, "actor_class", "optional", "default_action", "team", "weights", "options")


@contextmanager
def open_trial_file(path: Path) -> Iterator[Section]:
    """Parses a trial file and yields its top level. An InputError from the block is given the file's path."""
    with in_file(path):
        yield Section(parse(read_text(path), unread=UNUSED_BY_US), "a trial file", _FILE, line=1)


def actor_sections(file: Section) -> list[Section]:
    """Returns a section for each entry of `actors` in a trial file's `trial_params`."""
    return [Section(entry, "an actor", _ACTOR) for entry in file.section("trial_params", PARAMS_KEYS).items("actors")]


def read_spec(file: Section, folder: Path) -> pb.Spec:
    """Reads the spec of an open trial file, and compiles its .proto files, whose paths start from `folder`."""
    imports = file.section("import", ["proto"])
    if not imports.items("proto"):
        raise mistake(imports.table, "the file needs `import` with a `proto` list of .proto files")
    paths = [_proto_path(entry, folder) for entry in imports.items("proto")]
    wire = pb.Spec(descriptors=compile_protos(paths, folder))
    types = types_of(wire.descriptors)

    def type_name(section: Section, key: str, default: str | None = "") -> str:
        """Returns the message type under a key, after checking that it exists. With no default, it must be given."""
        name = section.text(key, default)
        return types.descriptor(name).full_name if name or default is None else ""

    wire.environment_config_type = type_name(file.section("environment", ["config_type"]), "config_type")
    wire.trial_config_type = type_name(file.section("trial", ["config_type"]), "config_type")
    names: dict[str, None] = {}
    for entry in file.items("actor_classes"):
        section = Section(entry, "an actor class", _CLASS)
        plays = "action" in section.table
        action = section.section("action", ["space", "names"])
        actor_class = wire.actor_classes.add(
            name=unique_name(section, names, "actor classes"),
            observation_type=type_name(section.section("observation", ["space"]), "space", None),
            action_type=type_name(action, "space", None) if plays else "",
            config_type=type_name(section, "config_type"),
            gives_feedback=section.flag("gives_feedback"),
        )
        if named := action.section("names", None).table:
            kind = types.message_class(actor_class.action_type, settle=False)
            payloads = ((name, _payload(kind, name, fields)) for name, fields in named.items())
            add_names(wire, actor_class.name, "", payloads)
    if not wire.actor_classes:
        raise mistake(file.table, "the file needs a list of `actor_classes`")
    for actor in actor_sections(file):
        wire.seats.add(name=actor.text("name"), actor_class=actor.text("actor_class"))
        if team := actor.text("team", ""):
            with located(team):
                check_name(team)
            wire.teams[actor.text("name")] = team
    bounds = file.section("bounds", None)
    for name in bounds.table:
        wire.bounds[name].CopyFrom(_read_bounds(name, bounds.section(name, ("min", "max", "length")), wire))
    return wire


def _payload(kind: Any, name: str, fields: Any) -> bytes:
    """Returns the bytes of the action that `name` stands for: a message of the class `kind`, with these fields."""
    message = kind()
    with located(name):
        fill(message, fields)
    return bytes(message.SerializeToString(deterministic=True))


def _read_bounds(name: str, section: Section, spec: pb.Spec) -> pb.Bounds:
    """Reads the bounds of the field whose full name is `name`."""

    def field_of(message: str, field_name: str) -> Any:
        with located(name):
            fields = types_of(spec.descriptors).descriptor(message).fields_by_name
        if field_name not in fields:
            raise mistake(name, f"{message} has no field '{field_name}'; {choose_from(field_name, fields)}")
        return fields[str(field_name)]

    message_name, _, short_name = name.rpartition(".")
    field = field_of(message_name, short_name)
    bounds = pb.Bounds()
    for key in ("min", "max"):
        if section.get(key) is not None:
            setattr(bounds, key, read_number(key, section.text(key)))
            if not math.isfinite(getattr(bounds, key)):
                raise mistake(name, f"{key} must be finite; leave it out for no bound")
    if bounds.HasField("max") and bounds.HasField("min") and bounds.max < bounds.min:
        raise mistake(name, "max is below min")
    if length := section.text("length", ""):
        if not is_repeated(field):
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


def unique_name(section: Section, taken: dict[str, None], kind: str) -> str:
    """Returns a section's `name`, and adds it to `taken`. `kind` is what an error calls two of the same name."""
    name = section.text("name")
    with located(name):
        check_name(name)
    if name in taken:
        raise mistake(name, f"two {kind} are named '{name}'")
    taken[name] = None
    return str(name)
