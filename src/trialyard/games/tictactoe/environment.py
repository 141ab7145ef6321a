"""Defines the environment of tic-tac-toe."""

from typing import Any

import trialyard as ty
from trialyard.games.tictactoe.board import EMPTY, START, O, X, after, moves, value

_OUTCOMES = {1.0: "win", 0.5: "draw", 0.0: "loss"}


class TicTacToe(ty.Environment):
    """Tic-tac-toe, in which the first seat plays X.

    Its rewards are those of CAMEL's game, so they do not sum to the outcome. Once its move has been answered, a player
    earns the minimax value of the position that it now faces.
    """

    competitive = True
    forfeit_reward = -1  # below a loss, since the moves before it have earned something

    def reset(self, trial: ty.Trial) -> ty.Step:
        if len(trial.actors) != 2:
            raise ty.ContractError(f"tic-tac-toe needs two seats, not {len(trial.actors)}")
        self._observation = trial.spec.message("tictactoe.Observation")
        self._action = trial.spec.message("tictactoe.PlaceMark")
        self._marks = {trial.actors[0].name: X, trial.actors[1].name: O}
        self._mover, self._other = self._marks  # the two names, in the order of their seats
        self._board = START
        return ty.Step(self._observations(), to_act=[self._mover])

    def step(self, actions: dict[str, Any]) -> ty.Step:
        mover = self._mover
        other = self._other
        if mover not in actions:
            return ty.Step(self._observations(), to_act=[mover], rejected={mover: "no cell was named"})
        cell = actions[mover].cell
        if cell not in moves(self._board):
            reason = f"cell {cell} is taken" if 1 <= cell <= 9 else f"there is no cell {cell}: they are 1 to 9"
            return ty.Step(self._observations(), to_act=[mover], rejected={mover: reason})
        board = after(self._board, cell)
        self._board = board
        self._mover = other
        self._other = mover
        if not moves(board):
            rewards = {other: value(board), mover: 1 - value(board)}
            outcomes = {name: _OUTCOMES[reward] for name, reward in rewards.items()}
            return ty.Step(self._observations(), rewards=rewards, outcomes=outcomes, done=True)
        # A player is paid once its move has been answered, and the opening move answers none.
        rewards = {other: value(board)} if board.count(EMPTY) < 8 else {}
        return ty.Step(self._observations(), to_act=[other], rewards=rewards)

    def rules(self) -> str:
        return (
            "Tic-tac-toe. The cells are numbered 1 to 9, row by row. X moves first, and the players take turns to "
            "mark a free cell. Three of your marks in a row, column or diagonal win. A full board is a draw."
        )

    def text(self, name: str) -> str:
        cells = [" XO"[mark] if mark else str(cell) for cell, mark in enumerate(self._board, 1)]
        rows = [" | ".join(cells[start : start + 3]) for start in (0, 3, 6)]
        return f"You are {' XO'[self._marks[name]]}. Free cells show their number.\n" + "\n--+---+--\n".join(rows)

    def legal_actions(self, name: str) -> list[Any]:
        return [self._action(cell=cell) for cell in moves(self._board)]

    def _observations(self) -> dict[str, Any]:
        return {name: self._observation(board=self._board, me=mark) for name, mark in self._marks.items()}
