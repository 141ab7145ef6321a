"""Where seeds come from. Stored trials replay through these functions, so they never change."""

import hashlib
import random

SEED_LIMIT = 2**53  # JavaScript's integers end here


def _derive(seed: int, purpose: str, index: int) -> int:
    digest = hashlib.blake2b(f"{seed}/{purpose}/{index}".encode(), digest_size=8).digest()
    return int.from_bytes(digest) % SEED_LIMIT


def trial_seed(run_seed: int, index: int) -> int:
    """The first trial of a run takes the run's seed, so that any trial's seed replays it."""
    return _derive(run_seed, "trial", index) if index else run_seed


def seed_of_name(name: str) -> int:
    return _derive(0, f"name/{name}", 0)


def seat_seed(seed: int, seat: int) -> int:
    return _derive(seed, "seat", seat)


def turn_rng(seed: int, tick: int, attempt: int) -> random.Random:
    return random.Random(attempt << 128 | tick << 64 | seed)
