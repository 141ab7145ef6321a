"""Lists the games behind each count in an evaluation's report.

The report counts these lists, and the page shows their trials, so the two always agree.
"""

from collections import defaultdict
from collections.abc import Callable, Container, Iterable
from dataclasses import dataclass
from typing import NamedTuple, Self, TypeVar

from trialyard.client.scoring.parts import Part
from trialyard.evaluation.comparison import Comparison
from trialyard.evaluation.schedule import MIXED, Match, Pairing
from trialyard.evaluation.scores import Bounds, Scores
from trialyard.values import EndReason

Item = TypeVar("Item")


class Scored(NamedTuple):
    """An agent's part in one game, with its score."""

    block: int
    score: float | None
    """The agent's score from 0 to 1, or None if the game was not decided."""
    part: Part


# Which scores each count of results takes. If an agent's seats did differently, the game is a draw for it, unless more
# of them won than lost, or lost than won.
RESULTS: dict[str, Callable[[float | None], bool]] = {
    "wins": lambda score: score is not None and score > 0.5,
    "draws": lambda score: score == 0.5,
    "losses": lambda score: score is not None and score < 0.5,
    "undecided": lambda score: score is None,
}
# What an agent's part in one game adds to each count of its conduct.
CONDUCT: dict[str, Callable[[Part], int]] = {
    "games": lambda _: 1,
    "forfeits": lambda part: part.fault == EndReason.FORFEIT,
    "timeouts": lambda part: sum(seat.timeouts for seat in part.seats),
    "failures": lambda part: bool(part.failure) or part.mishap == EndReason.ACTOR_FAILED,
    "moves": lambda part: sum(seat.answers for seat in part.seats),
    "invalid_moves": lambda part: sum(seat.rejected + seat.unreadable for seat in part.seats),
}


@dataclass(frozen=True)
class Counted:
    """The games that count for a report, or for one group of its tasks."""

    scores: Scores
    needed: list[Match]
    """The matches that the report needs, whether or not they have been played."""
    played: list[Match]
    """The needed matches that are scored."""
    games: dict[Pairing, list[tuple[int, Comparison]]]
    """Each pairing's comparisons, each after the number of its block."""
    bounds: dict[Pairing, list[tuple[int, Bounds]]]
    """The bounds of all of a pairing's needed games, with a result or without, each after the number of its block."""

    @classmethod
    def of(cls, scores: Scores) -> Self:
        """Returns all the games that count in a run."""
        games = {}
        bounds = {}
        for pairing in scores.schedule.pairings:
            blocks = scores.blocks(pairing)
            games[pairing] = [(block[0].block, game) for block in blocks for game in scores.games(pairing, block)]
            bounds[pairing] = [(block[0].block, bound) for block in blocks for bound in scores.bounds(pairing, block)]
        needed = scores.needed()
        played = [match for match in needed if match.number in scores.results]
        return cls(scores, needed=needed, played=played, games=games, bounds=bounds)

    def within(self, blocks: Container[int]) -> Self:
        """Returns only the games of these blocks."""
        return type(self)(
            self.scores,
            needed=[match for match in self.needed if match.block in blocks],
            played=[match for match in self.played if match.block in blocks],
            games={pairing: _in_blocks(games, blocks) for pairing, games in self.games.items()},
            bounds={pairing: _in_blocks(bounds, blocks) for pairing, bounds in self.bounds.items()},
        )

    def tasks_by(self, column: str) -> dict[str, set[int]]:
        """Returns the blocks of the tasks that have each value in a column."""
        tasks = defaultdict[str, set[int]](set)
        for block, task in enumerate(self.scores.tasks):
            tasks[task.groups[column]].add(block)
        return tasks

    def of_pairing(self, pairing: Pairing) -> list[Scored]:
        """Returns a pairing's games, from its first agent's side."""
        return [Scored(block, game.score, game.own) for block, game in self.games[pairing]]

    def parts(self, agent: int) -> list[tuple[int, Part]]:
        """Returns an agent's part in each of its scored games, after the number of the game's block."""
        return [(match.block, self.scores.part(match, agent)) for match in self.played if agent in match.assignment]

    def compared(self, agent: int) -> list[Scored]:
        """Returns an agent's games in all of its pairings, from its own side."""
        scored = []
        for pairing, games in self.games.items():
            if agent in pairing:
                for block, game in games:
                    turned = game if pairing[0] == agent else game.turned
                    scored.append(Scored(block, turned.score, turned.own))
        return scored

    def tallied(self, agent: int) -> list[Scored]:
        """Returns the games behind an agent's wins, draws and losses. With no other agent, its own outcomes count."""
        if self.games:
            return self.compared(agent)
        return [Scored(block, _points(part), part) for block, part in self.parts(agent)]

    def dealt(self, agent: int) -> list[Scored]:
        """Returns the games behind an agent's scores by team and by role.

        Against one opponent, a seat's result is the game's score. Otherwise each seat counts with its own outcome.
        """
        if self.scores.schedule.versus and self.scores.schedule.tables != MIXED:
            return self.compared(agent)
        alone = ((block, part.only([seat])) for block, part in self.parts(agent) for seat in part.seats)
        return [Scored(block, _points(part), part) for block, part in alone]


def grouped(scored: Iterable[Scored], kind: str) -> defaultdict[str, list[Scored]]:
    """Groups an agent's games by its seats' "name", "team" or "role". A game with several is in each one's group."""
    groups = defaultdict[str, list[Scored]](list)
    for game in scored:
        for value in {getattr(seat, kind) for seat in game.part.seats} - {None}:
            groups[value].append(game)
    return groups


def _in_blocks(items: list[tuple[int, Item]], blocks: Container[int]) -> list[tuple[int, Item]]:
    return [(block, item) for block, item in items if block in blocks]


def _points(part: Part) -> float | None:
    """Returns the score of a part's own outcomes, which is 0 after a fault."""
    return 0.0 if part.fault else part.points
