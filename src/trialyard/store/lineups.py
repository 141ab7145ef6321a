"""The index by game, actor and outcome.

Many trials share who played what, and how each did. Each such lineup is stored once, and a trial has only its id.
"""

import functools
import hashlib
import json
from typing import Any

from trialyard import pb

Lineup = tuple[int, tuple[tuple[Any, ...], ...]]
"""Its id, and its rows in the table `lineups`."""


def lineup_of(info: pb.TrialInfo) -> Lineup:
    return _lineup(info.environment, *[(a.name, a.label, a.implementation, a.outcome) for a in info.actors])


@functools.lru_cache(maxsize=1024)
def _lineup(game: str, *seats: tuple[str, str, str, int]) -> Lineup:
    digest = hashlib.blake2b(json.dumps([game, seats]).encode(), digest_size=8).digest()
    number = int.from_bytes(digest, signed=True)
    return number, tuple((number, game, *seat) for seat in seats)
