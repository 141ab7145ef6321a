"""Finds the class that a bundled name or `module:Class` means.

Only text from this process's own arguments and files comes here, never anything from the network.
"""

import functools
import importlib
import inspect
import os
import sys
import traceback
from collections.abc import Callable, Mapping
from typing import Any

from trialyard.errors import InputError, choose_from, describe

ACTORS = {
    "random": "trialyard.agents.random_actor:RandomActor",
    "human": "trialyard.agents.human:Human",
}
ENVIRONMENTS: dict[str, str] = {}
# The text after a prefix is the first argument of its class.
ACTOR_PREFIXES: dict[str, str] = {}
ENVIRONMENT_PREFIXES: dict[str, str] = {}
RESERVED = ("llm", "react", "pettingzoo", "gymnasium")


def find_factory(
    what: str | Callable[..., Any], options: Mapping[str, Any], *, is_environment: bool
) -> Callable[[], Any]:
    kind = "environment" if is_environment else "actor"
    names, prefixes = (ENVIRONMENTS, ENVIRONMENT_PREFIXES) if is_environment else (ACTORS, ACTOR_PREFIXES)
    arguments: list[str] = []
    if not isinstance(what, str):
        factory = what
    elif what in names:
        factory = import_object(names[what])
    else:
        prefix, colon, rest = what.partition(":")
        if not colon:
            raise InputError(
                f"there is no bundled {kind} '{what}'; {choose_from(what, names)}. "
                "Others are written module:Class, grpc://HOST:PORT/NAME or service:NAME"
            )
        if prefix in RESERVED and prefix not in prefixes:
            raise InputError(f"'{prefix}:' does not name an {kind}, and cannot be the name of your own module")
        factory, arguments = (
            (import_object(prefixes[prefix]), [rest]) if prefix in prefixes else (import_object(what), [])
        )
    if not (arguments or options):
        return factory
    accepted = list(inspect.signature(factory).parameters.values())[len(arguments) :]
    known = [parameter.name for parameter in accepted]
    for option in options:
        if option not in known and all(parameter.kind != parameter.VAR_KEYWORD for parameter in accepted):
            raise InputError(f"'{name_of(what)}' has no option '{option}'; {choose_from(option, known)}")
    return functools.partial(factory, *arguments, **options)


def name_of(what: str | Callable[..., Any]) -> str:
    if isinstance(what, str):
        return what
    return name_of(what.func) if isinstance(what, functools.partial) else getattr(what, "__name__", type(what).__name__)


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


def is_bundled_game(name: str) -> bool:
    return name in ENVIRONMENTS or name.partition(":")[0] in ENVIRONMENT_PREFIXES
