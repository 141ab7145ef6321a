"""What a server has refused for one model. An actor's seats share it, so that each need not learn it again.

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
    refused: set[str] = field(default_factory=set)
    """Forms of request, each with its tools or schema."""
    renamed: dict[str, str | None] = field(default_factory=dict)
    """Fields of a request that it takes under another name, or not at all."""
    refuses_short_cap: bool = False
    """A thought's cap is too short for its least reasoning."""
    _warnings: set[str] = field(default_factory=set)

    def warn_once(self, topic: str, message: str) -> None:
        if topic not in self._warnings:
            self._warnings.add(topic)
            log.warning("%s", message)


def traits_of(seat: ty.Seat, model: str) -> Traits:
    traits: Traits = seat.shared.setdefault(("llm traits", model), Traits())
    return traits


def with_renamed(request: dict[str, Any], renamed: dict[str, str | None]) -> dict[str, Any]:
    return {new: value for name, value in request.items() if (new := renamed.get(name, name))}
