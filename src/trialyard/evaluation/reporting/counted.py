"""Groups the games that an evaluation counts as its report does, so that each count there has its list here."""

from collections import defaultdict
from collections.abc import Callable, Container, Iterable
from dataclasses import dataclass
from typing import NamedTuple, Self

from trialyard.client.scoring.parts import Part
from trialyard.evaluation.comparison import Comparison
from trialyard.evaluation.schedule import MIXED, Match, Pairing
from trialyard.evaluation.scores import Bounds, Scores
from trialyard.values import EndReason


class Scored(NamedTuple):
    block: int
    score: float | None
    """None if the game was not decided."""
    part: Part


# Seats of one agent that did differently make a draw, unless more won than lost, or lost than won.
RESULTS: dict[str, Callable[[float | None], bool]] = {
    "wins": lambda score: score is not None and score > 0.5,
    "draws": lambda score: score == 0.5,
    "losses": lambda score: score is not None and score < 0.5,
    "undecided": lambda score: score is None,
}
# How many of each an agent had in one game.
CONDUCT: dict[str, Callable[[Part], int]] = {
    "games": lambda _: 1,
    "forfeits": lambda part: part.fault == EndReason.FORFEIT,
    "timeouts": lambda part: sum(seat.timeouts for seat in part.seats),
    "failures": lambda part: part.fault == EndReason.ACTOR_FAILED,
    "moves": lambda part: sum(seat.answers for seat in part.seats),
    "invalid_moves": lambda part: sum(seat.rejected + seat.unreadable for seat in part.seats),
}


@dataclass(frozen=True)
class Counted:
    scores: Scores
    needed: list[Match]
    played: list[Match]
    """Those of the needed games that are scored."""
    games: dict[Pairing, list[tuple[int, Comparison]]]
    """Each with its block."""
    bounds: dict[Pairing, list[tuple[int, Bounds]]]
    """Likewise, for all of a pairing's needed games, with a result or without."""

    @classmethod
    def of(cls, scores: Scores) -> Self:
        games, bounds = {}, {}
        for pair in scores.schedule.pairings:
            blocks = scores.blocks(pair)
            games[pair] = [(block[0].block, game) for block in blocks for game in scores.games(pair, block)]
            bounds[pair] = [(block[0].block, one) for block in blocks for one in scores.bounds(pair, block)]
        needed = scores.needed()
        return cls(scores, needed, [match for match in needed if match.number in scores.results], games, bounds)

    def within(self, blocks: Container[int]) -> Self:
        return type(self)(
            self.scores,
            needed=[match for match in self.needed if match.block in blocks],
            played=[match for match in self.played if match.block in blocks],
            games={pair: [one for one in games if one[0] in blocks] for pair, games in self.games.items()},
            bounds={pair: [one for one in bounds if one[0] in blocks] for pair, bounds in self.bounds.items()},
        )

    def tasks_by(self, column: str) -> dict[str, set[int]]:
        tasks = defaultdict[str, set[int]](set)
        for block, task in enumerate(self.scores.tasks):
            tasks[task.groups[column]].add(block)
        return tasks

    def of_pairing(self, pairing: Pairing) -> list[Scored]:
        """From the first one's side."""
        return [Scored(block, game.score, game.own) for block, game in self.games[pairing]]

    def parts(self, agent: int) -> list[tuple[int, Part]]:
        return [(match.block, self.scores.part(match, agent)) for match in self.played if agent in match.assignment]

    def compared(self, agent: int) -> list[Scored]:
        games = (
            (block, game if pairing[0] == agent else game.turned)
            for pairing, games in self.games.items()
            for block, game in (games if agent in pairing else ())
        )
        return [Scored(block, game.score, game.own) for block, game in games]

    def tallied(self, agent: int) -> list[Scored]:
        if self.games:
            return self.compared(agent)
        return [Scored(block, _points(part), part) for block, part in self.parts(agent)]

    def dealt(self, agent: int) -> list[Scored]:
        """Against one opponent a seat's result is the game's score. Otherwise it is that seat's own outcome."""
        if self.scores.schedule.versus and self.scores.schedule.tables != MIXED:
            return self.compared(agent)
        alone = ((block, part.only([seat])) for block, part in self.parts(agent) for seat in part.seats)
        return [Scored(block, _points(part), part) for block, part in alone]


def grouped(scored: Iterable[Scored], kind: str) -> defaultdict[str, list[Scored]]:
    """By their seats' "name", "team" or "role"."""
    groups = defaultdict[str, list[Scored]](list)
    for one in scored:
        for value in {getattr(seat, kind) for seat in one.part.seats} - {None}:
            groups[value].append(one)
    return groups


def _points(part: Part) -> float | None:
    return 0.0 if part.fault else part.points
