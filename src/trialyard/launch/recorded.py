"""Which of the code that a record names this process may run.

A record is trusted only if its trial was started in-process, on a store that this process has opened itself. Otherwise
anyone who can start a trial could have it import a module, or call a URL.
"""

from pathlib import Path

from trialyard import pb
from trialyard.errors import InputError
from trialyard.launch.resolve import ENVIRONMENT_PREFIXES, ENVIRONMENTS, split_prefix


def check_environment(recorded: pb.ParticipantParams, *, trusted: bool) -> None:
    name = recorded.implementation
    if left_out := ", ".join(recorded.unrecorded_options):
        raise InputError(f"the record leaves out {left_out}, which may be secret: name '{name}?...' with --environment")
    prefix, code = split_prefix(name)
    is_registered = prefix in ENVIRONMENT_PREFIXES and ":" not in code and (trusted or recorded.options in ("", "{}"))
    if not (name in ENVIRONMENTS or is_registered or (trusted and (prefix == "openenv" or _is_in_this_folder(code)))):
        raise InputError(f"the environment '{name}' cannot be found from the record alone: name it with --environment")


def _is_in_this_folder(code: str) -> bool:
    module = code.partition(":")[0].removesuffix(".py").replace(".", "/").lstrip("/")
    return ":" in code and Path(f"{module}.py").is_file()
