"""Reads the recipe of a registered Gymnasium game."""

import copy
from typing import Any

from gymnasium.envs.registration import EnvSpec, load_env_creator, registry
from gymnasium.wrappers import OrderEnforcing, PassiveEnvChecker, TimeLimit

from trialyard.games.adapters.recipes.constructors import is_same, path_of
from trialyard.games.adapters.recipes.recipe import Recipe
from trialyard.games.adapters.recipes.twins import make_twin, may_have_twin, note_changes
from trialyard.games.adapters.recipes.wrapping import add_wrappers, without_onlookers


def registered_recipe(game: Any, wrappers: list[Any]) -> Recipe | None:
    """Returns the recipe of a game within these wrappers, or None if `gymnasium.make` did not make it by its id.

    The outer environment's `spec` would not do: it does not say where among the wrappers the step limit is.
    """
    spec = getattr(game, "spec", None)
    entry = registry.get(spec.id) if isinstance(spec, EnvSpec) else None
    if not (spec and entry and entry.entry_point == spec.entry_point and entry.kwargs.keys() <= spec.kwargs.keys()):
        return None
    recipe = Recipe(f"gymnasium:{entry.id}")
    usual = entry.kwargs
    recipe.add_arguments(
        {key: value for key, value in spec.kwargs.items() if not (key in usual and is_same(usual[key], value))}
    )
    maker: Any = load_env_creator(entry.entry_point) if isinstance(entry.entry_point, str) else entry.entry_point
    if maker is type(game) and may_have_twin(game) and not recipe.missing:
        own = copy.deepcopy({**usual, **recipe.options})
        note_changes(recipe, game, make_twin(lambda: type(game)(**own)))
    if not (entry.disable_env_checker or PassiveEnvChecker in map(type, wrappers)):
        recipe.options["disable_env_checker"] = True
    if maker is not type(game):
        wrappers = _outside_entry_point(recipe, wrappers, entry)
    wrappers = _outside_time_limit(recipe, without_onlookers(wrappers), entry)
    add_wrappers(recipe, _outside_registered(recipe, wrappers, entry))
    return recipe


def _outside_entry_point(recipe: Recipe, wrappers: list[Any], entry: EnvSpec) -> list[Any]:
    """Returns the wrappers that a registered function has not added itself. `make` puts OrderEnforcing between."""
    kinds = list(map(type, wrappers))
    if entry.order_enforce and kinds.count(OrderEnforcing) == 1:
        return wrappers[kinds.index(OrderEnforcing) + 1 :]
    recipe.missing.append("which wrappers are the registered function's own")
    return wrappers


def _outside_time_limit(recipe: Recipe, wrappers: list[Any], entry: EnvSpec) -> list[Any]:
    """Takes the innermost wrapper for the game's step limit, if it is one, and returns the others."""
    has_limit = bool(wrappers) and type(wrappers[0]) is TimeLimit
    limit = wrappers[0]._max_episode_steps if has_limit else None
    if limit != entry.max_episode_steps:
        recipe.options["max_episode_steps"] = -1 if limit is None else int(limit)
    return wrappers[1:] if has_limit else wrappers


def _outside_registered(recipe: Recipe, wrappers: list[Any], entry: EnvSpec) -> list[Any]:
    """Returns the wrappers beyond those that the game is registered with."""
    count = len(entry.additional_wrappers)
    found = [(path_of(type(wrapper)), vars(wrapper).get("_saved_kwargs")) for wrapper in wrappers[:count]]
    for place, usual in enumerate(entry.additional_wrappers):
        path, saved = found[place] if place < len(found) else (None, None)
        given = (usual.kwargs or {}).items()
        is_kept = saved is None or all(is_same(saved.get(key), value) for key, value in given)
        if not (path and load_env_creator(path) is load_env_creator(usual.entry_point) and is_kept):
            recipe.missing.append(f"what took the place of the registered wrapper {usual.name}")
            return wrappers
    return wrappers[count:]
