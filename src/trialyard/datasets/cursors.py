"""Makes and reads the cursors of decisions and episodes.

Such a cursor is its trial's cursor, a dot, and the number of that trial's items that have been given out.
"""

import re
from collections.abc import Iterable, Iterator
from typing import Protocol, TypeVar

from trialyard.client.results import TrialResult

_WITH_COUNT = re.compile(r"(.+)\.([0-9]{1,18})")


class _OfTrial(Protocol):
    """A decision or an episode."""

    trial: TrialResult
    cursor: str | None


Item = TypeVar("Item", bound=_OfTrial)


def split_cursor(cursor: str | None) -> tuple[str | None, int]:
    """Returns the trial's part of a cursor, and how many of that trial's items have been given out.

    The number is 0 for a trial's own cursor, which comes after all of its items.
    """
    parts = _WITH_COUNT.fullmatch(cursor) if isinstance(cursor, str) else None
    return (parts[1], int(parts[2])) if parts else (cursor, 0)


def with_cursors(items: Iterable[Item], cursor: str | None) -> Iterator[Item]:
    """Gives each item of a live reading its cursor, and leaves out the items that came before `cursor`."""
    resumed, given_out = split_cursor(cursor)
    trial = None
    count = 0
    for item in items:
        count = count + 1 if item.trial.cursor == trial else 1
        trial = item.trial.cursor
        if trial != resumed or count > given_out:
            item.cursor = f"{trial}.{count}"
            yield item
