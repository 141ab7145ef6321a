"""Finds the settings that were changed after a game was made, as by `env.unwrapped.gravity = 1`.

The game is compared with a twin that is made from its recipe. That is done only for the games of a few libraries, since
making any other a second time may have effects.
"""

import dis
import functools
import inspect
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

from trialyard.games.adapters.recipes.constructors import is_same
from trialyard.games.adapters.recipes.recipe import Recipe
from trialyard.service.generators import Generators

_LIBRARIES = ("gymnasium", "minigrid", "mo_gymnasium", "mpe2", "pettingzoo")
_SETTINGS = (bool, int, float, str, np.generic, np.ndarray)


def may_have_twin(game: Any) -> bool:
    """Returns whether an unwrapped game is of a library whose games can be made with no effects."""
    return type(game).__module__.partition(".")[0] in _LIBRARIES


def make_twin(make: Callable[[], Any]) -> Any:
    """Makes a twin, without repeating the game's warnings or drawing from the program's random generators.

    A twin is never closed, since that may shut down what it shares with the game, such as pygame.
    """
    with warnings.catch_warnings(action="ignore"):
        return Generators(0).call(make)


def note_changes(recipe: Recipe, game: Any, twin: Any) -> None:
    """Notes as missing each number, text, array or method in which an unwrapped game differs from its twin."""
    kind: Any = type(game)
    state = _assigned_in_play(kind)
    for name, value in vars(game).items():
        usual = inspect.getattr_static(twin, name, None)
        is_setting = isinstance(usual, _SETTINGS) or (name not in vars(twin) and inspect.isfunction(usual))
        if is_setting and name not in state and name != "render_mode" and not is_same(value, usual):
            recipe.missing.append(f"the changed attribute {name}")


@functools.cache
def _assigned_in_play(kind: type) -> set[str]:
    """Returns the attributes that a class assigns elsewhere than in `__init__`, which are no settings."""
    names = set()
    for base in kind.__mro__:
        for name, member in vars(base).items():
            function = member.fset if isinstance(member, property) else member
            if inspect.isfunction(function) and name != "__init__":
                names |= {one.argval for one in dis.get_instructions(function) if one.opname == "STORE_ATTR"}
    return names
