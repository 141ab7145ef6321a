"""A game of strings, which needs no .proto and no trial file."""

from collections.abc import Sequence
from typing import Any

from trialyard.errors import InputError
from trialyard.limits import ACTORS
from trialyard.service.declared_game import DeclaredGame, are_names
from trialyard.spec.schema_spec import numbered_seats, schema_spec
from trialyard.spec.spec import Spec


class TextGame(DeclaredGame):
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
    raw_replies: bool = False

    @classmethod
    def _declare(cls) -> Spec:
        counts = cls.players[: ACTORS.value] if isinstance(cls.players, range) else ()
        players: Any = counts[0] if counts else cls.players
        if type(players) is int:
            players = numbered_seats(players)
        if not (players and are_names(players)):
            raise InputError(f"players is a number, a range or a list of names, not {cls.players!r}")
        cls._check_declared(players)
        return schema_spec(
            players, judges=cls.judges, raw_replies=bool(cls.raw_replies), config=cls.settings, player_counts=counts
        )
