"""The exceptions that Trialyard raises, and helpers that word their messages."""

import difflib
from collections.abc import Iterable

_LONGEST_COMPARED = 200  # finding the nearest name takes time that grows faster than the word
_MOST_LISTED = 20
_LONGEST_QUOTED = 120


class Error(Exception):
    """The base class of all of Trialyard's exceptions.

    A trial that fails raises nothing in its client: read `result.end` for that.
    """


class InputError(Error, ValueError):
    """Raised for a mistake in a file, an argument or a trial's parameters.

    Attributes:
        cause: What is wrong, without the place.
        file: The file that has the mistake, or None if it is not in a file.
        line: The line of that file, from 1, or None if it is not known.
    """

    def __init__(self, cause: str, *, file: str | None = None, line: int | None = None) -> None:
        if file and line:
            super().__init__(f"{file}:{line}: {cause}")
        elif file:
            super().__init__(f"{file}: {cause}")
        else:
            super().__init__(cause)
        self.cause = cause
        self.file = file
        self.line = line


class NotFoundError(InputError):
    """Raised when the trial or the weights that were asked for do not exist."""


class AccessError(InputError):
    """Raised when a token or ticket is missing or wrong, or does not allow the request."""


class LimitError(Error):
    """Raised when the orchestrator already has as many trials as it may."""


class UnreachableError(Error):
    """Raised when the orchestrator cannot be reached, or is lost."""


class StoreError(Error):
    """Raised when the store cannot be read or written."""


class DamagedTrialError(StoreError):
    """Raised when the store's data for one trial cannot be read."""


class ContractError(Error):
    """Raised when an environment or actor does something that the trial does not allow."""


class MalformedTurnError(ContractError):
    """Raised in an actor when its turn does not parse. The environment sent the turn, so it is the one blamed."""


def choose_from(word: object, known: Iterable[str]) -> str:
    """Returns the second half of a message about an unknown name: the nearest known name, and a list of them."""
    names = list(known)
    if not names:
        return "there are none"
    by_lower_case = {name.lower(): name for name in names}
    near = difflib.get_close_matches(str(word)[:_LONGEST_COMPARED].lower(), by_lower_case, n=1)
    listed = ", ".join(names[:_MOST_LISTED])
    if len(names) > _MOST_LISTED:
        listed += ", ..."
    if near:
        return f"did you mean '{by_lower_case[near[0]]}'? Known: {listed}"
    return f"known: {listed}"


def describe(error: BaseException) -> str:
    """Returns an exception as one phrase. Trialyard's messages speak for themselves, and others need their type."""
    if isinstance(error, BaseExceptionGroup) and len(error.exceptions) == 1:  # as from a task group
        return describe(error.exceptions[0])
    if isinstance(error, Error):
        return str(error)
    return f"{type(error).__name__}: {error}" if str(error) else type(error).__name__


def brief(value: object) -> str:
    """Returns the `repr` of a user's value, on one line and short enough for an error message."""
    text = " ".join(repr(value).split())
    return text if len(text) <= _LONGEST_QUOTED else f"{text[:_LONGEST_QUOTED]}..."
