"""Finds what a forfeit earns in a Gymnasium or PettingZoo game: the worst that playing on could, so it never pays."""

import math
from collections.abc import Callable
from typing import Any

Rewards = tuple[float | None, float | None]
"""The reward of the seat that gives up, and that of the seat that wins by it. None is unknown."""

_CLASSICS: dict[str, Callable[[Any], Rewards]] = {  # by the module of the environment's class
    "chess.chess": lambda game: (-1, 1),
    "connect_four.connect_four": lambda game: (-1, 1),
    "go.go": lambda game: (-1, 1),
    "tictactoe.tictactoe": lambda game: (-1, 1),
    "rps.rps": lambda game: (-game.max_cycles, 1),
    # A lost game takes all of its points back.
    "hanabi.hanabi": lambda game: (-math.prod(vars(game)["_config"][key] for key in ("colors", "ranks")), 0),
    # The most that a player can have staked, which its opponent would win.
    "rlcard_envs.leduc_holdem": lambda game: (-7, 7),
    "rlcard_envs.texas_holdem": lambda game: (-25, 25),
    "rlcard_envs.texas_holdem_no_limit": lambda game: (-100, 100),
}


def forfeit_rewards(env: Any) -> Rewards:
    """Returns the rewards for a forfeit that an environment declares, or else those that are known for its game."""
    game = env.unwrapped
    declared = getattr(game, "forfeit_reward", None)
    if declared is not None:
        return declared, getattr(game, "win_reward", None)
    known = _CLASSICS.get(type(game).__module__.removeprefix("pettingzoo.classic."))
    return known(game) if known else (None, None)
