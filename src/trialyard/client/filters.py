"""Builds the filters by which a client says which trials it wants."""

from collections.abc import Mapping, Sequence
from typing import Any, TypeVar

from trialyard import pb
from trialyard.client.results import ActorResult, TrialInfo
from trialyard.errors import InputError, brief, choose_from
from trialyard.record.run_properties import REVIEW_OF
from trialyard.values import OUTCOMES, REASONS, STATES

AnySeat = TypeVar("AnySeat", ActorResult, pb.ActorInfo)


def trial_filter(
    state: str | None,
    reason: str | None,
    properties: Mapping[str, str] | None,
    id_prefix: str = "",
    game: str | None = None,
    actor: str | None = None,
    outcome: str | None = None,
) -> pb.TrialFilter:
    """Checks a client's filters, and returns them as one message.

    An empty value, as from an unset shell variable, is refused: it would match too much.
    """
    words = {"state": state, "end reason": reason, "game": game, "actor": actor, "outcome": outcome}
    for key, value in (properties or {}).items():
        if key:
            words[f"property '{key}'"] = value
        else:
            words["property's key"] = key
    for what, word in words.items():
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


def unasked_property(wanted: pb.TrialFilter, *, reviews: bool) -> str:
    """Returns the name of the property whose trials a reading leaves out, or an empty text to leave none out.

    A review has hundreds of forks, which nobody chose to play. So they come only if they are asked for: by `reviews`,
    or by a filter on properties, which matches them only if it is on theirs.
    """
    return "" if reviews or wanted.properties else REVIEW_OF


def resume_from(wanted: pb.TrialFilter, cursor: str | None, *, live: bool) -> None:
    """Sets a filter to go on from a cursor, if one is given. Only a live reading may have one."""
    if cursor is None:
        return
    if not live:
        raise InputError("a cursor is for a live reading: add live=True")
    if not (isinstance(cursor, str) and cursor):
        raise InputError(f"{brief(cursor)} is not a cursor: give one that came with a live item, or 'start'")
    wanted.cursor = cursor


def seats_called(trial: TrialInfo, name: str | None) -> list[ActorResult]:
    """Returns the seats that a filter's `actor` means, in a trial that the filter has matched. None means all."""
    return list(trial.actors) if name is None else called(trial.actors, name)


def called(seats: Sequence[AnySeat], name: str) -> list[AnySeat]:
    """Returns those of a trial's seats that a name means.

    If a seat has that label, only such seats are meant. Otherwise it is an implementation or a seat's name.
    """
    labelled = [seat for seat in seats if seat.label == name]
    return labelled or [seat for seat in seats if name in (seat.implementation, seat.name)]


def _number(word: str | None, known: Mapping[Any, Any], what: str) -> Any:
    """Returns the wire's number for a member of an enum, or 0 if none is named. `what` names the enum in errors."""
    numbers = {str(name): number for number, name in known.items()}
    if word and word not in numbers:
        raise InputError(f"unknown {what} '{word}'; {choose_from(word, numbers)}")
    return numbers[word] if word else 0
