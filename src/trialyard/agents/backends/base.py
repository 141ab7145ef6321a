"""What a backend is, what it is asked, and how it fails."""

import enum
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import trialyard as ty
from trialyard.agents.backends.completion import Completion

Fields = dict[str, Any]
"""Of a chat request: its `messages`, and for a model its tools and settings."""
Forms = Mapping[str, Fields]
"""Ways to ask the same thing, by name and best first."""


@dataclass(frozen=True)
class Request:
    turn: ty.Turn
    forms: Forms
    received: list[Completion]
    """Where each answer and each failure is added as it comes, so that all that was paid for can be recorded."""
    attempt: int = 0
    """How often it has been tried before."""

    @property
    def form(self) -> str:
        """Names the best form, which is the one that is sent."""
        return next(iter(self.forms))

    @property
    def fields(self) -> Fields:
        return self.forms[self.form]


class Kind(enum.Enum):
    OUTAGE = "wait, and try again"
    SERVER_ERROR = "an outage, one bad sample, or some servers' answer to what they do not support"
    REFUSED = "another form of the request may do"
    TOO_LONG = "a shorter prompt may do"
    FILTERED = "this game cannot go on"
    PERMANENT = "no game can go on"


@dataclass
class RequestError(Exception):
    detail: str
    kind: Kind = Kind.OUTAGE
    retry_after: float = 0.0
    body: Any = None
    completion: Completion = field(default_factory=Completion)
    """What came of the reply, which may have been paid for."""


class Backend:
    """Answers requests: a user's `ask`, a model's server, or an agent behind a URL."""

    name: str
    """What notes call it."""

    def begin(self, seat: ty.Seat) -> None:
        """Hears that its seat's trial has begun."""

    async def complete(self, request: Request) -> Completion:
        """Returns the answer, or raises RequestError."""
        raise NotImplementedError

    def redact(self, text: str) -> str:
        """Takes its credentials out of an error's text."""
        return text


class Wrapper(Backend):
    """Adds one thing to another backend."""

    def __init__(self, inner: Backend) -> None:
        self.name = inner.name
        self._inner = inner

    def begin(self, seat: ty.Seat) -> None:
        self._inner.begin(seat)

    def redact(self, text: str) -> str:
        return self._inner.redact(text)
