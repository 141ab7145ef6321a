"""Solves the Tower of Hanoi in the fewest moves, from any legal position."""

from collections.abc import Sequence
from typing import Any

import trialyard as ty
from trialyard.games.hanoi.environment import GOAL


def next_move(pegs: Sequence[int]) -> tuple[int, int]:
    """Returns the two pegs of the best move. `pegs` has the peg that each disk is on, with the smallest disk first."""
    move = None
    target = GOAL
    for peg in reversed(pegs):
        if peg != target:
            # This disk must go to the target, so all the smaller ones must first go to the third peg.
            move = (peg, target)
            target = 3 - peg - target
    if move is None:
        raise ValueError("the puzzle is already solved")
    return move


class Solver(ty.Actor):
    """The actor `hanoi-solver`, which always takes the shortest way."""

    def act(self, turn: ty.Turn) -> Any:
        source, target = next_move(turn.observation.pegs)
        return turn.seat.spec.message("hanoi.MoveDisk")(from_peg=source, to_peg=target)
