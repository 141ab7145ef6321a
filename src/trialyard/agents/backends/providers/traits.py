"""Remembers what a server has refused for one model. An actor's seats share this, so that each need not learn it.

Nothing here may follow from a model's reply, or one trial would change the next.
"""

import logging
from dataclasses import dataclass, field
from typing import Any

import trialyard as ty

log = logging.getLogger("trialyard.llm")

STRIKES = 2  # failures after which a form of request is no longer tried in a trial


@dataclass
class Traits:
    """The facts that a server's refusals have shown about one model."""

    refused: set[str] = field(default_factory=set)
    """The forms of request that were refused, each with its tools or schema."""
    renamed: dict[str, str | None] = field(default_factory=dict)
    """The name under which the server takes a request's field, or None for a field that it does not take at all."""
    refuses_short_cap: bool = False
    """Whether the server refuses the token cap of a thought, as being below the least that the model reasons for."""
    refuses_stream_options: bool = False
    """Whether the server refuses the field that asks for a stream's usage."""
    most_tokens: int = 0
    """The highest token cap that the server takes, if it has refused the one that its API needed. Otherwise 0."""
    binds_reasoning: bool = False
    """Whether the server refuses reasoning once anything before it in the conversation has changed."""
    _warnings: set[str] = field(default_factory=set)

    def warn_once(self, topic: str, message: str) -> None:
        if topic not in self._warnings:
            self._warnings.add(topic)
            log.warning("%s", message)

    def warn_of_no_seed(self, model: str) -> None:
        self.warn_once("seed", f"'{model}' takes no seed, so its rollouts cannot be played again")


def traits_of(seat: ty.Seat, model: str) -> Traits:
    """Returns a model's traits, which all the seats of this seat's implementation share."""
    traits: Traits = seat.shared.setdefault(("llm traits", model), Traits())
    return traits


def with_renamed(request: dict[str, Any], renamed: dict[str, str | None]) -> dict[str, Any]:
    """Returns a request with its fields under their new names, and without those whose new name is None."""
    fields = {}
    for name, value in request.items():
        if new_name := renamed.get(name, name):
            fields[new_name] = value
    return fields
