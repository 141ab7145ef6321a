"""Finds an AEC game's state beneath PettingZoo's own checking wrappers, which are slow to pass it on."""

import functools
from typing import Any

_STATE = frozenset(
    ["agents", "agent_selection", "rewards", "_cumulative_rewards", "terminations", "truncations", "infos", "last"]
)


def holder_of_state(env: Any) -> Any:
    """Returns a layer of a game that has been reset whose state, and whose `last(observe=False)`, are the game's."""
    checkers, usual_last = _pettingzoos_own()
    layer = env
    while type(layer) in checkers and _STATE.isdisjoint(layer.__dict__):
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
