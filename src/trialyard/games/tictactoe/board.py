"""Works out the moves in a position of tic-tac-toe, and what the position is worth. Cells are numbered from 1."""

import functools

EMPTY = 0
X = 1
O = 2  # noqa: E741
Board = tuple[int, ...]
START: Board = (EMPTY,) * 9

_LINES = [(0, 1, 2), (3, 4, 5), (6, 7, 8), (0, 3, 6), (1, 4, 7), (2, 5, 8), (0, 4, 8), (2, 4, 6)]


def mover(board: Board) -> int:
    """Returns the mark of the player whose turn it is."""
    return X if board.count(EMPTY) % 2 else O


def is_won(board: Board) -> bool:
    """Returns whether either player has three in a line."""
    return any(board[a] == board[b] == board[c] != EMPTY for a, b, c in _LINES)


@functools.cache
def moves(board: Board) -> tuple[int, ...]:
    """Returns the free cells, or none if the game is over."""
    return () if is_won(board) else tuple(cell for cell, mark in enumerate(board, 1) if mark == EMPTY)


def after(board: Board, cell: int) -> Board:
    """Returns the board after the player in turn has marked a cell."""
    return (*board[: cell - 1], mover(board), *board[cell:])


@functools.cache
def value(board: Board) -> float:
    """Returns a position's worth to the player in turn, under perfect play: 1 is a win, 0.5 a draw and 0 a loss."""
    if not moves(board):
        return 0.0 if is_won(board) else 0.5
    return max(1 - value(after(board, cell)) for cell in moves(board))


def best_moves(board: Board) -> list[int]:
    """Returns the cells that keep the position's value for the player in turn, the lowest first."""
    return [cell for cell in moves(board) if 1 - value(after(board, cell)) == value(board)]
