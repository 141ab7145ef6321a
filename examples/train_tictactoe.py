"""Learns tic-tac-toe through a Gymnasium seat, serves the policy as a remote actor, and plays it against others."""

import argparse
import asyncio
from collections import Counter

import numpy as np

import trialyard as ty

PLACES = 3 ** np.arange(9)  # `board @ PLACES` reads a board as a number in base 3, which is its row in the table
GAME = ty.game("tictactoe")
PlaceMark = GAME.spec.message("tictactoe.PlaceMark")


def train(steps, width=128):
    """Returns a table of each move's value on each board, from Q-learning as X against the random actor.

    It takes `steps` steps in `width` games at once.
    """
    values = np.zeros((3**9, 9))
    visits = np.zeros((3**9, 9))
    rng = np.random.default_rng(0)
    envs = ty.GymnasiumVectorEnv(GAME, width, seat="x", others=["random"], store=":memory:")
    observations, _ = envs.reset(seed=0)
    resetting = np.zeros(width, bool)  # the games that have just ended, whose next step only starts a new game
    for step in range(steps):
        boards = observations["board"] @ PLACES
        masks = envs.action_masks()
        exploring = rng.random((width, 1)) < 0.8 * (1 - step / steps)
        scores = np.where(exploring, rng.random((width, 9)), values[boards])
        actions = np.where(masks, scores, -np.inf).argmax(axis=1)
        observations, rewards, terminated, truncated, _ = envs.step(actions)
        over = terminated | truncated
        next_values = values[observations["board"] @ PLACES]
        best_next = np.where(envs.action_masks(), next_values, -np.inf).max(axis=1)
        # The game's rewards along the way would pay for dragging it out, so only the last one counts.
        targets = np.where(over, 2 * rewards - 1, 0.95 * best_next)
        for board, action, target in zip(boards[~resetting], actions[~resetting], targets[~resetting], strict=True):
            visits[board, action] += 1
            values[board, action] += (target - values[board, action]) / visits[board, action] ** 0.6
        resetting = over
    envs.close()
    return values


class Policy(ty.BatchActor):
    """Marks the free cell that has the highest value in the table."""

    def __init__(self, values):
        self.values = values

    def act(self, turns):
        boards = np.array([turn.observation.board for turn in turns])
        cells = np.where(boards == 0, self.values[boards @ PLACES], -np.inf).argmax(axis=1) + 1
        return [PlaceMark(cell=cell) for cell in cells.tolist()]


async def compare(values, trials):
    """Serves the trained policy, and prints its results against two opponents beside those of the random actor."""
    async with (
        ty.Service(GAME.spec, actors={"trained": Policy(values)}, port=0) as service,
        ty.embedded(store=":memory:") as client,
    ):
        trained = f"trained={service.endpoint}/trained"
        for x, o in ((trained, "random"), ("random", "random"), (trained, "minimax")):
            series = GAME.with_actors(x, o).replace(seed=1).series(trials)
            count = Counter([result.actors[0].outcome async for result in client.run(series, concurrency=128)])
            shares = ", ".join(f"{count[outcome] / trials:.1%} {outcome}" for outcome in ("win", "draw", "loss"))
            print(f"{x.partition('=')[0]} as X against {o}: {shares}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=400, help="of 128 games at once")
    parser.add_argument("--trials", type=int, default=2000, help="for each comparison")
    arguments = parser.parse_args()
    asyncio.run(compare(train(arguments.steps), arguments.trials))
