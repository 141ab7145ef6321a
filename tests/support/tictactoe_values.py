"""The exact chances of tic-tac-toe between two policies."""

import functools
from fractions import Fraction

from trialyard.games.tictactoe.board import START, X, after, is_won, mover


def ending(board):
    return ("o" if mover(board) == X else "x") if is_won(board) else "draw"


def chances(x_moves, o_moves):
    @functools.cache
    def from_here(board):
        options = (x_moves if mover(board) == X else o_moves)(board)
        if not options:
            return {ending(board): Fraction(1)}
        return {
            e: sum(from_here(after(board, c)).get(e, 0) for c in options) / Fraction(len(options))
            for e in ("x", "draw", "o")
        }

    return list(from_here(START).values())
