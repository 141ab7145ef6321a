"""Gives each TextArena game random generators of its own, and keeps it from downloading.

TextArena seeds and draws from the global `random`. Saving and restoring that state around each call would race with
any other thread that draws from it, so the name `random` in TextArena's modules is replaced instead. Outside a
trial's calls the replacements pass everything on, and TextArena behaves as ever.
"""

import contextlib
import functools
import importlib
import random
import sys
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import Any


class Isolation:
    def __init__(self, seed: int) -> None:
        self.seed = seed
        self.random = random.Random(seed)

    @functools.cached_property
    def numpy_random(self) -> Any:
        return sys.modules["numpy"].random.RandomState(self.seed % 2**32)

    def reseed(self, seed: int) -> None:
        self.seed = seed
        self.random.seed(seed)
        vars(self).pop("numpy_random", None)

    @contextlib.contextmanager
    def active(self) -> Iterator[None]:
        token = _current.set(self)
        try:
            yield
        finally:
            _current.reset(token)


_current = ContextVar[Isolation | None]("textarena", default=None)


class _Redirected:
    """Stands for a module. What `own` has of the same name is used in its place."""

    def __init__(self, module: Any, own: Callable[[Isolation], Any]) -> None:
        self._module, self._own = module, own

    def __getattr__(self, name: str) -> Any:
        isolation = _current.get()
        return (isolation and getattr(self._own(isolation), name, None)) or getattr(self._module, name)


class _NumPy:
    def __init__(self, numpy: Any) -> None:
        self._numpy, self.random = numpy, _Redirected(numpy.random, lambda isolation: isolation.numpy_random)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._numpy, name)


def import_isolated(module_name: str) -> Any:
    """One of TextArena's games, or one that its user has registered."""
    _intercept_downloads()
    with Isolation(0).active():
        imported = importlib.import_module(module_name)
    numpy = sys.modules.get("numpy")
    for name, module in list(sys.modules.items()):
        if name.partition(".")[0] == "textarena" or name == module_name:
            for key, value in list(vars(module).items()):
                if value is random:
                    setattr(module, key, _Redirected(random, lambda isolation: isolation.random))
                elif numpy and value is numpy:
                    setattr(module, key, _NumPy(numpy))
    return imported


@functools.cache
def _intercept_downloads() -> None:
    """The word games download as they are imported, also what is there already."""
    nltk: Any = importlib.import_module("nltk")
    download = nltk.download

    def intercepted(*arguments: Any, **options: Any) -> Any:
        return True if _current.get() else download(*arguments, **options)

    nltk.download = intercepted
