"""Defines a backend, the request that it is given, and the error with which it fails."""

import enum
from collections.abc import Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import Any, Protocol

import trialyard as ty
from trialyard.agents.backends.completion import Completion

Fields = dict[str, Any]
"""The fields of a chat request: its `messages`, and for a model its tools and settings."""
Forms = Mapping[str, Fields]
"""Several ways to ask the same thing, such as with tools or in plain text. They are by name, with the best first."""


class Clock(Protocol):
    """The clock of a turn: the `Turn` itself, or something that shares it out among several requests."""

    def pause_clock(self, at_most: float, *, since: float = 0) -> AbstractContextManager[None]: ...


@dataclass(frozen=True)
class Request:
    """A question for a backend, in one or more forms, with the turn that it belongs to."""

    turn: ty.Turn
    forms: Forms
    received: list[Completion]
    """The list that gets each answer and each failure as it comes, so that all that was paid for can be recorded."""
    attempt: int = 0
    """The number of times that this request has been tried before."""
    shared_clock: Clock | None = None
    """The clock of a turn in which other requests may be under way too."""
    repeat: int = 0
    """The number of equal requests that the seat has made before, each of which wants a sample of its own."""

    @property
    def clock(self) -> Clock:
        """The clock to pause while the request waits."""
        return self.shared_clock or self.turn

    @property
    def form(self) -> str:
        """The name of the best form, which is the form that is sent."""
        return next(iter(self.forms))

    @property
    def fields(self) -> Fields:
        """The fields of the best form."""
        return self.forms[self.form]


class Kind(enum.Enum):
    """The kinds of failure of a request. Each value says what the failure means, or what may still help."""

    OUTAGE = "wait, and try again"
    SERVER_ERROR = "an outage, one bad sample, or some servers' answer to what they do not support"
    BROKEN_OFF = "an outage, after which only the agent that owns the request can ask again"
    REFUSED = "another form of the request may do"
    TOO_LONG = "a shorter prompt may do"
    FILTERED = "this game cannot go on"
    PERMANENT = "no game can go on"


@dataclass
class RequestError(Exception):
    """The failure of one try of a request. Its `kind` says what may still help."""

    detail: str
    kind: Kind = Kind.OUTAGE
    retry_after: float = 0.0
    """The seconds for which the server has asked us to wait."""
    body: Any = None
    """The server's error, as JSON or else as text."""
    completion: Completion = field(default_factory=Completion)
    """As much of the reply as could be read, since it may have been paid for."""


class Backend:
    """Answers requests: a user's `ask`, a model's server, or an agent behind a URL."""

    name: str
    """The name under which notes record its answers, such as a model's name or an agent's URL."""

    def begin(self, seat: ty.Seat) -> None:
        """Tells the backend that its seat's trial has begun."""

    async def complete(self, request: Request) -> Completion:
        """Returns the answer to a request, or raises RequestError."""
        raise NotImplementedError

    def redact(self, text: str) -> str:
        """Returns an error's text without this backend's credentials."""
        return text


class Wrapper(Backend):
    """A backend that adds one feature, such as retries or a cache, around another backend."""

    def __init__(self, inner: Backend) -> None:
        self.name = inner.name
        self._inner = inner

    def begin(self, seat: ty.Seat) -> None:
        self._inner.begin(seat)

    def redact(self, text: str) -> str:
        return self._inner.redact(text)
