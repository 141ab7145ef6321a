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

Fingerprints = dict[str, str]
"""A digest by the words for what it is of, such as "the option temperature of 'mine'"."""

_SERVICE = "the service of "
_DEEPEST = 8  # levels of options within options
_MOST_MODULES = 8  # that are named, since each trial carries the names
_CREDENTIAL = re.compile(
    r"(?i)(^|[._-])(token|secret|auth|sig|signature|cookie)$|pass(word|wd|phrase)|credentials?$|authorization$"
    r"|api[_-]?key|(access|secret|private|auth|license|subscription|functions)[_-]?key"
)
_NO_CREDENTIAL = re.compile(r"(?i)(stop|start|end|eos|bos|pad|sep|mask|unk|think|action|answer)[_-]?token$")
_MAY_BE_CREDENTIAL = re.compile(r"(?i)(key|token|code)$")
_LIKE_A_KEY = re.compile(r"sk-\S*|(?=.*\d)(?=.*[^\W_]{12})\S{16,}")  # a model's name has no such long word


def fingerprints_of(participants: Mapping[str, tuple[Any, Mapping[str, Any]]], salt: str) -> Fingerprints:
    """Digests the options, base URLs and source of participants, given as an implementation and its options by name."""
    facts: dict[str, object] = {}
    objects = []
    for who, (implementation, given) in participants.items():
        options = dict(_flattened({**_bound_options(implementation), **given}))
        for name, value in options.items():
            if not _is_credential(name, value):
                facts[f"the option {name} of {who}"] = _without_credentials(value)
        if "system_file" in options and (path := Path(str(options["system_file"])).expanduser()).is_file():
            facts[f"the system_file of {who}"] = path.read_bytes()
        objects += [implementation, *(value for value in options.values() if not isinstance(value, str))]
        if "base_url" not in options and _reads_base_url(implementation):
            facts[f"the base URL of {who}"] = _without_credentials(os.environ.get("OPENAI_BASE_URL", ""))
    modules = Sources(*objects).modules
    names = sorted(modules, key=lambda name: name != SCRIPT)
    for name in names[:_MOST_MODULES]:
        facts["the source of the script" if name == SCRIPT else f"the source of the module {name}"] = modules[name]
    if others := {name: modules[name] for name in names[_MOST_MODULES:]}:
        facts["the source of a module that they import"] = others
    return {what: digest([salt, what, value]) for what, value in facts.items()}


def service_fingerprint(who: str, versions: list[str], salt: str) -> Fingerprints:
    """Digests the versions that a participant's services have announced, if any have."""
    return {_SERVICE + who: digest([salt, sorted(set(versions))])} if any(versions) else {}


def version_of(factory: Any) -> str:
    """Returns what a service announces as the version of an implementation."""
    return digest(fingerprints_of({"it": (factory, {})}, ""))


def changes(before: Fingerprints, now: Fingerprints) -> list[str]:
    """Names what differs. A service that was not there, then or now, cannot be compared."""
    differing = [what for what in {**before, **now} if before.get(what) != now.get(what)]
    return [what for what in differing if not what.startswith(_SERVICE) or (what in before and what in now)]


def digest(value: Any) -> str:
    text = json.dumps(value, sort_keys=True, default=_as_plain)
    return hashlib.sha256(text.encode()).hexdigest()[:8]


def _as_plain(value: Any) -> Any:
    if isinstance(value, os.PathLike | bytes | enum.Enum):
        return str(value)
    if isinstance(value, set | frozenset):
        return sorted(map(digest, value))
    if hasattr(value, "dtype") and hasattr(value, "tobytes"):
        return hashlib.sha256(value.tobytes()).hexdigest()
    return getattr(value, "__qualname__", type(value).__name__)


def _bound_options(implementation: Any) -> dict[str, Any]:
    """Returns the options that are in an implementation itself: a partial's, or a factory's from its maker."""
    implementation = getattr(implementation, "source", implementation)
    if isinstance(implementation, FunctionType):
        return _variables_of(implementation)
    if not isinstance(implementation, functools.partial):
        return {}
    return {**{f"number {place}": one for place, one in enumerate(implementation.args, 1)}, **implementation.keywords}


def _variables_of(factory: FunctionType) -> dict[str, Any]:
    """Leaves out lists, dictionaries and other objects, in which a script as often gathers what happens."""
    parameters = inspect.signature(factory).parameters.values()
    variables = {one.name: one.default for one in parameters} | closed_over(factory)
    return {name: one for name, one in variables.items() if isinstance(one, str | float | int) or _fields_of(one)}


def _fields_of(value: Any) -> dict[str, Any]:
    """Returns the fields of an object that is made to hold settings: a dataclass, a namespace or Pydantic's model."""
    if isinstance(value, type):
        return {}
    if dataclasses.is_dataclass(value):
        return {one.name: getattr(value, one.name, None) for one in dataclasses.fields(value) if one.init}
    is_plain = isinstance(value, SimpleNamespace | argparse.Namespace) or hasattr(type(value), "__pydantic_fields__")
    return dict(vars(value)) if is_plain else {}


def _flattened(options: Mapping[Any, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in options.items():
        if (fields := value if isinstance(value, Mapping) else _fields_of(value)) and prefix.count(".") < _DEEPEST:
            yield from _flattened(fields, f"{prefix}{key}.")
        elif not (isinstance(value, dict | list | set) and not value):  # an empty one is there to be filled
            yield f"{prefix}{key}", value


def _is_credential(name: str, value: Any) -> bool:
    """Goes by the name where that is plain, as `api_key` is. Otherwise, as for `sort_key`, it goes by the value."""
    if _CREDENTIAL.search(name) and not _NO_CREDENTIAL.search(name):
        return True
    return bool(_MAY_BE_CREDENTIAL.search(name) and isinstance(value, str) and _LIKE_A_KEY.fullmatch(value))


def _without_credentials(value: Any) -> Any:
    if not (isinstance(value, str) and re.match(r"\w+://[^\[\s]|\w+://\[[\w:]+\]", value)):
        return value
    url = urlsplit(value)
    query = [(name, one) for name, one in parse_qsl(url.query) if name != "key" and not _is_credential(name, one)]
    return [url.scheme, url.netloc.rpartition("@")[2], url.path.rstrip("/"), query]


def _reads_base_url(implementation: Any) -> bool:
    """Returns whether it is a bundled model's actor, or code that may well ask the server of OPENAI_BASE_URL."""
    if isinstance(implementation, str) and implementation.startswith(("llm:", "react:")):
        return True
    kind = getattr(implementation, "func", implementation)
    if any(base.__module__.startswith("trialyard.agents.llm") for base in getattr(kind, "__mro__", ())):
        return True
    return any(re.search(r"(?i)openai|LLMActor|ReActActor", code) for code in Sources(implementation).modules.values())
