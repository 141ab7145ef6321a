"""Gives a worker the user's modules and classes as the script has left them, where it would import them afresh."""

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
# Each worker must have its own, or all would draw the same numbers.
_GENERATORS = ("Random", "SystemRandom", "Generator", "RandomState")


class Attribute(NamedTuple):
    module: str
    owner: str
    """The name of a class in that module, or empty for the module itself."""
    name: str
    type_name: str
    pickled: bytes | None
    """None if it cannot be pickled. Only its type can then be compared."""
    is_assigned: bool
    """The script sets an attribute of this name, so a worker's own is no substitute."""

    def __str__(self) -> str:
        return ".".join(filter(None, (self.module, self.owner, self.name)))


def attributes_of(modules: Iterable[str], dump: Dump) -> Iterator[Attribute]:
    """Yields the attributes of those of the modules that have been imported, and of their classes."""
    assigned = attributes_set_by_script()
    for name in modules:
        if name == SCRIPT or (module := sys.modules.get(name)) is None:
            continue
        for owner, holder in [("", module), *_classes_in(module, name, "")]:
            for key, value in list(vars(holder).items()):
                if _may_be_set(key, value, holder):
                    yield Attribute(name, owner, key, type(value).__name__, _pickled(value, dump), key in assigned)


def _classes_in(holder: object, module: str, prefix: str) -> Iterator[tuple[str, object]]:
    for key, value in list(vars(holder).items()):
        if _is_class_of(value, module) and (not prefix or value.__qualname__ == prefix + key):
            yield prefix + key, value
            yield from _classes_in(value, module, f"{prefix}{key}.")


def apply(attributes: Iterable[Attribute], dump: Dump) -> None:
    """Sets each attribute that differs here. Raises InputError for one that differs and could not be sent."""
    for attribute in attributes:
        try:
            module = importlib.import_module(attribute.module)
        except Exception as error:
            raise InputError(f"cannot import '{attribute.module}': {describe(error)}") from None
        holder: Any = module
        for name in filter(None, attribute.owner.split(".")):
            holder = getattr(holder, name, None)
        if holder is None:  # the script made the class, so it comes whole
            continue
        own = vars(holder).get(attribute.name, _MISSING)
        if attribute.pickled is None:
            _check_same_type(attribute, own)
        elif own is _MISSING or _pickled(own, dump) != attribute.pickled:
            _set(holder, attribute, own)


def _set(holder: object, attribute: Attribute, own: Any) -> None:
    try:
        value = pickle.loads(attribute.pickled or b"")
    except Exception as error:
        raise InputError(f"cannot load {attribute}, as your script has left it: {describe(error)}") from None
    if type(own) is type(value) and isinstance(own, dict | set | list):  # in place, since other modules may share it
        own.clear()
        own.extend(value) if isinstance(own, list) else own.update(value)
    else:
        setattr(holder, attribute.name, value)


def _check_same_type(attribute: Attribute, own: object) -> None:
    if attribute.is_assigned or own is _MISSING or type(own).__name__ != attribute.type_name:
        raise InputError(
            f"your script has set {attribute} to a {attribute.type_name}, which cannot be sent to a worker. "
            "Make it when its module is imported, or in the class"
        )


def _is_class_of(value: object, module: str) -> bool:
    return isinstance(value, type) and value.__module__ == module and not issubclass(value, Enum)


def _may_be_set(name: str, value: object, holder: object) -> bool:
    """Leaves out what Python itself put there, and the functions and classes that are where they were defined."""
    if isinstance(value, ModuleType) or type(value).__name__ in _GENERATORS or name.startswith(("_abc_", "@")):
        return False
    inner = getattr(value, "__func__", None) or getattr(value, "fget", None) or getattr(value, "func", value)
    if name.startswith("__") and not isinstance(inner, FunctionType):
        return False
    if isinstance(inner, FunctionType) and inner.__globals__.get("__name__") == SCRIPT:
        return True  # even if it has taken the name of the one that it wraps
    if isinstance(inner, FunctionType | type):
        prefix = f"{holder.__qualname__}." if isinstance(holder, type) else ""
        home = holder.__module__ if isinstance(holder, type) else getattr(holder, "__name__", "")
        return not (name.startswith("__") or (inner.__module__, inner.__qualname__) == (home, prefix + name))
    return not inspect.ismemberdescriptor(value)


def _pickled(value: object, dump: Dump) -> bytes | None:
    try:
        return dump(value)
    except Exception:
        return None  # `apply` refuses it unless the worker has made one like it
