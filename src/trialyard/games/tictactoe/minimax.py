"""Defines the perfect player of tic-tac-toe."""

from typing import Any

import trialyard as ty
from trialyard.games.tictactoe.board import best_moves


class Minimax(ty.Actor):
    """The actor `minimax`, which never loses. Among equally good cells it takes the "lowest", or a "random" one."""

    def __init__(self, ties: str = "lowest") -> None:
        if ties not in ("lowest", "random"):
            raise ty.InputError(f"ties is 'lowest' or 'random', not '{ties}'")
        self._at_random = ties == "random"

    def act(self, turn: ty.Turn) -> Any:
        best = best_moves(tuple(turn.observation.board))
        cell = turn.rng.choice(best) if self._at_random else best[0]
        return turn.seat.spec.message("tictactoe.PlaceMark")(cell=cell)
