"""Tells users' own modules from libraries, imports them, and says how to install a missing optional package."""

import contextlib
import csv
import functools
import importlib
import importlib.util
import os
import re
import shlex
import sys
import traceback
from pathlib import Path
from types import ModuleType
from typing import Any

from trialyard.errors import InputError, choose_from, describe

_STANDARD_LIBRARY = Path(os.__file__).resolve().parent
_TRIALYARD = Path(__file__).resolve().parents[1]
_NOT_USERS = (f"{_STANDARD_LIBRARY}{os.sep}", f"{_TRIALYARD}{os.sep}")


def is_users_module(module: object) -> bool:
    """Returns whether a module is a script's or a project's own: not Python's, Trialyard's or a library's."""
    # An ordinary attribute look-up would make a lazy module load itself.
    names = object.__getattribute__(module, "__dict__") if isinstance(module, ModuleType) else {}
    return names.get("__name__") == "__main__" or is_users_file(names.get("__file__"))


@functools.lru_cache(maxsize=2**16)
def is_users_file(path: str | None) -> bool:
    """Returns whether a path is that of a .py file outside Python, Trialyard and the installed libraries."""
    if not path:
        return False
    real = os.path.realpath(path)
    if not real.endswith(".py") or real.startswith(_NOT_USERS):
        return False
    if not {"site-packages", "dist-packages"}.isdisjoint(real.split(os.sep)):
        return False
    file = Path(real)
    return not any(file.relative_to(folder).as_posix() in _installed_in(folder) for folder in file.parents)


@functools.lru_cache(maxsize=2**12)
def _installed_in(folder: Path) -> frozenset[str]:
    """Returns the relative paths of the files that an installer has put in a folder, as `pip install --target` does."""
    paths: set[str] = set()
    with contextlib.suppress(OSError, csv.Error):  # a file that no list is known to have counts as the user's
        for record in folder.glob("*.dist-info/RECORD"):
            rows = csv.reader(record.read_text("utf-8", "replace").splitlines())
            paths.update(row[0] for row in rows if row)
    return frozenset(paths)


def module_name_in(path: str) -> str:
    """Returns the module of `module:name`, which may be written as a file's path."""
    return path.partition(":")[0].removeprefix("./").removesuffix(".py").replace("/", ".")


def import_object(path: str) -> Any:
    """Imports the object that `module:name` names, looking in the current folder first.

    Raises InputError for any failure, with the file and line at fault if the module itself raised.
    """
    module_name = module_name_in(path)
    attribute = path.partition(":")[2]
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
    except (Exception, SystemExit) as error:
        place = traceback.extract_tb(error.__traceback__)[-1]
        raise InputError(
            f"importing '{module_name}' raised {describe(error)}", file=place.filename, line=place.lineno
        ) from error
    if not hasattr(module, attribute):
        own = [name for name, value in vars(module).items() if getattr(value, "__module__", None) == module_name]
        raise InputError(f"'{module_name}' has no '{attribute}'; {choose_from(attribute, own)}")
    return getattr(module, attribute)


def require(module: str, extra: str) -> None:
    """Raises InputError if a module is not installed, and names the `extra` of Trialyard's that brings it."""
    if module not in sys.modules and importlib.util.find_spec(module) is None:
        raise missing_extra(module, extra)


def missing_extra(module: str, extra: str) -> InputError:
    """Returns the error for a missing module, with the pip command that installs its extra.

    The command names the extra's packages themselves, since no index has a package called trialyard.
    """
    from importlib.metadata import requires

    wanted = [
        line.partition(";")[0].strip()
        for line in requires("trialyard") or ()
        if re.search(rf"extra == .{extra}.", line)
    ]
    command = shlex.join([sys.executable, "-m", "pip", "install", *wanted])
    return InputError(f"this needs '{module}', from the extra trialyard[{extra}]. Install it with: {command}")
