"""Estimates an agent's chances of solving a task in several tries."""

from math import comb


def pass_at(tries: int, successes: int, k: int) -> float:
    """Returns the share of the ways to pick k of the tries that hold a success. That estimates pass@k without bias."""
    return 1 - comb(tries - successes, k) / comb(tries, k)


def pass_all(tries: int, successes: int, k: int) -> float:
    """Returns the share of the ways to pick k of the tries that hold only successes. That estimates pass^k."""
    return comb(successes, k) / comb(tries, k)
