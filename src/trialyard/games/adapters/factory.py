"""A game that is given as a Python object: a function that makes it, or the environment itself."""

import sys
from collections.abc import Callable
from typing import Any

from trialyard.errors import InputError, describe
from trialyard.games.adapters.base import Adapter
from trialyard.games.adapters.gymnasium import GymnasiumGame
from trialyard.games.adapters.pettingzoo import PettingZooGame
from trialyard.service.generators import Generators, redirect_global_generators

_DECLARED = ("competitive", "forfeit_reward", "win_reward", "replayable")


def is_environment(source: object) -> bool:
    return hasattr(source, "reset") and not isinstance(source, type)


class AdaptedFactory:
    """Makes an adapter around each environment. The first, which was made to read the spaces, is played too."""

    def __init__(self, source: Callable[[], Any] | Any) -> None:
        self.source, self.is_single = source, is_environment(source)
        if not (self.is_single or callable(source)):
            raise InputError(
                f"a game is a name, a trial file, a factory or an environment, not {type(source).__name__}"
            )
        redirect_global_generators(source)
        generators = Generators(0)
        try:
            env = self._first = source if self.is_single else generators.call(source)
        except Exception as error:
            raise InputError(f"cannot make the environment: {describe(error)}") from error
        pettingzoo: Any = sys.modules.get("pettingzoo")
        is_multi_agent = pettingzoo and isinstance(env, pettingzoo.AECEnv | pettingzoo.ParallelEnv)
        self._kind: type[Adapter] = PettingZooGame if is_multi_agent else GymnasiumGame
        self.__name__ = self._name_for(env)
        adapter = self._adapter()
        self.spec = adapter.describe()
        self._declared = {name: getattr(adapter, name) for name in _DECLARED}
        self._first = None if generators.were_used else env  # then each trial's own generators must make its game
        if self._first is None:
            adapter.close()

    def __call__(self) -> Adapter:
        adapter = self._adapter()
        vars(adapter).update(self._declared)
        return adapter

    def __reduce__(self) -> tuple[Any, ...]:
        return AdaptedFactory, (self.source,)

    def _adapter(self) -> Adapter:
        adapter = self._kind(self.__name__)
        adapter.use_factory(self._make)
        return adapter

    def _make(self) -> Any:
        first, self._first = self._first, None
        return first if first is not None else self.source if self.is_single else self.source()

    def _name_for(self, env: Any) -> str:
        """A factory that can be imported is recorded so that a replay finds it."""
        module, name = getattr(self.source, "__module__", ""), getattr(self.source, "__qualname__", "")
        if not self.is_single and module != "__main__" and getattr(sys.modules.get(module), name, None) is self.source:
            return f"{self._kind.extra}:{module}:{name}"
        return str(getattr(getattr(env, "spec", None), "id", None) or type(getattr(env, "unwrapped", env)).__name__)
