"""Keeps TextArena's code from downloading, and from drawing from the process's own random generators."""

import contextlib
import functools
import importlib
from collections.abc import Iterator
from contextvars import ContextVar
from typing import Any

from trialyard.service.generators import Generators, redirect_global_generators

_is_textarenas = ContextVar("textarena", default=False)


@contextlib.contextmanager
def isolated(generators: Generators) -> Iterator[None]:
    """Runs TextArena's code with these generators, and with no downloads."""
    token = _is_textarenas.set(True)
    try:
        with generators:
            yield
    finally:
        _is_textarenas.reset(token)


def import_isolated(module_name: str) -> Any:
    """Imports one of TextArena's games, or one that its user has registered."""
    _intercept_downloads()
    redirect_global_generators()
    with isolated(Generators(0)):
        imported = importlib.import_module(module_name)
    redirect_global_generators()  # for NumPy, if the game has imported it
    return imported


@functools.cache
def _intercept_downloads() -> None:
    """Makes `nltk.download` do nothing while TextArena's code runs.

    The word games call it as they are imported, even for data that is there already.
    """
    nltk: Any = importlib.import_module("nltk")
    download = nltk.download

    def intercepted(*arguments: Any, **options: Any) -> Any:
        return True if _is_textarenas.get() else download(*arguments, **options)

    nltk.download = intercepted
