"""Which of the code that a record names this process may run.

A record is trusted only if its trial was started in-process, on a store that this process has opened itself. Otherwise
anyone who can start a trial could have it import a module, or call a URL.
"""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from trialyard import pb
from trialyard.errors import InputError
from trialyard.launch.resolve import ACTOR_PREFIXES, ACTORS, ENVIRONMENT_PREFIXES, ENVIRONMENTS, split_prefix
from trialyard.spec.document import plain
from trialyard.spec.notation import option_paths, parse_who
from trialyard.spec.spec_file import TIMEOUTS


def check_environment(recorded: pb.ParticipantParams, *, trusted: bool) -> None:
    name = recorded.implementation
    if left_out := ", ".join(recorded.unrecorded_options):
        raise InputError(f"the record leaves out {left_out}, which may be secret: name '{name}?...' with --environment")
    prefix, code = split_prefix(name)
    is_registered = prefix in ENVIRONMENT_PREFIXES and ":" not in code and (trusted or recorded.options in ("", "{}"))
    if not (name in ENVIRONMENTS or is_registered or (trusted and (prefix == "openenv" or _is_in_this_folder(code)))):
        raise InputError(f"the environment '{name}' cannot be found from the record alone: name it with --environment")


def actor_arguments(recorded: pb.ParticipantParams, config_fields: Iterable[str], *, trusted: bool) -> dict[str, Any]:
    """Those of its class, which only its label can have kept."""
    name, remedy = recorded.implementation, f"say who plays '{recorded.name}', with --actor or actors="
    if not (name in ACTORS or (trusted and (split_prefix(name)[0] in ACTOR_PREFIXES or _is_in_this_folder(name)))):
        raise InputError(f"the actor '{name}' cannot be found from the record alone: {remedy}")
    label = re.sub(r"#\d+$", "", recorded.label)  # an evaluation numbers equal labels
    shown = plain(parse_who(label).options) if label.startswith(f"{name}?") else {}
    if left_out := [path for path in recorded.unrecorded_options if path not in option_paths(shown)]:
        raise InputError(f"the record leaves out the option {left_out[0]} of '{name}': {remedy}")
    seats_own = {"optional", *TIMEOUTS, *config_fields, *["weights"] * bool(recorded.weights)}
    return {key: value for key, value in shown.items() if key not in seats_own}


def _is_in_this_folder(code: str) -> bool:
    module = code.partition(":")[0].removesuffix(".py").replace(".", "/").lstrip("/")
    return ":" in code and Path(f"{module}.py").is_file()
