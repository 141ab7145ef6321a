"""Works out whether an actor reads legal actions, text or images, so that nobody computes them in vain."""

import inspect
import sys
import sysconfig
from collections.abc import Iterator
from types import CodeType, FunctionType, ModuleType

AIDS = frozenset({"legal_actions", "text", "image"})
_INSTALLED = tuple(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))


def mentioned_aids(actor_class: type) -> frozenset[str]:
    """The aids named in a class's code, or in the functions and classes of its own project that it refers to.

    A needless guess costs some computing. A missed one is an error that says to set `uses`.
    """
    packages = {base.__module__.partition(".")[0] for base in actor_class.__mro__} - {"trialyard", "builtins"}
    names: set[str] = set()
    seen: set[int] = set()
    pending: list[object] = [actor_class]
    while pending:
        item = pending.pop()
        if id(item) in seen:
            continue
        seen.add(id(item))
        if isinstance(item, type):
            pending += [member for base in item.__mro__ for member in vars(base).values()]
        elif isinstance(item, staticmethod | classmethod):
            pending.append(item.__func__)
        elif isinstance(item, property):
            pending.append(item.fget)
        elif isinstance(item, FunctionType):
            words = set(_words(item.__code__))
            names |= words
            pending += [found for found in _referred(item, words) if _is_own(found, packages)]
            pending.append(getattr(item, "__wrapped__", None))
    return AIDS & names


def _words(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _words(constant)


def _referred(function: FunctionType, words: set[str]) -> Iterator[object]:
    found = [function.__globals__[word] for word in words if word in function.__globals__]
    for cell in function.__closure__ or ():
        try:
            found.append(cell.cell_contents)
        except ValueError:  # a variable that is not assigned yet
            continue
    for value in found:
        if isinstance(value, ModuleType):
            yield from (vars(value)[word] for word in words if word in vars(value))
        else:
            yield value


def _is_own(value: object, packages: set[str]) -> bool:
    if not (inspect.isclass(value) or inspect.isfunction(value)):
        return False
    package = (value.__module__ or "").partition(".")[0]
    file = getattr(sys.modules.get(value.__module__), "__file__", None)
    return package in packages or (package != "trialyard" and file is not None and not file.startswith(_INSTALLED))
