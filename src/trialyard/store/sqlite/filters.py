"""Turns a filter of trials into SQL."""

from typing import Any

from trialyard import pb
from trialyard.store.sqlite.game_names import other_spellings

# An actor is matched by its label, or by its implementation or seat if no lineup has that label. A lineup outlives its
# trials, so a label stays known after they are deleted, and deleting by it again does not take another actor's trials.
_IS_CALLED = "(label = ? OR (? IN (implementation, seat) AND NOT EXISTS (SELECT 1 FROM lineups WHERE label = ?)))"
_AMONG_PROPERTY = "number IN (SELECT trial FROM properties WHERE key = ? AND value = ?)"
_HAS_PROPERTY = "EXISTS (SELECT 1 FROM properties WHERE key = ? AND value = ? AND trial = number)"


def conditions_of(wanted: pb.TrialFilter, *, one_by_one: bool = False) -> tuple[str, list[Any]]:
    """Returns a filter as an SQL condition on `trials`, and its values.

    `one_by_one` is for a query that finds its trials in another way. Each is then tested, where SQLite would otherwise
    begin by collecting all the trials of a property or a lineup.
    """
    conditions: list[str] = ["true"]
    values: list[Any] = []
    for column, value in (("state", wanted.state), ("reason", wanted.reason)):
        if value:
            conditions.append(f"{column} = ?")
            values.append(value)
    if wanted.id_prefix:
        conditions.append("id >= ? AND id < ?")
        values += [wanted.id_prefix, wanted.id_prefix + "\U0010ffff"]
    for key, text in wanted.properties.items():
        conditions.append(_HAS_PROPERTY if one_by_one else _AMONG_PROPERTY)
        values += [key, text]
    spellings = other_spellings(wanted.game)
    of_seat: dict[str, list[Any]] = {
        f"(game = ?{' OR game GLOB ?' * len(spellings)})": [wanted.game, *spellings],
        _IS_CALLED: [wanted.actor] * _IS_CALLED.count("?"),
        "outcome = ?": [wanted.outcome],
    }
    in_use = {condition: own for condition, own in of_seat.items() if own[0]}
    if in_use:
        lineup = "+lineup" if one_by_one else "lineup"
        conditions.append(f"{lineup} IN (SELECT lineup FROM lineups WHERE {' AND '.join(in_use)})")
        for own in in_use.values():
            values += own
    return " AND ".join(conditions), values
