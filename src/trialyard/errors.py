"""What Trialyard raises, and how it words a mistake."""

import difflib
from collections.abc import Iterable

_LONGEST_COMPARED = 200  # finding the nearest name takes time that grows faster than the word


class Error(Exception):
    """The root of Trialyard's exceptions."""


class InputError(Error, ValueError):
    """A mistake in a file, an argument or a trial's parameters."""

    def __init__(self, cause: str, *, file: str | None = None, line: int | None = None) -> None:
        place = "".join(f"{part}:" for part in (file, line) if part) if file else ""
        super().__init__(f"{place} {cause}" if place else cause)
        self.cause = cause
        self.file = file
        self.line = line


class NotFoundError(InputError):
    """There is no such trial, or no such weights."""


class AccessError(InputError):
    """A token or ticket is missing or wrong, or does not allow this."""


class LimitError(Error):
    """The orchestrator has as many trials as it may."""


class UnreachableError(Error):
    """The orchestrator could not be reached, or was lost."""


class StoreError(Error):
    """The store could not be read or written."""


class DamagedTrialError(StoreError):
    """What the store has of one trial cannot be read."""


class ContractError(Error):
    """An environment or actor did something that the trial does not allow."""


class MalformedTurnError(ContractError):
    """What the environment sent does not parse, which is its fault."""


def choose_from(word: object, known: Iterable[str]) -> str:
    """The second half of a sentence about an unknown name: the nearest known one, and the list."""
    names = list(known)
    if not names:
        return "there are none"
    by_lower_case = {name.lower(): name for name in names}
    near = difflib.get_close_matches(str(word)[:_LONGEST_COMPARED].lower(), by_lower_case, n=1)
    listed = ", ".join(names[:20]) + (", ..." if len(names) > 20 else "")
    return f"did you mean '{by_lower_case[near[0]]}'? Known: {listed}" if near else f"known: {listed}"


def describe(error: BaseException) -> str:
    """An exception in one phrase. Ours speak for themselves; others need their type."""
    if isinstance(error, BaseExceptionGroup) and len(error.exceptions) == 1:  # as from a task group
        return describe(error.exceptions[0])
    if isinstance(error, Error):
        return str(error)
    return f"{type(error).__name__}: {error}" if str(error) else type(error).__name__


def brief(value: object) -> str:
    """A user's value, short enough for an error."""
    text = " ".join(repr(value).split())
    return text if len(text) <= 120 else f"{text[:120]}..."
