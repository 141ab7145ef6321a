"""Describes the wrappers around a game, in the form that `games/adapters/wrappers.py` makes them from."""

from collections.abc import Sequence
from inspect import Parameter
from typing import Any

from gymnasium.wrappers import TimeLimit
from gymnasium.wrappers.utils import RunningMeanStd

from trialyard.games.adapters.recipes.constructors import bound_arguments, parameters_of, path_of
from trialyard.games.adapters.recipes.recipe import Recipe, can_record
from trialyard.spec.wrappers import WRAPPERS

# These only check or watch a game. Some would open windows or write files in a replay.
_ONLOOKERS = {
    "gymnasium.wrappers.common:OrderEnforcing",
    "gymnasium.wrappers.common:PassiveEnvChecker",
    "gymnasium.wrappers.common:RecordEpisodeStatistics",
    "gymnasium.wrappers.rendering:HumanRendering",
    "gymnasium.wrappers.rendering:RecordVideo",
    "gymnasium.wrappers.rendering:RenderCollection",
    "mo_gymnasium.wrappers.wrappers:MORecordEpisodeStatistics",
    "pettingzoo.utils.wrappers.assert_out_of_bounds:AssertOutOfBoundsWrapper",
    "pettingzoo.utils.wrappers.capture_stdout:CaptureStdoutWrapper",
    "pettingzoo.utils.wrappers.order_enforcing:OrderEnforcingWrapper",
    "stable_baselines3.common.monitor:Monitor",
}
_TERMINATE_ILLEGAL = "pettingzoo.utils.wrappers.terminate_illegal:TerminateIllegalWrapper"


def without_onlookers(wrappers: Sequence[Any]) -> list[Any]:
    """Returns the wrappers that may change how a game plays."""
    return [wrapper for wrapper in wrappers if path_of(type(wrapper)) not in _ONLOOKERS]


def arguments_of_wrapper(wrapper: Any) -> dict[str, Any] | None:
    """Returns a wrapper's arguments beside the environment, or None if it has not kept them."""
    own = vars(wrapper)
    if type(wrapper) is TimeLimit:
        return {"max_episode_steps": own["_max_episode_steps"]}
    if path_of(type(wrapper)) == _TERMINATE_ILLEGAL:
        return {"illegal_reward": own["_illegal_value"]}
    if "_saved_kwargs" not in own:  # which Gymnasium's RecordConstructorArgs sets
        kinds = [parameter.kind for parameter in parameters_of(type(wrapper))]
        return {} if kinds == [Parameter.POSITIONAL_OR_KEYWORD] else None
    saved = {name: value for name, value in own["_saved_kwargs"].items() if name != "env"}
    return bound_arguments(type(wrapper), (), saved, skipped=1)


def add_wrappers(recipe: Recipe, wrappers: Sequence[Any]) -> None:
    """Adds wrappers to a recipe, the innermost first. What cannot be made again is noted as missing."""
    if wrappers:
        recipe.options[WRAPPERS] = [_describe(wrapper, recipe.missing) for wrapper in wrappers]


def _describe(wrapper: Any, missing: list[str]) -> dict[str, Any]:
    name = type(wrapper).__name__
    path = path_of(type(wrapper))
    arguments = arguments_of_wrapper(wrapper)
    if path is None:
        missing.append(f"the wrapper {name} (it cannot be imported)")
    elif arguments is None:
        missing.append(f"the arguments of the wrapper {name}")
    elif any(isinstance(value, RunningMeanStd) for value in vars(wrapper).values()):
        missing.append(f"the running statistics of the wrapper {name}")
    described: dict[str, Any] = {"entry_point": path or name}
    for key, value in (arguments or {}).items():
        plain = list(value) if type(value) is tuple else value  # such as a shape
        if not can_record(key, plain):
            missing.append(f"the argument {key} of the wrapper {name}")
            continue
        described.setdefault("kwargs", {})[key] = plain
        if type(value) is tuple:
            described.setdefault("tuples", []).append(key)
    return described
