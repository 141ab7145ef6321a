"""Draws random trial ids and seeds, many at a time, since each draw from the system gives up the GIL."""

import itertools
import os
import re
from collections.abc import Iterator

SEED_LIMIT = 2**53  # JavaScript cannot hold larger integers exactly
_IN_SERIES = re.compile(r"([0-9a-f]{16})-[0-9]{8,}")


def new_ids(count: int) -> Iterator[str]:
    """Yields `count` random UUIDs of version 4. It writes them out several times as fast as `uuid` does."""
    drawn = os.urandom(16 * count).hex()
    for start in range(0, len(drawn), 32):
        digits = drawn[start : start + 32]
        variant = "89ab"[int(digits[16], 16) % 4]
        yield f"{digits[:8]}-{digits[8:12]}-4{digits[13:16]}-{variant}{digits[17:20]}-{digits[20:]}"


def series_of_ids() -> Iterator[str]:
    """Returns endless ids that begin alike and count up. Unlike random ones, they go to one end of a store's index."""
    return map(f"{os.urandom(8).hex()}-{{:08}}".format, itertools.count())


def series_of(trial_id: str) -> str:
    """Returns what the ids of a trial's series begin with, or an empty text if `series_of_ids` did not make its id."""
    match = _IN_SERIES.fullmatch(trial_id)
    return match[1] if match else ""


def new_seeds(count: int) -> Iterator[int]:
    """Yields `count` random seeds below `SEED_LIMIT`."""
    for number in memoryview(os.urandom(8 * count)).cast("Q"):
        yield number % SEED_LIMIT
