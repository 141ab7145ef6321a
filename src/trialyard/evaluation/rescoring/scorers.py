"""Defines what scores a stored game, and makes that of a user's function."""

import asyncio
import inspect
import traceback
from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

from trialyard._util.imports import import_object, is_users_file
from trialyard.errors import ContractError, InputError, brief, describe
from trialyard.evaluation.rescoring.stored_game import StoredGame
from trialyard.service.actor import Unavailable
from trialyard.service.threads import threaded
from trialyard.service.tools.scores import Scores, named_scores
from trialyard.spec.participants import name_of
from trialyard.spec.tasks import ScoreError


class Marks(NamedTuple):
    """The scores of one agent in one game, with the reasons for them."""

    scores: Scores
    comment: str = ""


class Scorer(Protocol):
    """Scores stored games, several at a time."""

    name: str
    cost: float | None

    async def mark(self, game: StoredGame) -> Marks:
        """Scores a game. Raises ScoreError if it cannot be scored, and Unavailable for an outage that is no game's."""


class FunctionScorer:
    """Scores games with a user's function.

    A plain `def` is called for one game at a time, since it need not be safe on threads. It still has a thread of its
    own, so that it may block or use a client.
    """

    cost: float | None = None

    def __init__(self, scorer: str | Callable[[StoredGame], Any]) -> None:
        self.name = name_of(scorer)
        function = import_object(scorer) if isinstance(scorer, str) else scorer
        _check_function(function, self.name)
        self._function = function
        self._one_at_a_time = asyncio.Lock()

    async def mark(self, game: StoredGame) -> Marks:
        try:
            returned = await self._call(game)
        except Unavailable as error:
            if error.cause:  # the problem lies in this game alone
                raise ScoreError(f"{error.cause}: {error}") from None
            raise
        except (Exception, SystemExit) as error:
            raise ScoreError(f"{self.name} raised {describe(error)}{_place_of(error)}") from None
        try:
            return Marks(named_scores(returned))
        except ContractError as error:
            raise ScoreError(str(error)) from None

    async def _call(self, game: StoredGame) -> Any:
        def scorer() -> Any:
            return self._function(game)

        if inspect.iscoroutinefunction(self._function):
            return await scorer()
        async with self._one_at_a_time:
            returned = await threaded(scorer)()
        return await returned if inspect.isawaitable(returned) else returned


def _check_function(function: Any, name: str) -> None:
    """Refuses a scorer that cannot be called with a game, before it fails on every one."""
    if not callable(function):
        raise InputError(f"a scorer is a function, or its name as module:function, and not {brief(function)}")
    try:
        inspect.signature(function).bind(None)
    except TypeError:
        raise InputError(f"the scorer {name} must take one argument, which is the game") from None
    except ValueError:  # a built-in need not tell its arguments
        return


def _place_of(error: BaseException) -> str:
    """Returns the words for the last line of the user's own that an exception passed, if there is one."""
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if is_users_file(frame.filename)]
    return f" ({frames[-1].filename}:{frames[-1].lineno})" if frames else ""
