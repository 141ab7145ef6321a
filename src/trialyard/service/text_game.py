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
    """An `Environment` whose observations and actions are strings, so that it needs no .proto and no trial file.

    A subclass's docstring is its rules. It may also set the attributes of any `Environment`, such as `competitive`.

    Example:
        class Guess(ty.TextGame):
            '''Guess my number, from 1 to 9.'''

            def reset(self, trial):
                self.secret = str(trial.rng.randint(1, 9))
                return ty.Step({"player": "Your guess?"})

            def step(self, actions):
                right = actions["player"] == self.secret
                return ty.Step({"player": "Yes." if right else "No."}, rewards={"player": right}, done=right)

        params = ty.game(Guess)

    Attributes:
        players: The number of players, a `range` of the numbers that there may be, or a list of the seats' names. 1 by
            default. Numbered seats are "player" alone, or "player_0", "player_1" and so on.
        judges: The names of seats that only watch and give feedback. Give them observations too.
        settings: The fields of `trial.config`, each with its default, as in `{"high": 9}`. A value is a `str`, `int`,
            `float` or `bool`.
        raw_replies: True if an action is a model's whole reply, and not only what follows its `<Action>`. False by
            default.
    """

    players: int | range | Sequence[str] = 1
    judges: Sequence[str] = ()
    settings: Mapping[str, str | int | float | bool] = NOTHING
    raw_replies: bool = False

    def rules(self) -> str | Awaitable[str]:
        """Returns the docstring of the game's class, or else of the nearest game that it derives from."""
        for kind in type(self).__mro__:
            if issubclass(kind, TextGame) and kind is not TextGame and kind.__doc__:
                return inspect.cleandoc(kind.__doc__)
        return ""


def is_text_game(what: object) -> bool:
    """Returns whether something is a subclass of `TextGame`."""
    return isinstance(what, type) and issubclass(what, TextGame)


@functools.lru_cache(maxsize=64)
def spec_of_game(game: Any) -> Spec:
    """Returns the spec that a `TextGame` class declares. Raises InputError for a mistake in its attributes."""
    try:
        counts = game.players[: ACTORS.value] if isinstance(game.players, range) else ()
        players: Any = counts[0] if counts else game.players
        if type(players) is int:
            players = numbered_seats(players)
        if not (players and _are_names(players)):
            raise InputError(f"players is a number, a range or a list of names, not {game.players!r}")
        if not _are_names(game.judges):
            raise InputError(f"judges is a list of names, not {game.judges!r}")
        if not isinstance(game.settings, Mapping):
            raise InputError("settings is a dictionary of each setting's default")
        seats = [*players, *game.judges]
        for name in seats:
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
