"""Lists an evaluation's matches, and seats the agents in each. The same settings always give the same schedule.

An agent is known here by its index among the run's labels. It fills a side, which is a team, or a player who has none.
"""

import itertools
import random
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

from trialyard.errors import InputError, choose_from

# The kinds of table: two agents fill all of a game's sides, or as many different agents as fit sit down together.
PAIRS = "pairs"
MIXED = "mixed"

Pairing = tuple[int, int]
"""Two agents that are compared."""
Assignment = tuple[int, ...]
"""The agent of each side."""


@dataclass(frozen=True, slots=True)
class Match:
    """A game that must be played, however many tries it takes."""

    number: int
    """Its place in the schedule, from 0."""
    block: int
    """The number of its block. The games of one block are not independent: they share a task, or else a seed."""
    draw: int
    """The index of its seed among the run's seeds."""
    assignment: Assignment
    pairing: Pairing | None
    """The pairing that it is played for, or None if it serves all the pairings of its agents."""


@dataclass(frozen=True, kw_only=True)
class Reporting:
    """The options of a run's report. They do not decide which games are played, so they may change on resuming."""

    gate: float | None = None
    pass_at: tuple[int, ...] = ()
    by: tuple[str, ...] = ()
    success_return: float | None = None
    success: str | None = None
    """The name of the score that decides, in place of the main one."""
    worst: tuple[tuple[str, float], ...] = ()
    """The names of scores, each with what a game that lacks it counts as."""
    alike_seats: tuple[tuple[str, ...], ...] = ()
    """The groups of seats that always shared their return in the games between random actors."""

    @property
    def score_names(self) -> list[str]:
        """The scores that these options name."""
        chosen = [] if self.success is None else [self.success]
        return chosen + [name for name, _ in self.worst]


@dataclass(frozen=True, kw_only=True)
class Schedule:
    """A run's settings, and the matches that follow from them. Most fields are the arguments of `evaluate`."""

    can_resume: ClassVar[bool] = True
    """Whether the games that are missing can still be played."""

    name: str
    seats: list[str]
    """The players' seats that are contested. A fixed team that the game deals may take some of them in each game."""
    sides: int
    """The number of sides that agents fill."""
    labels: list[str]
    """The agents' labels."""
    trials: int
    seed: int
    versus: bool
    """Whether the agents meet in one game. Otherwise each fills every seat, on the same seeds."""
    baseline: str | None
    stop_early: bool
    by_return: bool
    """Whether the games that the agents meet in are decided by their returns, whatever their outcomes."""
    tables: str = PAIRS
    tasks: int = 0
    """The number of tasks, which is 0 if the run has no task set."""
    repeats: int = 1
    fixed: tuple[str, ...] = ()
    """The seats and dealt teams that are kept out of the contest."""
    reporting: Reporting

    @cached_property
    def anchor(self) -> int | None:
        """The agent that is the baseline, if there is one."""
        if self.baseline is None:
            return None
        if self.baseline not in self.labels:
            raise InputError(
                f"the baseline '{self.baseline}' is not among the actors; {choose_from(self.baseline, self.labels)}"
            )
        return self.labels.index(self.baseline)

    @cached_property
    def pairings(self) -> list[Pairing]:
        """The pairings to compare: every two agents, or else each agent with the baseline."""
        everyone = range(len(self.labels))
        if self.anchor is None:
            return list(itertools.combinations(everyone, 2))
        return [(agent, self.anchor) for agent in everyone if agent != self.anchor]

    @cached_property
    def games_a_seed(self) -> int:
        """The number of games that one pairing, or one mixed table, plays on each seed."""
        if not self.versus:
            return 1
        return self.sides if self.tables == MIXED else len(alternating(self.sides))

    @cached_property
    def size(self) -> int:
        """The number of matches. They are not listed for this, so that a run that is too large can be refused."""
        if not self.versus:
            return len(self.labels) * self._games_each
        if self.tables == MIXED:
            return self._games_each
        return len(self.pairings) * self._games_each

    @cached_property
    def matches(self) -> list[Match]:
        """All of the run's matches. They go seed by seed, so that every pairing advances together."""
        matches: list[Match] = []
        seatings = self._seatings()
        for draw, played in enumerate(range(0, self._games_each, self.games_a_seed)):
            block = draw // self.repeats
            remaining = self._games_each - played  # the last seed may have fewer games than the others
            for pairing, assignments in next(seatings):
                for assignment in assignments[:remaining]:
                    matches.append(Match(len(matches), block, draw, assignment, pairing=pairing))
        return matches

    def pairings_of(self, match: Match) -> list[Pairing]:
        """Returns the pairings that a match counts for.

        A mixed table counts for the pairings that it holds both agents of, and a lone agent's game for all of its own.
        """
        if match.pairing:
            return [match.pairing]
        is_served = all if self.versus else any
        return [pairing for pairing in self.pairings if is_served(agent in match.assignment for agent in pairing)]

    @cached_property
    def _games_each(self) -> int:
        """The number of games for each pairing, for each agent that plays alone, or at the mixed tables together."""
        return self.tasks * self.repeats * self.games_a_seed if self.tasks else self.trials

    def _seatings(self) -> Iterator[list[tuple[Pairing | None, list[Assignment]]]]:
        """Returns an endless iterator with an item for each seed: its assignments, grouped by their pairing."""
        if not self.versus:
            return itertools.repeat([(None, [(agent,) * self.sides]) for agent in range(len(self.labels))])
        if self.tables == MIXED:
            return ([(None, table)] for table in mixed_tables(self.sides, len(self.labels), self.anchor, self.seed))
        patterns = alternating(self.sides)
        seatings: list[tuple[Pairing | None, list[Assignment]]] = []
        for pairing in self.pairings:
            assignments = [tuple(pairing[agent] for agent in pattern) for pattern in patterns]
            seatings.append((pairing, assignments))
        return itertools.repeat(seatings)


def alternating(sides: int) -> list[Assignment]:
    """Returns the ways to seat two agents, 0 and 1, on alternate sides. By rotation, each agent takes every side."""
    patterns = []
    for rotation in range(sides):
        for first in (0, 1):
            patterns.append(tuple(((side - rotation) % sides + first) % 2 for side in range(sides)))
    return list(dict.fromkeys(patterns))


def mixed_tables(sides: int, agents: int, anchor: int | None, seed: int) -> Iterator[list[Assignment]]:
    """Yields tables without end, each in all of its rotations, so that every agent at it takes every side.

    The anchor sits at every table. Each other place goes to an agent that is not at the table yet, has played least,
    and has met the agents at the table least.
    """
    rng = random.Random(seed)
    played = Counter[int]()
    met = Counter[tuple[int, int]]()
    while True:
        table = [] if anchor is None else [anchor]
        while len(table) < sides:
            order = rng.sample(range(agents), agents)  # this breaks ties at random
            use = {
                agent: (table.count(agent), played[agent], sum(met[agent, other] for other in table)) for agent in order
            }
            table.append(min(order, key=lambda agent: use[agent]))
        played.update(table)
        met.update(itertools.permutations(table, 2))
        rng.shuffle(table)  # or the same agents would always be neighbours
        yield [(*table[rotation:], *table[:rotation]) for rotation in range(sides)]
