"""Cursors of decisions and episodes: their trial's, and how many of its items have been given out."""

import re
from collections.abc import Iterable, Iterator
from typing import Protocol, TypeVar

from trialyard.client.results import TrialResult

_WITH_COUNT = re.compile(r"(.+)\.([0-9]{1,18})")


class _OfTrial(Protocol):
    trial: TrialResult
    cursor: str | None


Item = TypeVar("Item", bound=_OfTrial)


def split_cursor(cursor: str | None) -> tuple[str | None, int]:
    """Returns a trial's cursor, and how many of its items come before the place. With 0, all of them do."""
    found = isinstance(cursor, str) and _WITH_COUNT.fullmatch(cursor)
    return (found[1], int(found[2])) if found else (cursor, 0)


def with_cursors(items: Iterable[Item], cursor: str | None) -> Iterator[Item]:
    """Gives each item of a live reading its cursor, and leaves out those that came before `cursor`."""
    resumed, given_out = split_cursor(cursor)
    trial = None
    count = 0
    for item in items:
        count = count + 1 if item.trial.cursor == trial else 1
        trial = item.trial.cursor
        if trial != resumed or count > given_out:
            item.cursor = f"{trial}.{count}"
            yield item
