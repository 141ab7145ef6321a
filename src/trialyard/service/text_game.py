"""A game of strings, which needs no .proto and no trial file."""

import functools
import inspect
from collections.abc import Awaitable, Mapping, Sequence
from typing import Any

from trialyard.core.params import check_name
from trialyard.errors import InputError
from trialyard.limits import ACTORS
from trialyard.service.environment import NOTHING, Environment
from trialyard.spec.schema_spec import numbered_seats, schema_spec
from trialyard.spec.spec import Spec


class TextGame(Environment):
    """An environment whose observations and actions are strings. Its docstring is its rules."""

    players: int | range | Sequence[str] = 1
    """How many there are, how many there may be, or their seats' names."""
    judges: Sequence[str] = ()
    settings: Mapping[str, str | int | float | bool] = NOTHING
    """The default of each field of `trial.config`."""
    raw_replies: bool = False
    """An action is a model's whole reply, and not only what follows its <Action>."""

    def rules(self) -> str | Awaitable[str]:
        own = (kind.__doc__ for kind in type(self).__mro__ if issubclass(kind, TextGame) and kind is not TextGame)
        return inspect.cleandoc(next(filter(None, own), ""))


def is_text_game(what: object) -> bool:
    return isinstance(what, type) and issubclass(what, TextGame)


@functools.lru_cache(maxsize=64)
def spec_of_game(game: Any) -> Spec:
    try:
        counts = game.players[: ACTORS.value] if isinstance(game.players, range) else ()
        players: Any = counts[0] if counts else game.players
        players = numbered_seats(players) if type(players) is int else players
        if not (players and _are_names(players)):
            raise InputError(f"players is a number, a range or a list of names, not {game.players!r}")
        if not _are_names(game.judges):
            raise InputError(f"judges is a list of names, not {game.judges!r}")
        if not isinstance(game.settings, Mapping):
            raise InputError("settings is a dictionary of each setting's default")
        for name in (seats := [*players, *game.judges]):
            check_name(name)
            if seats.count(name) > 1:
                raise InputError(f"two seats are named '{name}'")
        return schema_spec(
            players, judges=game.judges, raw_replies=bool(game.raw_replies), config=game.settings, player_counts=counts
        )
    except InputError as error:
        raise InputError(f"in {game.__name__}, {error}") from None


def _are_names(names: object) -> bool:
    return isinstance(names, list | tuple) and all(isinstance(name, str) for name in names)
