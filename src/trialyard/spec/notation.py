"""Reads `[LABEL=]WHAT[?key=value&...]`, the short way to say who plays, and keeps secret options out of records."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any
from urllib.parse import unquote

from trialyard import pb
from trialyard._util.command_secrets import hide_secrets
from trialyard._util.secret_names import is_secret_name
from trialyard.core.params import DIALLED, check_endpoint
from trialyard.core.participants import OPEN_SEAT
from trialyard.errors import InputError
from trialyard.spec.document import as_written, check_nesting, parse_value
from trialyard.spec.wrappers import WRAPPERS, has_harmless_wrappers

DISCOVER = "cogment://discover"
LOCAL = "local"  # the endpoint of what runs in the client's own process
HARNESS = "harness:"  # the prefix of a command
UNRECORDED = "unrecorded"  # among inferred options, the list of what they lack
_ADAPTED = ("gymnasium:", "pettingzoo:")
# A command may have any character. Its options begin at the first `?NAME=` that is outside quotes. A label
# before it has no `://`, or a URL with `=harness:` in its path would be a command.
_COMMAND = re.compile(
    rf"""(?s)((?P<label>((?!://)[^=?])*)=)??(?P<what>{HARNESS}(?>'[^']*'|"(\\.|[^"\\])*"|\\.|.)*?)(\?(?P<query>[\w.]+=.*))?"""
)
# A name has no wildcard or control character, so in a command's name these signs stand for them.
_AS_NAME = {code: 0x2400 + code for code in range(32)} | str.maketrans(
    "*\n", "\N{ASTERISK OPERATOR}\N{SYMBOL FOR NEWLINE}"
)
# The names of the options whose values stay text, even if they look like numbers or lists.
_CREDENTIAL = re.compile(r"(api_key|user_password)$|(header|query)\.")
_UNESCAPED_PASSWORD = re.compile(r"[^?/]*://[^/?#@:\[]*:(?!\d+[/?#])[^/?#@]*[/?#].*@")
_URL = re.compile(r"(?s)(?P<scheme>(https?|(a2a|openenv):\w+)://)((?P<user>[^/]*)@)?(?P<rest>.*)")


@dataclass(frozen=True)
class Who:
    """The parts of `[LABEL=]WHAT[?key=value&...]`: which implementation plays, where, and with which options."""

    label: str
    endpoint: str
    implementation: str
    options: dict[str, Any]


def parse_who(text: str) -> Who:
    """Parses `[LABEL=]WHAT[?key=value&...]`.

    A user and password in a URL become the option `user_password`, and a command's secrets the option `hidden`.
    """
    label, what, query = _split(text)
    if not what:
        raise InputError(f"'{text}' names nothing: write [LABEL=]WHAT[?key=value&...]")
    pairs = [pair for pair in query.split("&") if pair]
    options = parse_pairs(pairs, decode=True)
    endpoint = LOCAL
    implementation = what
    if what.startswith(DIALLED):
        address, _, implementation = what.removeprefix(DIALLED).partition("/")
        endpoint = DIALLED + address
        check_endpoint(endpoint)
    elif what.startswith("service:"):
        endpoint = ""
        implementation = what.removeprefix("service:")
        if ":" in implementation:  # it would pass for code or a command to run in this process
            raise InputError("a name after service: has no ':'. Serve the implementation under a label, as LABEL=WHAT")
    elif what.startswith(HARNESS):
        implementation, hidden = name_of_command(what)
        options |= hidden
    elif what == OPEN_SEAT:
        endpoint = OPEN_SEAT
        implementation = ""
    elif url := _URL.fullmatch(what):
        implementation = url["scheme"] + url["rest"]
        if url["user"]:
            options["user_password"] = unquote(url["user"])
    elif "://" in what:
        scheme = text.partition("://")[0]
        raise InputError(
            f"cannot read '{scheme}://': a remote one is written grpc://HOST:PORT/IMPLEMENTATION, http://... or a2a:URL"
        )
    # The label is recorded, and tells two settings of one implementation apart.
    shown = [pair for pair in pairs if not is_secret_name(unquote(pair.partition("=")[0]))]
    if shown and not label:
        label = f"{implementation}?{'&'.join(shown)}"
    return Who(label, endpoint, implementation, options)


def _split(text: str) -> tuple[str, str, str]:
    """Returns the label, the name and the query of `[LABEL=]WHAT[?key=value&...]`."""
    if command := _COMMAND.fullmatch(text):
        return command["label"] or "", command["what"], command["query"] or ""
    if _UNESCAPED_PASSWORD.match(text):  # the password's rest would pass for a path or an option, and be shown
        raise InputError("in a URL's password, write / as %2F, ? as %3F and # as %23")
    head, _, query = text.partition("?")
    before, slashes, after = head.partition("://")
    label, _, what = before.rpartition("=")
    return label, what + slashes + after, query


def given_label(text: str) -> str:
    """Returns the label that is written in `[LABEL=]WHAT[?key=value&...]`, or "" if none is."""
    return _split(text)[0]


def name_of_command(what: str) -> tuple[str, dict[str, Any]]:
    """Returns the name under which `harness:COMMAND` is recorded, and the options that hold its secrets, if any."""
    command, hidden = hide_secrets(command_in(what))
    return HARNESS + command.translate(_AS_NAME), {"hidden": hidden} if hidden else {}


def command_in(name: str) -> str:
    """Returns the command that a name of the form `harness:COMMAND` stands for."""
    return name.removeprefix(HARNESS).translate({sign: character for character, sign in _AS_NAME.items()})


def is_discovered(endpoint: str) -> bool:
    """Returns whether an endpoint is one that Cogment's directory must look up."""
    return bool(re.match(rf"{DISCOVER}([/?]|$)", endpoint))


def plain_endpoint(endpoint: str) -> str:
    """Returns an endpoint in Trialyard's spelling, given that or Cogment's. Refuses one that needs a directory."""
    if endpoint == f"cogment://{OPEN_SEAT}":
        return OPEN_SEAT
    if is_discovered(endpoint):
        raise InputError(
            f"{DISCOVER} is only for trials that Cogment's API starts, on an orchestrator with a "
            "--directory_endpoint: write grpc://HOST:PORT"
        )
    return endpoint


def without_secrets(options: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the options without those whose names look like a secret's, at any depth."""
    return {
        key: without_secrets(value) if isinstance(value, Mapping) else value
        for key, value in options.items()
        if not is_secret_name(str(key))
    }


def is_recorded_whole(name: str, value: Any) -> bool:
    """Returns whether a record can give an environment's argument back: it is plain data, with no secret in it."""
    try:
        text = json.dumps(value)
    except (TypeError, ValueError):
        return False
    return _is_same(json.loads(text), value) and without_secrets({name: value}) == {name: value}


def _is_same(read: Any, value: Any) -> bool:
    """Returns whether JSON has given a value back as it was. JSON turns tuples into lists, and keys into text."""
    if isinstance(value, dict):
        return list(read) == list(value) and all(map(_is_same, read.values(), value.values()))
    if isinstance(read, list):
        return isinstance(value, list) and all(map(_is_same, read, value))
    return True


def _overlaid(base: Any, changes: Any) -> Any:
    """Returns `base` with `changes` laid over it. Mappings are merged, and any other value is replaced."""
    if not (isinstance(base, dict) and isinstance(changes, Mapping)):
        return changes
    return base | {key: _overlaid(base.get(key), value) for key, value in changes.items()}


def with_recorded_options(
    given: Mapping[str, Any], recorded: pb.ParticipantParams, *, trusted: bool, named: object = None
) -> dict[str, Any]:
    """Returns a recorded environment's arguments, with the `given` ones laid over them.

    `named` is the implementation that the user has put in its place, if any. Raises InputError if the record leaves an
    argument out that is not given either, or if it names wrappers and may not be `trusted` to.
    """
    if recorded.inferred and named not in (None, recorded.implementation) and not _is_registered_name(named):
        return dict(given)  # it stands for the function that the bridge was given, which took no arguments
    if left_out := [name for name in recorded.unrecorded_options if name not in given]:
        raise InputError(_how_to_give(left_out, recorded))
    known = json.loads(recorded.options or "{}")
    whole = {name: value for name, value in known.items() if name not in recorded.unrecorded_options}
    if recorded.inferred:
        whole.pop(UNRECORDED, None)
    if not (trusted or WRAPPERS in given or has_harmless_wrappers(whole)):
        raise InputError(
            f"the record's wrappers came over the network, and so are not imported: {_by_function(recorded)}"
        )
    if recorded.implementation.startswith(_ADAPTED) and whole.get("render_mode") == "human":
        del whole["render_mode"]  # which would open a window
    return dict(_overlaid(whole, given))


def _is_registered_name(what: object) -> bool:
    """Returns whether an implementation is a game in a library's registry, and not a function or a class."""
    if not (isinstance(what, str) and what.startswith(_ADAPTED)):
        return False
    return not what.partition(":")[2].partition(":")[2].isidentifier()


def _how_to_give(left_out: list[str], recorded: pb.ParticipantParams) -> str:
    """Says what a record lacks of its environment, and how the user can make up for that."""
    problem = f"the record leaves out {', '.join(left_out)}"
    if not recorded.inferred:
        remedy = f"name '{recorded.implementation}?...' with --environment"
        return f"{problem}, which may be secret or is no plain data: {remedy}"
    return f"{problem}, so {recorded.implementation} would be another game: {_by_function(recorded)}"


def _by_function(recorded: pb.ParticipantParams) -> str:
    library = recorded.implementation.partition(":")[0]
    return f"name a function that makes the game with --environment {library}:MODULE:FUNCTION"


def option_paths(options: Mapping[str, Any]) -> list[str]:
    """Returns the key of each value. A nested value's key has dots, as `parse_pairs` takes it."""
    paths = []
    for key, value in options.items():
        if isinstance(value, Mapping):
            paths += [f"{key}.{path}" for path in option_paths(value)]
        else:
            paths.append(f"{key}")
    return paths


def parse_pairs(pairs: list[str], *, decode: bool = False) -> dict[str, Any]:
    """Parses KEY=VALUE arguments into a mapping. A key with dots reaches into a nested mapping.

    `decode` undoes a URL's percent escapes first.
    """
    options: dict[str, Any] = {}
    for pair in pairs:
        key, equals, value = (unquote(part) if decode else part for part in pair.partition("="))
        if not (key and equals):
            raise InputError(f"cannot read '{pair}': write KEY=VALUE")
        *parents, last = key.split(".")
        table = options
        for parent in parents:
            table = table.setdefault(parent, {})
            if not isinstance(table, dict):
                raise InputError(f"'{parent}' is given twice")
        if last in table:
            raise InputError(f"'{key}' is given twice")
        table[last] = as_written(value) if _CREDENTIAL.match(key) else parse_value(value)
    check_nesting(options)
    return options
