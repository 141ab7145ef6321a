"""Actors for the game of Sticks that need nothing but this folder's text_games.py."""

import asyncio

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


class Slow(ty.Actor):
    def __init__(self, pause):
        self.pause = pause

    async def act(self, turn):
        await asyncio.sleep(self.pause)
        return turn.rng.choice(turn.legal_actions)
