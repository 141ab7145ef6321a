"""Which trials a client asks for."""

from collections.abc import Mapping
from typing import Any

from trialyard import pb
from trialyard.errors import InputError, choose_from
from trialyard.values import OUTCOMES, REASONS, STATES


def trial_filter(
    state: str | None,
    reason: str | None,
    properties: Mapping[str, str] | None,
    id_prefix: str = "",
    game: str | None = None,
    actor: str | None = None,
    outcome: str | None = None,
) -> pb.TrialFilter:
    """Makes a filter. An empty value, as from an unset shell variable, is refused: it would match too much."""
    given = {"state": state, "end reason": reason, "game": game, "actor": actor, "outcome": outcome}
    for key, value in (properties or {}).items():
        given[f"property '{key}'" if key else "property's key"] = key and value
    for what, word in given.items():
        if word == "":
            raise InputError(f"the {what} to filter by is empty")
    return pb.TrialFilter(
        state=_number(state, STATES, "state"),
        reason=_number(reason, REASONS, "end reason"),
        properties=properties,
        id_prefix=id_prefix,
        game=game,
        actor=actor,
        outcome=_number(outcome, OUTCOMES, "outcome"),
    )


def _number(word: str | None, known: Mapping[Any, Any], what: str) -> Any:
    numbers = {str(name): number for number, name in known.items()}
    if word and word not in numbers:
        raise InputError(f"unknown {what} '{word}'; {choose_from(word, numbers)}")
    return numbers[word] if word else 0
