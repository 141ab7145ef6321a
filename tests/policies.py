"""Actors for the game of Sticks whose weights say how they play."""

from text_games import best_move

import trialyard as ty


class Scripted(ty.Actor):
    """Its weights are a move, or "best"."""

    loaded = []  # noqa: RUF012

    def load_weights(self, weights):
        self.loaded.append(str(weights))
        return weights.data.decode().strip()

    def act(self, turn):
        move = best_move(turn.observation) if self.seat.weights.model == "best" else self.seat.weights.model
        return move if move in turn.legal_actions else "take one"
