"""Holds what a run and its models both know of the cache of replies."""

import contextlib
from collections.abc import Iterator
from contextvars import ContextVar

CACHE_VARIABLE = "TRIALYARD_CACHE"
CACHE_HITS = "cache_hits"  # a key in the usage of each seat whose requests were looked for in the cache

is_cache_demanded = ContextVar("is_cache_demanded", default=False)
"""Whether this very command was given --cache. The variable alone may have been set for other runs."""


@contextlib.contextmanager
def demanding_cache() -> Iterator[None]:
    """Sets `is_cache_demanded` for the block."""
    token = is_cache_demanded.set(True)
    try:
        yield
    finally:
        is_cache_demanded.reset(token)
