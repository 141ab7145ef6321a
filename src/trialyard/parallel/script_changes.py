"""Gives a worker the user's modules and classes as the script has left them.

A worker imports those modules afresh and does not run the script, so it would miss a change such as
`agents.Mine.depth = 3`. The run's own process lists the attributes with `attributes_of`, and the worker calls `apply`.
"""

import importlib
import inspect
import pickle
import sys
from collections.abc import Callable, Iterable, Iterator
from enum import Enum
from types import FunctionType, ModuleType
from typing import Any, NamedTuple

from trialyard._util.sources import SCRIPT, attributes_set_by_script
from trialyard.errors import InputError, describe

Dump = Callable[[object], bytes]
_MISSING = object()
# Random generators are not sent. Each worker must have its own, or all would draw the same numbers.
_GENERATORS = ("Random", "SystemRandom", "Generator", "RandomState")


class Attribute(NamedTuple):
    """A variable of a user's module or an attribute of a class in it, with its value in the run's own process."""

    module: str
    owner: str
    """The name of a class in that module, or empty for the module itself."""
    name: str
    type_name: str
    pickled: bytes | None
    """The value's pickle, or None if it cannot be pickled. Only its type can then be compared."""
    is_assigned: bool
    """Whether the script sets an attribute of this name, in which case a worker's own value is no substitute."""

    def __str__(self) -> str:
        return ".".join(filter(None, (self.module, self.owner, self.name)))


def attributes_of(modules: Iterable[str], dump: Dump) -> Iterator[Attribute]:
    """Yields the attributes of the named modules and of their classes. A module that is not imported is skipped."""
    assigned = attributes_set_by_script()
    for name in modules:
        module = sys.modules.get(name)
        if name == SCRIPT or module is None:
            continue
        for owner, holder in [("", module), *_classes_in(module, name, "")]:
            for key, value in list(vars(holder).items()):
                if _may_be_set(key, value, holder):
                    yield Attribute(
                        module=name,
                        owner=owner,
                        name=key,
                        type_name=type(value).__name__,
                        pickled=_pickled(value, dump),
                        is_assigned=key in assigned,
                    )


def _classes_in(holder: object, module: str, prefix: str) -> Iterator[tuple[str, object]]:
    """Yields the module's classes that are in `holder`, and their nested classes, each after its dotted name."""
    for key, value in list(vars(holder).items()):
        if _is_class_of(value, module) and (not prefix or value.__qualname__ == prefix + key):
            yield prefix + key, value
            yield from _classes_in(value, module, f"{prefix}{key}.")


def apply(attributes: Iterable[Attribute], dump: Dump) -> None:
    """Sets each attribute whose value differs in this process. Raises InputError if such a value could not be sent."""
    for attribute in attributes:
        try:
            module = importlib.import_module(attribute.module)
        except Exception as error:
            raise InputError(f"cannot import '{attribute.module}': {describe(error)}") from None
        holder: Any = module
        for name in filter(None, attribute.owner.split(".")):
            holder = getattr(holder, name, None)
        if holder is None:  # the script made the class, so the class is pickled whole with its attributes
            continue
        own = vars(holder).get(attribute.name, _MISSING)
        if attribute.pickled is None:
            _check_same_type(attribute, own)
        elif own is _MISSING or _pickled(own, dump) != attribute.pickled:
            _set(holder, attribute, own)


def _set(holder: object, attribute: Attribute, own: Any) -> None:
    """Gives an attribute of `holder` the script's value, in place of the worker's value `own`."""
    try:
        value = pickle.loads(attribute.pickled or b"")
    except Exception as error:
        raise InputError(f"cannot load {attribute}, as your script has left it: {describe(error)}") from None
    if type(own) is type(value) and isinstance(own, dict | set | list):  # in place, since other modules may share it
        own.clear()
        if isinstance(own, list):
            own.extend(value)
        else:
            own.update(value)
    else:
        setattr(holder, attribute.name, value)


def _check_same_type(attribute: Attribute, own: object) -> None:
    """Raises InputError unless the worker's value `own` can stand in for a value that could not be pickled."""
    if attribute.is_assigned or own is _MISSING or type(own).__name__ != attribute.type_name:
        raise InputError(
            f"your script has set {attribute} to a {attribute.type_name}, which cannot be sent to a worker. "
            "Make it when its module is imported, or in the class"
        )


def _is_class_of(value: object, module: str) -> bool:
    """Returns whether a value is a class that the module defines, other than an enum, whose members cannot be set."""
    return isinstance(value, type) and value.__module__ == module and not issubclass(value, Enum)


def _may_be_set(name: str, value: object, holder: object) -> bool:
    """Returns whether the script may have set an attribute, which is then sent.

    That leaves out modules, random generators, the attributes that Python itself made, and the functions and classes
    that are still where they were defined.
    """
    if isinstance(value, ModuleType) or type(value).__name__ in _GENERATORS or name.startswith(("_abc_", "@")):
        return False
    # The function within a static or class method, a property or a partial; or else the value itself.
    inner = getattr(value, "__func__", None) or getattr(value, "fget", None) or getattr(value, "func", value)
    if name.startswith("__") and not isinstance(inner, FunctionType):
        return False
    if isinstance(inner, FunctionType) and inner.__globals__.get("__name__") == SCRIPT:
        return True  # the script defined it, even if it has taken the name of the function that it wraps
    if isinstance(inner, FunctionType | type):
        prefix = f"{holder.__qualname__}." if isinstance(holder, type) else ""
        home = holder.__module__ if isinstance(holder, type) else getattr(holder, "__name__", "")
        is_where_defined = inner.__module__ == home and inner.__qualname__ == prefix + name
        return not (name.startswith("__") or is_where_defined)
    return not inspect.ismemberdescriptor(value)


def _pickled(value: object, dump: Dump) -> bytes | None:
    """Returns the pickle of a value, or None if it cannot be pickled."""
    try:
        return dump(value)
    except Exception:
        return None  # `apply` refuses it, unless the worker's import has made a value of the same type
