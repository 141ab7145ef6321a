"""Adapts a game that is given as a Python object: a function that makes it, or the environment itself."""

import sys
from collections.abc import Callable
from typing import Any

from trialyard._util.imports import is_users_module
from trialyard.errors import InputError, describe
from trialyard.games.adapters.base import Adapter
from trialyard.games.adapters.gymnasium import GymnasiumGame
from trialyard.games.adapters.pettingzoo import PettingZooGame
from trialyard.games.adapters.recipes.recipe import Recipe
from trialyard.service.generators import Generators, redirect_global_generators

_DECLARED = ("competitive", "forfeit_reward", "win_reward", "replayable")


def is_environment(source: object) -> bool:
    """Returns whether an object is an environment itself, and not a function or class that makes one."""
    return hasattr(source, "reset") and not isinstance(source, type)


class AdaptedFactory:
    """Makes an adapter around each environment that a source gives.

    The first environment is made to read the game's spaces, and is then played too.
    """

    is_named_by_recipe = False

    def __init__(self, source: Callable[[], Any] | Any) -> None:
        self.source = source
        self.is_single = is_environment(source)
        if not (self.is_single or callable(source)):
            raise InputError(
                f"a game is a name, a trial file, a factory or an environment, not {type(source).__name__}"
            )
        redirect_global_generators(source)
        generators = Generators(0)
        try:
            env = source if self.is_single else generators.call(source)
        except Exception as error:
            raise InputError(f"cannot make the environment: {describe(error)}") from error
        self._first = env
        pettingzoo: Any = sys.modules.get("pettingzoo")  # if it has not been imported, this is none of its games
        is_multi_agent = pettingzoo is not None and isinstance(env, pettingzoo.AECEnv | pettingzoo.ParallelEnv)
        self._kind: type[Adapter] = PettingZooGame if is_multi_agent else GymnasiumGame
        self.__name__ = self._name_for(env)
        adapter = self._adapter()
        self.spec = adapter.describe()
        self._declared = {name: getattr(adapter, name) for name in _DECLARED}
        # If making the game drew random numbers, each trial must make its own game with its own generators.
        self._first = None if generators.were_used else env
        if self._first is None:
            adapter.close()

    def __call__(self) -> Adapter:
        adapter = self._adapter()
        vars(adapter).update(self._declared)  # so that it need not open its environment to find these out
        return adapter

    def __reduce__(self) -> tuple[Any, ...]:
        return AdaptedFactory, (self.source,)

    def recipe_of(self, env: Any) -> Recipe | None:
        """Returns how an environment from the source was made, or None if the factory's own name should be recorded.

        A replay finds a function of the user's own by its name. One of a library's is named if nothing better is known.
        """
        from trialyard.games.adapters.recipes.finding import recipe_of

        if not self._is_importable():
            return recipe_of(env, self._kind.extra)
        if is_users_module(sys.modules[self.source.__module__]):
            return None
        recipe = recipe_of(env, self._kind.extra)
        return recipe if recipe and not recipe.missing and recipe.name.count(":") == 1 else None

    def named(self, name: str) -> "AdaptedFactory":
        """Returns a factory of the same source that is recorded under the name in its environments' recipes."""
        factory = object.__new__(AdaptedFactory)
        vars(factory).update(vars(self), __name__=name, _first=None, is_named_by_recipe=True)
        return factory

    def _is_importable(self) -> bool:
        module = getattr(self.source, "__module__", "")
        found = getattr(sys.modules.get(module), getattr(self.source, "__qualname__", ""), None)
        return not self.is_single and module != "__main__" and found is self.source

    def _adapter(self) -> Adapter:
        adapter = self._kind(self.__name__)
        adapter.use_factory(self._make)
        return adapter

    def _make(self) -> Any:
        """Returns the first environment if that is still unused, and otherwise one from the source."""
        first = self._first
        self._first = None
        if first is not None:
            return first
        return self.source if self.is_single else self.source()

    def _name_for(self, env: Any) -> str:
        """Returns the game's name for the record. An importable factory is named so that a replay finds it."""
        if self._is_importable():
            return f"{self._kind.extra}:{self.source.__module__}:{self.source.__qualname__}"
        registered_id = getattr(getattr(env, "spec", None), "id", None)
        return str(registered_id or type(getattr(env, "unwrapped", env)).__name__)
