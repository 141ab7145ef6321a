"""Decides whether this process may run the code that a record names.

A record is trusted only if its trial was started in-process, on a store that this process has opened itself. Otherwise
anyone who can start a trial could have this process import a module, or call a URL.
"""

import json
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from trialyard import pb
from trialyard._util.imports import import_object
from trialyard.core.params import DIALLED
from trialyard.errors import InputError
from trialyard.runtime.names.resolve import (
    ACTOR_PREFIXES,
    ACTORS,
    ENVIRONMENT_PREFIXES,
    ENVIRONMENTS,
    TASK_GAMES,
    split_prefix,
)
from trialyard.spec.document import plain
from trialyard.spec.notation import HARNESS, option_paths, parse_who, with_recorded_options
from trialyard.spec.registries import registering_module
from trialyard.spec.spec_file import TIMEOUTS
from trialyard.spec.wrappers import has_harmless_wrappers

_LIBRARIES = ("gymnasium", "pettingzoo", "textarena")


def find_environment(recorded: pb.ParticipantParams, *, trusted: bool) -> str:
    """Returns the name by which a recorded environment is made again. Raises InputError if it may not be."""
    name = recorded.implementation
    options = with_recorded_options({}, recorded, trusted=trusted)
    prefix, code = split_prefix(name)
    if trusted and _is_module(recorded.registered_by):
        if prefix == "gymnasium":  # in this form, workers find it too
            return f"{prefix}:{recorded.registered_by}:{code}"
        import_object(f"{recorded.registered_by}:__name__")
    # Any record may name a game that a library has registered, but only a trusted record may give it arguments.
    is_registered = prefix in ENVIRONMENT_PREFIXES and ":" not in code and (trusted or not options)
    is_found = prefix == "openenv" or _is_in_this_folder(code) or _is_registered_on_import(prefix, code)
    is_bundled = name in ENVIRONMENTS and (trusted or name not in TASK_GAMES)  # a task may hold commands
    if not (is_bundled or is_registered or (trusted and is_found)):
        raise InputError(f"the environment '{name}' cannot be found from the record alone: name it with --environment")
    return name


def is_harmless(recorded: pb.ParticipantParams) -> bool:
    """Returns whether a recorded game is bundled or a library's own, so that playing it again has no effects."""
    name = recorded.implementation
    prefix, code = split_prefix(name)
    is_a_librarys = prefix in _LIBRARIES and ":" not in code.removeprefix("ale_py:ALE/")
    registered_by = recorded.registered_by or registering_module(name)
    is_added = registered_by.partition(".")[0] not in ("", "ale_py")  # to the library's registry, by other code
    if recorded.endpoint.startswith(DIALLED):
        return False
    if recorded.options and _has_foreign_wrappers(recorded.options):
        return False
    return (name in ENVIRONMENTS and name not in TASK_GAMES) or (is_a_librarys and not is_added)


def actor_arguments(recorded: pb.ParticipantParams, config_fields: Iterable[str], *, trusted: bool) -> dict[str, Any]:
    """Returns the arguments with which a recorded actor's class is made again.

    The record keeps them only in the actor's label, as in `llm:MODEL?temperature=0`. The label's other options belong
    to the seat, such as its deadlines and the `config_fields`, and are left out.

    Raises InputError if the actor may not be made from this record, or if the label lacks one of its arguments.
    """
    name = recorded.implementation
    remedy = f"say who plays '{recorded.name}', with --actor or actors="
    if name.startswith(HARNESS):  # a store may have come from anyone, and a command needs no file of the user's own
        raise InputError(f"the command of '{name}' is never run from a record: {remedy}")
    if not (name in ACTORS or (trusted and (split_prefix(name)[0] in ACTOR_PREFIXES or _is_in_this_folder(name)))):
        raise InputError(f"the actor '{name}' cannot be found from the record alone: {remedy}")
    label = re.sub(r"#\d+$", "", recorded.label)  # an evaluation numbers equal labels
    in_label = plain(parse_who(label).options) if label.startswith(f"{name}?") else {}
    if left_out := [path for path in recorded.unrecorded_options if path not in option_paths(in_label)]:
        raise InputError(f"the record leaves out the option {left_out[0]} of '{name}': {remedy}")
    seat_settings = {"optional", *TIMEOUTS, *config_fields}
    if recorded.weights:
        seat_settings.add("weights")
    return {key: value for key, value in in_label.items() if key not in seat_settings}


def _has_foreign_wrappers(options: str) -> bool:
    """Returns whether recorded arguments name a wrapper that may have effects, or cannot be read."""
    try:
        return not has_harmless_wrappers(json.loads(options))
    except (ValueError, AttributeError, RecursionError):
        return True


def _is_in_this_folder(code: str) -> bool:
    """Returns whether `code` is a `module:Class` whose module is a file in or below the working folder."""
    module = code.partition(":")[0].removesuffix(".py").replace(".", "/").lstrip("/")
    return ":" in code and Path(f"{module}.py").is_file()


def _is_registered_on_import(prefix: str, code: str) -> bool:
    """Returns whether a game is Gymnasium's `module:Name-v0`, which calls nothing but what the module registers."""
    module, colon, game = code.partition(":")
    return prefix == "gymnasium" and bool(colon) and _is_module(module) and not game.isidentifier()


def _is_module(name: str) -> bool:
    """Returns whether a name has the form of a module's. `__main__` does not count, since importing it runs it."""
    return all(part.isidentifier() and part != "__main__" for part in name.split("."))
