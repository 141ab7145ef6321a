"""Derives seeds from other seeds. Stored trials replay through these functions, so their results must never change."""

import hashlib
from random import Random
from typing import Any

from trialyard._util.identifiers import SEED_LIMIT as SEED_LIMIT


def _derive(seed: int, purpose: str, index: int) -> int:
    digest = hashlib.blake2b(f"{seed}/{purpose}/{index}".encode(), digest_size=8).digest()
    return int.from_bytes(digest) % SEED_LIMIT


def trial_seed(run_seed: int, index: int) -> int:
    """Returns the seed of a run's trial. The first takes the run's seed, so that any trial's seed replays it."""
    return _derive(run_seed, "trial", index) if index else run_seed


def seed_of_name(name: str) -> int:
    """Returns a seed that follows from a name alone, and is the same in every process."""
    return _derive(0, f"name/{name}", 0)


def seat_seed(seed: int, seat: int) -> int:
    """Returns a seat's own seed, so that its actor need not be sent the trial's."""
    return _derive(seed, "seat", seat)


def sampling_seed(seed: int, rollout: int, tick: int, attempt: int) -> int:
    """Returns the seed with which a model samples one answer.

    It has 31 bits, which is what servers take. It counts up with the rollout, so that no two rollouts of a group share
    a seed.
    """
    return (_derive(seed, f"sampling/{tick}", attempt) + rollout) % 2**31


class TurnRandom(Random):
    """The random generator of one turn.

    Seeding a Mersenne Twister costs more than a whole turn, so the first 256 bits come from a hash. The Twister is
    seeded only if more are drawn, or if its state is asked for.
    """

    __slots__ = ("_bits", "_key", "_left")
    gauss_next = None

    def __init__(self, seed: int = 0, tick: int = 0, attempt: int = 0) -> None:
        key = b"%d/%d/%d" % (seed, tick, attempt)
        self._key = key
        self._bits = int.from_bytes(hashlib.blake2b(key, digest_size=32).digest())
        self._left = 256  # how many of those bits are unused, or -1 once the Twister has taken over

    def getrandbits(self, count: int, /) -> int:
        if not 0 <= count <= self._left:
            self._twist()
            return super().getrandbits(count)
        self._left -= count
        return (self._bits >> self._left) & ((1 << count) - 1)

    def random(self) -> float:
        return self.getrandbits(53) / 2**53

    def seed(self, *arguments: Any, **keywords: Any) -> None:
        self._twist()
        super().seed(*arguments, **keywords)

    def getstate(self) -> tuple[Any, ...]:
        self._twist()
        return super().getstate()

    def setstate(self, state: tuple[Any, ...]) -> None:
        self._twist()
        super().setstate(state)

    def _twist(self) -> None:
        """Seeds the Mersenne Twister, if that has not been done, and sends all later draws straight to it."""
        if self._left >= 0:
            self._left = -1
            super().seed(self._key)
            vars(self).update(random=super().random, getrandbits=super().getrandbits)
