"""Whether an agent that played alone succeeded, and its chances with several tries."""

from collections.abc import Callable, Sequence
from math import comb, isclose
from typing import NamedTuple

from trialyard.evaluation.comparison import Part


class Success(NamedTuple):
    meaning: str
    test: Callable[[Part], bool]


def success_rule(parts: Sequence[Part], least_return: float | None) -> Success | None:
    """None if neither the user nor the game says what a success is. `parts` are all the games of the run."""
    sound = [part for part in parts if not part.fault]
    if least_return is None and any(part.points is not None for part in sound):
        return Success("a win", lambda part: not part.fault and part.points == 1)
    if least_return is None and not {part.mean_return for part in sound} <= {-1, 0, 1}:
        return None
    least = 1 if least_return is None else least_return
    return Success(f"a return of {least:g} or more", lambda part: not part.fault and _reaches(part.mean_return, least))


def _reaches(value: float, least: float) -> bool:
    """Allows for rounding: 0.7 is a little less as a 32-bit float, and so is the sum of seven rewards of 0.1."""
    return value >= least or isclose(value, least, rel_tol=2**-23)


def pass_at(tries: int, successes: int, k: int) -> float:
    """The share of the ways to pick k of the tries that hold a success. That is an unbiased estimate of pass@k."""
    return 1 - comb(tries - successes, k) / comb(tries, k)


def pass_all(tries: int, successes: int, k: int) -> float:
    return comb(successes, k) / comb(tries, k)
