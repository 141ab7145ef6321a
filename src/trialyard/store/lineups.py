"""Makes lineups, which are the store's index by game, actor and outcome.

Many trials share who played what, and how each did. Each such lineup is stored once, and a trial has only its id.
"""

import functools
import hashlib
import json
from typing import Any

from trialyard import pb

Lineup = tuple[int, tuple[tuple[Any, ...], ...]]
"""A lineup's id, and its rows in the table `lineups`: one for each seat."""


def lineup_of(info: pb.TrialInfo) -> Lineup:
    """Returns a trial's lineup. Its id is a hash of its contents, so every process gives it the same one."""
    seats = [(actor.name, actor.label, actor.implementation, actor.outcome) for actor in info.actors]
    return _lineup(info.environment, *seats)


@functools.lru_cache(maxsize=1024)
def _lineup(game: str, *seats: tuple[str, str, str, int]) -> Lineup:
    digest = hashlib.blake2b(json.dumps([game, seats]).encode(), digest_size=8).digest()
    number = int.from_bytes(digest, signed=True)
    return number, tuple((number, game, *seat) for seat in seats)
