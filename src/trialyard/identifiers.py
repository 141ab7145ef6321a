"""Random trial ids and seeds, drawn many at a time: each draw from the system gives up the GIL."""

import os
import uuid
from collections.abc import Iterator

SEED_LIMIT = 2**53  # JavaScript's integers end here


def new_ids(count: int) -> Iterator[str]:
    drawn = os.urandom(16 * count)
    for start in range(0, len(drawn), 16):
        yield str(uuid.UUID(bytes=drawn[start : start + 16], version=4))


def new_seeds(count: int) -> Iterator[int]:
    for number in memoryview(os.urandom(8 * count)).cast("Q"):
        yield number % SEED_LIMIT
