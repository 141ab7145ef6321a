"""Which games an evaluation consists of. The same settings always give the same schedule."""

import itertools
import random
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from trialyard.errors import InputError, choose_from

Pairing = tuple[int, int]
PAIRS, MIXED = "pairs", "mixed"

Assignment = tuple[int, ...]
"""The agent of each side. A side is a team, or a player who has none."""


@dataclass(frozen=True, slots=True)
class Match:
    """One game that must be played, however many tries it takes."""

    number: int
    block: int
    """The games of one block are not independent: they share a task, or else a seed."""
    draw: int
    """Which of the run's seeds it has."""
    assignment: Assignment
    pairing: Pairing | None
    """None where the game serves all the pairings of its agents."""


@dataclass(frozen=True, kw_only=True)
class Reporting:
    """What is asked of the results. It does not decide which games are played, so it may change on resuming."""

    gate: float | None = None
    pass_at: tuple[int, ...] = ()
    by: tuple[str, ...] = ()
    success_return: float | None = None
    alike_seats: tuple[tuple[str, ...], ...] = ()
    """Those that always shared their return in the games between random actors."""


@dataclass(frozen=True, kw_only=True)
class Schedule:
    name: str
    seats: list[str]
    """The players' that are contested. Of those, a fixed team that the game deals may take some in each game."""
    sides: int
    labels: list[str]
    trials: int
    seed: int
    versus: bool
    """The agents meet in one game. Otherwise each fills every seat, on the same seeds."""
    baseline: str | None
    stop_early: bool
    by_return: bool
    """Games that the agents meet in are decided by their returns, whatever their outcomes."""
    tables: str = PAIRS
    tasks: int = 0
    repeats: int = 1
    fixed: tuple[str, ...] = ()
    """The seats and dealt teams that are kept out of the contest."""
    reporting: Reporting

    @cached_property
    def anchor(self) -> int | None:
        if self.baseline is not None and self.baseline not in self.labels:
            raise InputError(
                f"the baseline '{self.baseline}' is not among the actors; {choose_from(self.baseline, self.labels)}"
            )
        return None if self.baseline is None else self.labels.index(self.baseline)

    @cached_property
    def pairings(self) -> list[Pairing]:
        everyone = range(len(self.labels))
        if self.anchor is None:
            return list(itertools.combinations(everyone, 2))
        return [(agent, self.anchor) for agent in everyone if agent != self.anchor]

    @cached_property
    def games_a_seed(self) -> int:
        """For one pairing, or one mixed table."""
        if not self.versus:
            return 1
        return self.sides if self.tables == MIXED else len(alternating(self.sides))

    @cached_property
    def size(self) -> int:
        """Returns how many games there are, without listing them."""
        assignments = len(self.labels) if not self.versus else 1 if self.tables == MIXED else len(self.pairings)
        return assignments * (self.tasks * self.repeats * self.games_a_seed if self.tasks else self.trials)

    @cached_property
    def matches(self) -> list[Match]:
        """Seed by seed, so that every pairing advances together."""
        size, numbers = self.games_a_seed, itertools.count()
        games = self.tasks * self.repeats * size if self.tasks else self.trials
        return [
            Match(next(numbers), draw // self.repeats, draw, assignment, pairing)
            for (draw, start), seatings in zip(enumerate(range(0, games, size)), self._seatings(), strict=False)
            for pairing, assignments in seatings
            for assignment in assignments[: games - start]
        ]

    def pairings_of(self, match: Match) -> list[Pairing]:
        if match.pairing:
            return [match.pairing]
        is_served = all if self.versus else any
        return [pairing for pairing in self.pairings if is_served(agent in match.assignment for agent in pairing)]

    def _seatings(self) -> Iterator[list[tuple[Pairing | None, list[Assignment]]]]:
        """The games of each seed, without end."""
        if not self.versus:
            return itertools.repeat([(None, [(agent,) * self.sides]) for agent in range(len(self.labels))])
        if self.tables == MIXED:
            return ([(None, table)] for table in mixed_tables(self.sides, len(self.labels), self.anchor, self.seed))
        patterns = alternating(self.sides)
        return itertools.repeat(
            [(pair, [tuple(pair[agent] for agent in pattern) for pattern in patterns]) for pair in self.pairings]
        )


def alternating(sides: int) -> list[Assignment]:
    """For two agents, 0 and 1: they alternate, and each takes every side by rotation."""
    turned = (
        tuple(((side - turn) % sides + first) % 2 for side in range(sides)) for turn in range(sides) for first in (0, 1)
    )
    return list(dict.fromkeys(turned))


def mixed_tables(sides: int, agents: int, anchor: int | None, seed: int) -> Iterator[list[Assignment]]:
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
