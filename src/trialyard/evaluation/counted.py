"""The games that an evaluation counts, grouped as its report groups them. A count there is a list's length here."""

from collections import defaultdict
from collections.abc import Callable, Container, Iterable
from dataclasses import dataclass
from typing import NamedTuple, Self

from trialyard.evaluation.comparison import Game, Part
from trialyard.evaluation.schedule import MIXED, Pairing, Slot
from trialyard.evaluation.scores import Scores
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
    "failures": lambda part: part.fault not in (None, EndReason.FORFEIT, EndReason.ACTOR_TIMEOUT),
    "moves": lambda part: sum(seat.answers for seat in part.seats),
    "invalid_moves": lambda part: sum(seat.rejected + seat.unreadable for seat in part.seats),
}


@dataclass(frozen=True)
class Counted:
    scores: Scores
    played: list[Slot]
    games: dict[Pairing, list[tuple[int, Game]]]
    """Each with its block."""

    @classmethod
    def of(cls, scores: Scores) -> Self:
        games = {
            pair: [(block[0].block, game) for block in scores.blocks(pair) for game in scores.games(pair, block)]
            for pair in scores.schedule.pairings
        }
        return cls(scores, [slot for slot in scores.needed() if slot.number in scores.results], games)

    def within(self, blocks: Container[int]) -> Self:
        games = {pairing: [one for one in games if one[0] in blocks] for pairing, games in self.games.items()}
        return type(self)(self.scores, [slot for slot in self.played if slot.block in blocks], games)

    def tasks_by(self, column: str) -> dict[str, set[int]]:
        tasks = defaultdict[str, set[int]](set)
        for block, values in enumerate(self.scores.groups):
            tasks[values[column]].add(block)
        return tasks

    def of_pairing(self, pairing: Pairing) -> list[Scored]:
        """From the first one's side."""
        return [Scored(block, game.score, game.own) for block, game in self.games[pairing]]

    def parts(self, agent: int) -> list[tuple[int, Part]]:
        return [(slot.block, self.scores.part(slot, agent)) for slot in self.played if agent in slot.lineup]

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
