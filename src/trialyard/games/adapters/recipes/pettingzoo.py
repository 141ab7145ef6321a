"""Reads the recipe of a registered PettingZoo game. Such a game does not know its id, as Gymnasium's do."""

import functools
from typing import Any

import pettingzoo

from trialyard.games.adapters.pettingzoo_registry import make_registered
from trialyard.games.adapters.recipes.constructors import arguments_in_attributes, arguments_of_game, is_same, path_of
from trialyard.games.adapters.recipes.recipe import Recipe
from trialyard.games.adapters.recipes.twins import make_twin, may_have_twin, note_changes
from trialyard.games.adapters.recipes.wrapping import add_wrappers, arguments_of_wrapper, without_onlookers
from trialyard.games.adapters.wrappers import wrappers_of
from trialyard.spec.wrappers import UNWRAPPED


def registered_recipe(game: Any, wrappers: list[Any]) -> Recipe | None:
    """Returns the recipe of a game within these wrappers, or None if the registry is not known to have it."""
    arguments = arguments_of_game(game)
    if arguments is None and may_have_twin(game):  # a twin shows whether the attributes are indeed the arguments
        arguments = arguments_in_attributes(game)
    if arguments is None:
        return None
    kind = type(game)
    registered = [*pettingzoo.aec_registry.values(), *pettingzoo.parallel_registry.values()]
    entries = [entry for entry in registered if not entry.kwargs and entry.max_cycles is None]
    for entry in sorted(entries, key=lambda entry: -(entry.version or 0)):
        if may_have_twin(game) and entry.name == kind.__module__.rpartition(".")[2]:
            is_ambiguous = len({other.namespace for other in registered if other.name == entry.name}) > 1
            name = entry.id if is_ambiguous or entry.version is None else f"{entry.name}_v{entry.version}"
            if recipe := _by_twin(name, game, arguments, without_onlookers(wrappers)):
                return recipe
        elif entry.entry_point in (kind, path_of(kind) or kind):
            recipe = Recipe(f"pettingzoo:{entry.id}")
            recipe.add_arguments(arguments)
            add_wrappers(recipe, without_onlookers(wrappers))
            return recipe
    return None


def _by_twin(name: str, game: Any, arguments: dict[str, Any], wrappers: list[Any]) -> Recipe | None:
    """Returns the recipe of one of the libraries' own games, or None if this name makes another.

    Their registered functions add wrappers, and only a twin tells which.
    """
    recipe = Recipe(f"pettingzoo:{name}")
    recipe.add_arguments(arguments)
    if recipe.missing:
        return recipe
    twin = make_twin(functools.partial(make_registered, name, recipe.options))
    if type(twin.unwrapped) is not type(game):
        return None
    note_changes(recipe, game, twin.unwrapped)
    usual = without_onlookers(wrappers_of(twin))
    if len(usual) <= len(wrappers) and all(map(_is_alike, usual, wrappers)):
        wrappers = wrappers[len(usual) :]
    else:
        recipe.options[UNWRAPPED] = True
    add_wrappers(recipe, wrappers)
    return recipe


def _is_alike(one: Any, other: Any) -> bool:
    return type(one) is type(other) and is_same(arguments_of_wrapper(one), arguments_of_wrapper(other))
