"""What has been learnt of one model on its server. An actor's seats share it, so that each need not learn it again."""

import logging
from collections import Counter
from dataclasses import dataclass, field
from typing import Any

import trialyard as ty

log = logging.getLogger("trialyard.llm")

STRIKES = 2  # failures after which a form of request is no longer tried


@dataclass
class Traits:
    strikes: Counter[str] = field(default_factory=Counter)
    renamed: dict[str, str | None] = field(default_factory=dict)
    """Fields of a request that it takes under another name, or not at all."""
    reasons_first: bool = False
    """It spends a short cap on reasoning of its own, so a thought would be paid for and empty."""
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
