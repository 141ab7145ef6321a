"""Two players of rock-paper-scissors."""

import os
from pathlib import Path
from typing import Any

import trialyard as ty

spec = ty.Spec.load(Path(__file__).parent.parent / "trial.yaml")
PlayerAction = spec.message("rps.PlayerAction")

ROCK = 0
PAPER = 1
SCISSORS = 2
MOVES = (ROCK, PAPER, SCISSORS)
BEATEN_BY = {ROCK: PAPER, PAPER: SCISSORS, SCISSORS: ROCK}


class Random(ty.Actor):
    """Plays a random move in each round."""

    uses = ()  # it reads no legal actions, text or image, so the game need not compute them

    def act(self, turn: ty.Turn) -> Any:
        # turn.rng follows the trial's seed, so that the seed replays the trial.
        return PlayerAction(move=turn.rng.choice(MOVES))


class Heuristic(ty.Actor):
    """Repeats a winning move, answers a loss with what would have won, and otherwise plays at random."""

    uses = ()

    def act(self, turn: ty.Turn) -> Any:
        me = turn.observation.me
        them = turn.observation.them
        if me.won_last:
            return PlayerAction(move=me.last_move)
        if them.won_last:
            return PlayerAction(move=BEATEN_BY[them.last_move])
        return PlayerAction(move=turn.rng.choice(MOVES))


if __name__ == "__main__":
    host = os.environ.get("LISTEN_HOST") or "127.0.0.1"
    port = int(os.environ.get("AGENT_PORT") or 9002)
    ty.serve(spec, actors={"random": Random, "heuristic": Heuristic}, host=host, port=port)
