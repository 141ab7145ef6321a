"""Reaches an AEC game beneath PettingZoo's own checking wrappers, which are slow to pass things on."""

import functools
from numbers import Integral
from typing import Any

_STATE = frozenset(
    ["agents", "agent_selection", "rewards", "_cumulative_rewards", "terminations", "truncations", "infos"]
)
_PASSED_ON = _STATE | {"last", "step"}


def play_move(env: Any, action: Any, mask: Any) -> Any:
    """Plays the selected agent's action, which is in its space, and returns the `holder_of_state` after that.

    The checking wrappers would only pass on an action that its mask allows, so such an action goes past them.
    """
    is_choice = getattr(mask, "ndim", None) == 1 and isinstance(action, Integral)
    if is_choice and 0 <= action < len(mask) and mask[action]:
        holder = holder_of_state(env)
        holder.step(action)
        return holder
    env.step(action)
    return holder_of_state(env)


def holder_of_state(env: Any) -> Any:
    """Returns a layer of a game that has been reset whose state, and whose `last(observe=False)`, are the game's."""
    checkers, usual_last = _pettingzoos_own()
    layer = env
    while type(layer) in checkers and _PASSED_ON.isdisjoint(layer.__dict__):
        layer = layer.env
    # A wrapper never calls the `last` of the game within, so a game's own would give another answer.
    return layer if getattr(layer.last, "__func__", None) is usual_last else env


@functools.cache
def _pettingzoos_own() -> tuple[frozenset[type], Any]:
    """Returns the wrappers that only pass the state on, and the `last` that they all have."""
    from pettingzoo import AECEnv
    from pettingzoo.utils import wrappers

    checkers = [wrappers.OrderEnforcingWrapper, wrappers.AssertOutOfBoundsWrapper, wrappers.TerminateIllegalWrapper]
    return frozenset(checkers), AECEnv.last
