"""Learns tic-tac-toe through a Gymnasium seat, serves the policy as a remote actor, and plays it against others."""

import argparse
import asyncio
from collections import Counter

import numpy as np

import trialyard as ty

PLACES = 3 ** np.arange(9)
GAME = ty.game("tictactoe")
PlaceMark = GAME.spec.message("tictactoe.PlaceMark")


def train(steps, width=128):
    """Q-learning on a table with a row for each board. It plays X, against the random actor."""
    values, visits = np.zeros((3**9, 9)), np.zeros((3**9, 9))
    rng = np.random.default_rng(0)
    envs = ty.GymnasiumVectorEnv(GAME, width, seat="x", others=["random"], store=":memory:")
    observations, _ = envs.reset(seed=0)
    resetting = np.zeros(width, bool)
    for step in range(steps):
        boards, masks = observations["board"] @ PLACES, envs.action_masks()
        exploring = rng.random((width, 1)) < 0.8 * (1 - step / steps)
        actions = np.where(masks, np.where(exploring, rng.random((width, 9)), values[boards]), -np.inf).argmax(axis=1)
        observations, rewards, terminated, truncated, _ = envs.step(actions)
        over = terminated | truncated
        ahead = np.where(envs.action_masks(), values[observations["board"] @ PLACES], -np.inf).max(axis=1)
        # The game's rewards along the way would pay for dragging it out, so only the last one counts.
        targets = np.where(over, 2 * rewards - 1, 0.95 * ahead)
        for board, action, target in zip(boards[~resetting], actions[~resetting], targets[~resetting], strict=True):
            visits[board, action] += 1
            values[board, action] += (target - values[board, action]) / visits[board, action] ** 0.6
        resetting = over
    envs.close()
    return values


class Policy(ty.BatchActor):
    def __init__(self, values):
        self.values = values

    def act(self, turns):
        boards = np.array([turn.observation.board for turn in turns])
        cells = np.where(boards == 0, self.values[boards @ PLACES], -np.inf).argmax(axis=1) + 1
        return [PlaceMark(cell=cell) for cell in cells.tolist()]


async def compare(values, trials):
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
    given = parser.parse_args()
    asyncio.run(compare(train(given.steps), given.trials))
