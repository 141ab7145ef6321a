"""Digests what decides how a participant plays, so that stored results cannot pass for those of something else.

Credentials are neither compared nor stored: a key can be replaced without changing who answers.
"""

import argparse
import dataclasses
import enum
import functools
import hashlib
import inspect
import json
import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from types import FunctionType, SimpleNamespace
from typing import Any
from urllib.parse import parse_qsl, urlsplit

from trialyard._util.sources import SCRIPT, Sources, closed_over
from trialyard.runtime.resuming.command_files import CommandFiles, command_of

Fingerprints = dict[str, str]
"""Digests, each under the words for what it is a digest of, such as "the option temperature of 'mine'"."""

_SERVICE = "the service of "
_DEEPEST = 8  # levels of options within options
_MOST_MODULES = 8  # that get a digest of their own. The rest share one, since each trial carries the names
# An option with such a name is a credential, unless the name also matches `_NO_CREDENTIAL`.
_CREDENTIAL = re.compile(
    r"(?i)(^|[._-])(token|secret|auth|sig|signature|cookie)$|pass(word|wd|phrase)|credentials?$|authorization$"
    r"|api[_-]?key|(access|secret|private|auth|license|subscription|functions)[_-]?key"
)
_NO_CREDENTIAL = re.compile(r"(?i)(stop|start|end|eos|bos|pad|sep|mask|unk|think|action|answer)[_-]?token$")
# An option with such a name is a credential only if its value matches `_LIKE_A_KEY`.
_MAY_BE_CREDENTIAL = re.compile(r"(?i)(key|token|code)$")
_LIKE_A_KEY = re.compile(r"sk-\S*|(?=.*\d)(?=.*[^\W_]{12})\S{16,}")  # a model's name has no such long word


def fingerprints_of(participants: Mapping[str, tuple[Any, Mapping[str, Any]]], salt: str) -> Fingerprints:
    """Digests the options, system prompts' files, base URLs, source code and commands' files of participants.

    `participants` has each one's implementation and options, under the words that name it in an error message.
    """
    facts: dict[str, object] = {}
    objects = []  # whose source code counts
    for who, (implementation, given_options) in participants.items():
        options = dict(_flattened({**_bound_options(implementation), **given_options}))
        for name, value in options.items():
            if not _is_credential(name, value):
                facts[f"the option {name} of {who}"] = _without_credentials(value)
        if "system_file" in options:
            path = Path(str(options["system_file"])).expanduser()
            if path.is_file():
                facts[f"the system_file of {who}"] = path.read_bytes()
        if (command := command_of(implementation)) is not None:
            facts |= _files_of(who, CommandFiles(command, options).contents)
        objects.append(implementation)
        objects += [value for value in options.values() if not isinstance(value, str)]
        if "base_url" not in options and _reads_base_url(implementation):
            facts[f"the base URL of {who}"] = _without_credentials(os.environ.get("OPENAI_BASE_URL", ""))
        asks_anthropic = options.get("api") == "anthropic" or _has_gateway(implementation)
        if "base_url" not in options and (url := os.environ.get("ANTHROPIC_BASE_URL")) and asks_anthropic:
            facts[f"the base URL for Anthropic of {who}"] = _without_credentials(url)
    modules = Sources(*objects).modules
    names = sorted(modules, key=lambda name: name != SCRIPT)  # the script comes first
    for name in names[:_MOST_MODULES]:
        what = "the source of the script" if name == SCRIPT else f"the source of the module {name}"
        facts[what] = modules[name]
    if others := {name: modules[name] for name in names[_MOST_MODULES:]}:
        facts["the source of a module that they import"] = others
    return {what: digest([salt, what, value]) for what, value in facts.items()}


def _files_of(who: str, contents: Mapping[str, str]) -> dict[str, object]:
    """Returns the facts of a command's files. The first few have one each, and the rest share one."""
    names = list(contents)
    facts: dict[str, object] = {f"the file {name} of {who}": contents[name] for name in names[:_MOST_MODULES]}
    if others := {name: contents[name] for name in names[_MOST_MODULES:]}:
        facts[f"one of the further files of {who}"] = others
    return facts


def service_fingerprint(who: str, versions: list[str], salt: str) -> Fingerprints:
    """Digests the versions that a participant's services have announced, if any have."""
    if not any(versions):
        return {}
    return {_SERVICE + who: digest([salt, sorted(set(versions))])}


def version_of(factory: Any) -> str:
    """Returns the version that a service announces for an implementation: a digest of its code and options."""
    return digest(fingerprints_of({"it": (factory, {})}, ""))


def changes(before: Fingerprints, now: Fingerprints) -> list[str]:
    """Returns the words for each thing whose digest differs.

    A service that gave no version, then or now, cannot be compared, and does not count as changed.
    """
    differing = [what for what in {**before, **now} if before.get(what) != now.get(what)]
    return [what for what in differing if not what.startswith(_SERVICE) or (what in before and what in now)]


