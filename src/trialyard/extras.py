"""Imports what may not be there: optional packages, and users' own modules."""

import importlib
import importlib.util
import os
import re
import shlex
import sys
import traceback
from typing import Any

from trialyard.errors import InputError, choose_from, describe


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


def import_object(path: str) -> Any:
    """`module:name`, looked for in the current folder first."""
    module_name, _, attribute = path.partition(":")
    module_name = module_name.removeprefix("./").removesuffix(".py").replace("/", ".")
    if not (module_name.strip(".") and attribute) or module_name.startswith("."):
        raise InputError(f"cannot read '{path}': write module:Class, with a module in or below the current folder")
    if not module_name.startswith("trialyard.") and os.getcwd() not in sys.path:
        sys.path.insert(0, os.getcwd())
    try:
        module = importlib.import_module(module_name)
    except InputError:
        raise
    except ModuleNotFoundError as error:
        raise InputError(f"cannot import '{module_name}' from {os.getcwd()}: {error}") from None
    except SyntaxError as error:
        raise InputError(error.msg, file=error.filename, line=error.lineno) from None
    except Exception as error:
        place = traceback.extract_tb(error.__traceback__)[-1]
        raise InputError(
            f"importing '{module_name}' raised {describe(error)}", file=place.filename, line=place.lineno
        ) from error
    if not hasattr(module, attribute):
        own = [name for name, value in vars(module).items() if getattr(value, "__module__", None) == module_name]
        raise InputError(f"'{module_name}' has no '{attribute}'; {choose_from(attribute, own)}")
    return getattr(module, attribute)
