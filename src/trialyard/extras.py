"""Says how to install an optional package that is missing."""

import importlib
import importlib.util
import re
import shlex
import sys

from trialyard.errors import InputError


def require(module: str, extra: str) -> None:
    if module not in sys.modules and importlib.util.find_spec(module) is None:
        raise missing_extra(module, extra)


def missing_extra(module: str, extra: str) -> InputError:
    """The command names the packages themselves, since no index has one called trialyard."""
    from importlib.metadata import requires

    wanted = [
        line.partition(";")[0].strip()
        for line in requires("trialyard") or ()
        if re.search(rf"extra == .{extra}.", line)
    ]
    command = shlex.join([sys.executable, "-m", "pip", "install", *wanted])
    return InputError(f"this needs '{module}', from the extra trialyard[{extra}]. Install it with: {command}")