def digest(value: Any) -> str:
    """Returns a hash of a value, in 8 hexadecimal digits, that is the same in every process."""
    text = json.dumps(value, sort_keys=True, default=_as_plain)
    return hashlib.sha256(text.encode()).hexdigest()[:8]


def _as_plain(value: Any) -> Any:
    """Returns a stand-in for a value that JSON cannot hold. An unknown object counts only by its name or its type's."""
    if isinstance(value, os.PathLike | bytes | enum.Enum):
        return str(value)
    if isinstance(value, set | frozenset):
        return sorted(map(digest, value))
    if hasattr(value, "dtype") and hasattr(value, "tobytes"):  # a NumPy array
        return hashlib.sha256(value.tobytes()).hexdigest()
    return getattr(value, "__qualname__", type(value).__name__)


def _bound_options(implementation: Any) -> dict[str, Any]:
    """Returns the options that an implementation holds itself: a partial's arguments, or a function's variables."""
    implementation = getattr(implementation, "source", implementation)  # the factory within an adapter
    if isinstance(implementation, FunctionType):
        return _variables_of(implementation)
    if not isinstance(implementation, functools.partial):
        return {}
    positional = {f"number {place}": value for place, value in enumerate(implementation.args, 1)}
    return {**positional, **implementation.keywords}


def _variables_of(factory: FunctionType) -> dict[str, Any]:
    """Returns the settings among a function's default arguments and the variables that it closes over.

    Settings are text, numbers and objects that are made to hold settings. Lists, dictionaries and other objects are
    left out, since a script as often uses them to gather what happens.
    """
    parameters = inspect.signature(factory).parameters.values()
    variables = {parameter.name: parameter.default for parameter in parameters} | closed_over(factory)
    return {
        name: value for name, value in variables.items() if isinstance(value, str | float | int) or _fields_of(value)
    }


def _fields_of(value: Any) -> dict[str, Any]:
    """Returns the fields of an object that is made to hold settings: a dataclass, a namespace or Pydantic's model."""
    if isinstance(value, type):
        return {}
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name, None) for field in dataclasses.fields(value) if field.init}
    is_plain = isinstance(value, SimpleNamespace | argparse.Namespace) or hasattr(type(value), "__pydantic_fields__")
    return dict(vars(value)) if is_plain else {}


def _flattened(options: Mapping[Any, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yields each option and its value, with nested options under dotted names such as `sampling.top_p`.

    An empty list, set or dictionary is left out, since a program passes one to have it filled.
    """
    for key, value in options.items():
        fields = value if isinstance(value, Mapping) else _fields_of(value)
        is_empty_container = isinstance(value, dict | list | set) and not value
        if fields and prefix.count(".") < _DEEPEST:
            yield from _flattened(fields, f"{prefix}{key}.")
        elif not is_empty_container:
            yield f"{prefix}{key}", value


def _is_credential(name: str, value: Any) -> bool:
    """Returns whether an option is a credential.

    A plain name such as `api_key` decides that. For a doubtful name such as `sort_key`, the value decides.
    """
    if _CREDENTIAL.search(name) and not _NO_CREDENTIAL.search(name):
        return True
    return bool(_MAY_BE_CREDENTIAL.search(name) and isinstance(value, str) and _LIKE_A_KEY.fullmatch(value))


def _without_credentials(value: Any) -> Any:
    """Returns the parts of a URL without its user, its password and the keys in its query. Other values stay whole."""
    if not (isinstance(value, str) and re.match(r"\w+://[^\[\s]|\w+://\[[\w:]+\]", value)):
        return value
    url = urlsplit(value)
    query = [(name, text) for name, text in parse_qsl(url.query) if name != "key" and not _is_credential(name, text)]
    return [url.scheme, url.netloc.rpartition("@")[2], url.path.rstrip("/"), query]


def _reads_base_url(implementation: Any) -> bool:
    """Returns whether an implementation is a bundled model's actor, or other code that may well use OPENAI_BASE_URL."""
    if isinstance(implementation, str) and implementation.startswith(("llm:", "react:")):
        return True
    if _has_gateway(implementation):
        return True
    kind = getattr(implementation, "func", implementation)
    if any(base.__module__.startswith("trialyard.agents.llm") for base in getattr(kind, "__mro__", ())):
        return True
    return any(re.search(r"(?i)openai|LLMActor|ReActActor", code) for code in Sources(implementation).modules.values())


def _has_gateway(implementation: Any) -> bool:
    """Returns whether an implementation is a command, or code that may well send its requests through the gateway."""
    if command_of(implementation) is not None:
        return True
    return any(re.search(r"Harness|\.base_url", code) for code in Sources(implementation).modules.values())
