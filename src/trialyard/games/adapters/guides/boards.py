"""The guides to PettingZoo's board games."""

import functools
import itertools
from typing import Any

from trialyard.games.adapters.guides.guide import Guide, Move, Names, grid, same_for_all

_GO_COLUMNS = "ABCDEFGHJKLMNOPQRSTUVWXYZ"  # by custom there is no I
_ILLEGAL = "A move that is not legal loses the game."


@functools.cache
def _chess_moves(is_black: bool) -> Names:
    """Returns the number of each possible move by its UCI name. PettingZoo numbers Black's on a mirrored board."""
    import chess
    from pettingzoo.classic.chess import chess_utils

    promotions = (None, chess.QUEEN, chess.ROOK, chess.BISHOP, chess.KNIGHT)
    moves = {}
    for start, end in itertools.permutations(chess.SQUARES, 2):
        rank, file = divmod(start, 8)
        to_rank, to_file = divmod(end, 8)
        across = abs(to_file - file)
        along = abs(to_rank - rank)
        if across * along not in (0, 2) and across != along:  # it is not straight, a knight's move or diagonal
            continue
        may_promote = (rank, to_rank) == (6, 7) and across <= 1
        pieces = promotions if may_promote else (None,)
        for piece in pieces:
            move = chess.Move(start, end, piece)
            name = (chess_utils.mirror_move(move) if is_black else move).uci()
            moves[name] = (file * 8 + rank) * 73 + chess_utils.get_move_plane(move)  # each square has 73 actions
    return moves


CHESS = Guide(
    lambda game, seat: _chess_moves(bool(seat)),
    lambda game: (
        "Chess. player_0 is White, and moves first. A move is the square that it leaves and the one that it reaches, "
        "such as e2e4. To castle, move the king two squares. A pawn on the last rank becomes a queen, unless the move "
        "ends in r, b or n for another piece. The game is drawn by stalemate, by too few pieces, and as soon as "
        f"repetition or the fifty-move rule could be claimed. {_ILLEGAL} "
        "Where the board is written in letters, rank 8 is at the top, and White's pieces are capitals."
    ),
)


def _go_moves(game: Any, seat: int) -> Names:
    """Returns the names of the points from the top left, and "pass". A board too wide for the letters has none."""
    size = len(game.board_history)
    if size > len(_GO_COLUMNS):
        return ()
    return [*(f"{column}{row}" for row in range(size, 0, -1) for column in _GO_COLUMNS[:size]), "pass"]


def _go_text(game: Any, seat: int, last: Move | None) -> str:
    size = len(game.board_history)
    names = list(_go_moves(game, seat))
    # The first two planes are the stones of whoever last changed the position, and the other's.
    first, second = "XO" if last is None or (last.seat == 0) == last.is_legal else "OX"
    rows = []
    for points in game.board_history:
        row = []
        for planes in points:
            if planes[0]:
                row.append(first)
            elif planes[1]:
                row.append(second)
            else:
                row.append(".")
        rows.append(row)
    lines = [grid(rows, range(size, 0, -1), _GO_COLUMNS[:size]), f"You are {('Black, X', 'White, O')[seat]}."]
    if last and last.is_legal and names:
        lines.append(f"The last move was {names[last.action]}.")
    return "\n".join(lines)


GO = Guide(
    _go_moves,
    lambda game: (
        "Go. Black moves first. Put a stone on a free point, such as D4, or "
        "pass. Stones that touch no free point are captured. A move may not leave its own stones so, or take back a "
        "single stone at once (ko). Two passes in a row end the game. Each side scores its stones and the points that "
        "only they surround, and White also gets the komi, by default 7.5. Dead stones count, so capture them first. "
        f"{_ILLEGAL}"
    ),
    _go_text,
)


def _connect_four_text(game: Any, seat: int, _: Move | None) -> str:
    rows = [[".XO"[cell] for cell in game.board[row * 7 : row * 7 + 7]] for row in range(6)]
    return f"{grid(rows, [''] * 6, range(7))}\nYou are {'XO'[seat]}."


CONNECT_FOUR = Guide(
    # From 0, so that the bare number means the same column.
    same_for_all(*(f"column {number}" for number in range(7))),
    lambda game: (
        "Connect Four. Take turns to drop a disc into one of the columns 0 to 6, where it falls to the lowest free "
        f"place. Four in a line, across, down or diagonally, win. A full board is a draw. {_ILLEGAL}"
    ),
    _connect_four_text,
)


def _tictactoe_text(game: Any, seat: int, _: Move | None) -> str:
    rows = [[".XO"[cell] for cell in game.board.squares[row::3]] for row in range(3)]  # it counts down each column
    return f"{grid(rows, [1, 2, 3], 'abc')}\nYou are {'XO'[seat]}."


TICTACTOE = Guide(
    same_for_all(*(f"{column}{row}" for column in "abc" for row in (1, 2, 3))),
    lambda game: (
        "Tic-tac-toe. Take turns to mark a free cell, from a1 at the top left to c3 at the bottom right. Three in a "
        f"line win. {_ILLEGAL}"
    ),
    _tictactoe_text,
)
