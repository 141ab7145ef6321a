"""A small neural network that plays rock-paper-scissors in all of its trials at once.

python examples/numpy_policy.py [PORT]
trialyard run trial.yaml --actor grpc://127.0.0.1:9004/network --trials 1000 --concurrency 256
"""

import sys
from pathlib import Path

import numpy as np

import trialyard as ty

spec = ty.Spec.load(Path(__file__).parent.parent / "trial.yaml")
PlayerAction = spec.message("rps.PlayerAction")


class Network(ty.BatchActor):
    """Chooses the moves for a whole batch of turns with one pass through a network of two layers."""

    def __init__(self):
        # Load your own weights here: there is one instance for the whole service.
        rng = np.random.default_rng(0)
        self.hidden = rng.normal(size=(6, 32))
        self.output = rng.normal(size=(32, 3)) / 4
        self.batches = 0
        self.turns = 0

    def act(self, turns):
        self.batches += 1
        self.turns += len(turns)
        # Each row has both players' last moves, one-hot. It is all zeros in the first round.
        features = np.zeros((len(turns), 6))
        for row, turn in zip(features, turns, strict=True):
            if turn.observation.me.HasField("last_move"):
                row[turn.observation.me.last_move] = 1
                row[3 + turn.observation.them.last_move] = 1
        weights = np.exp(np.tanh(features @ self.hidden) @ self.output)
        # Each turn draws from its own rng, so a trial does not depend on which others shared its batch.
        moves = [turn.rng.choices(range(3), row)[0] for turn, row in zip(turns, weights.tolist(), strict=True)]
        return [PlayerAction(move=move) for move in moves]

    def close(self):
        print(f"Mean batch: {self.turns / max(self.batches, 1):.1f} turns", file=sys.stderr)


if __name__ == "__main__":
    port = int(sys.argv[1]) if len(sys.argv) > 1 else 9004
    ty.serve(spec, actors={"network": Network}, port=port)
