"""Finds the recipe of an environment, by its library's registry or else by its class."""

import importlib
import logging
from typing import Any

from trialyard.errors import describe
from trialyard.games.adapters.recipes.constructors import arguments_of_game, path_of
from trialyard.games.adapters.recipes.recipe import Recipe
from trialyard.games.adapters.recipes.wrapping import add_wrappers, without_onlookers
from trialyard.games.adapters.wrappers import inside_of, wrappers_of

log = logging.getLogger("trialyard.games")


def recipe_of(env: Any, library: str) -> Recipe | None:
    """Returns the recipe of an environment of "gymnasium" or "pettingzoo", or None if nothing names its game."""
    try:
        return _read(env, library)
    except Exception as error:  # this looks into other people's objects, and the game can be played without it
        log.warning("Cannot tell how the game was made, so a replay will need --environment: %s", describe(error))
        return None


def _read(env: Any, library: str) -> Recipe | None:
    game = env.unwrapped
    wrappers = wrappers_of(env)
    reader = importlib.import_module(f"trialyard.games.adapters.recipes.{library}")  # the other may not be installed
    recipe: Recipe | None = reader.registered_recipe(game, wrappers) or _by_class(game, wrappers, library)
    if recipe and wrappers and inside_of(wrappers[0]) is not game:
        recipe.missing.append(f"what is within the wrapper {type(wrappers[0]).__name__}")
    return recipe


def _by_class(game: Any, wrappers: list[Any], library: str) -> Recipe | None:
    path = path_of(type(game))
    arguments = arguments_of_game(game)
    if path is None or arguments is None:
        return None
    recipe = Recipe(f"{library}:{path}")
    recipe.add_arguments(arguments)
    add_wrappers(recipe, without_onlookers(wrappers))
    return recipe
