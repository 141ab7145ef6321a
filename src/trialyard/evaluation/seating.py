"""Who sits where. A lineup gives the agent of each side, and a side is a team or a player who has none."""

import itertools
import random
from collections import Counter
from collections.abc import Iterator

Lineup = tuple[int, ...]


def alternating(sides: int) -> list[Lineup]:
    """For two agents, 0 and 1: they alternate, and each takes every side by rotation."""
    turned = (
        tuple(((side - turn) % sides + first) % 2 for side in range(sides)) for turn in range(sides) for first in (0, 1)
    )
    return list(dict.fromkeys(turned))


def mixed_tables(sides: int, agents: int, anchor: int | None, seed: int) -> Iterator[list[Lineup]]:
    """Endless tables, each in all of its rotations, so that every agent at it takes every side.

    Each place goes to an agent that is not at the table yet, has played least, and has met these others least.
    """
    rng, played, met = random.Random(seed), Counter[int](), Counter[tuple[int, int]]()
    while True:
        table = [] if anchor is None else [anchor]
        while len(table) < sides:
            order = rng.sample(range(agents), agents)
            table.append(min(order, key=lambda a: (table.count(a), played[a], sum(met[a, b] for b in table))))
        played.update(table)
        met.update(itertools.permutations(table, 2))
        rng.shuffle(table)  # or the same agents would always be neighbours
        yield [(*table[turn:], *table[:turn]) for turn in range(sides)]
