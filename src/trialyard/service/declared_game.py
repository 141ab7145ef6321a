"""Makes the spec of a game whose class declares it, so that it needs no .proto and no trial file."""

import functools
import inspect
from collections.abc import Awaitable, Mapping, Sequence

from trialyard.core.params import check_name
from trialyard.errors import InputError
from trialyard.service.environment import NOTHING, Environment
from trialyard.spec.spec import Spec


class DeclaredGame(Environment):
    """The base of `TextGame` and `ToolGame`, which document its attributes."""

    judges: Sequence[str] = ()
    settings: Mapping[str, str | int | float | bool] = NOTHING

    def rules(self) -> str | Awaitable[str]:
        """Returns the docstring of the game's class, or else of the nearest game that it derives from."""
        for kind in type(self).__mro__:
            is_a_base = kind.__module__.startswith("trialyard.service.")
            if issubclass(kind, DeclaredGame) and not is_a_base and kind.__doc__:
                return inspect.cleandoc(kind.__doc__)
        return ""

    @classmethod
    def _declare(cls) -> Spec:
        """Returns the spec that the class declares."""
        raise NotImplementedError

    @classmethod
    def _check_declared(cls, players: Sequence[str]) -> None:
        """Refuses wrong judges or settings, and a seat's name that is not allowed or is used twice."""
        if not are_names(cls.judges):
            raise InputError(f"judges is a list of names, not {cls.judges!r}")
        if not isinstance(cls.settings, Mapping):
            raise InputError("settings is a dictionary of each setting's default")
        seats = [*players, *cls.judges]
        for name in seats:
            check_name(name)
            if seats.count(name) > 1:
                raise InputError(f"two seats are named '{name}'")


def is_declared_game(what: object) -> bool:
    """Returns whether something is a subclass of `TextGame` or `ToolGame`."""
    return isinstance(what, type) and issubclass(what, DeclaredGame)


@functools.lru_cache(maxsize=64)
def spec_of_game(game: type[DeclaredGame]) -> Spec:
    """Returns the spec that a game's class declares. Raises InputError for a mistake in the class."""
    try:
        return game._declare()
    except InputError as error:
        raise InputError(f"in {game.__name__}, {error}") from None


def are_names(names: object) -> bool:
    """Returns whether something is a list or a tuple of strings."""
    return isinstance(names, list | tuple) and all(isinstance(name, str) for name in names)
