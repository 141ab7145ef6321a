"""Finds an environment's guide, and the names of its actions."""

from collections.abc import Iterator, Mapping
from typing import Any

from gymnasium import ObservationWrapper, RewardWrapper, spaces

from trialyard.errors import InputError
from trialyard.games.adapters.guides import boards, cards
from trialyard.games.adapters.guides.guide import Guide, Names, same_for_all

_GYMNASIUM_ACTIONS = {  # by module, within gymnasium.envs
    "classic_control.acrobot": ("negative torque", "no torque", "positive torque"),
    "classic_control.cartpole": ("push left", "push right"),
    "classic_control.mountain_car": ("accelerate left", "coast", "accelerate right"),
    "toy_text.blackjack": ("stick", "hit"),
    "toy_text.cliffwalking": ("up", "right", "down", "left"),
    "toy_text.frozen_lake": ("left", "down", "right", "up"),
    "toy_text.taxi": ("south", "north", "east", "west", "pick up", "drop off"),
}
_GUIDES = {  # by the module of the environment's class
    "pettingzoo.classic.chess.chess": boards.CHESS,
    "pettingzoo.classic.connect_four.connect_four": boards.CONNECT_FOUR,
    "pettingzoo.classic.go.go": boards.GO,
    "pettingzoo.classic.hanabi.hanabi": cards.HANABI,
    "pettingzoo.classic.rlcard_envs.leduc_holdem": cards.LEDUC,
    "pettingzoo.classic.rlcard_envs.texas_holdem": cards.HOLDEM,
    "pettingzoo.classic.rlcard_envs.texas_holdem_no_limit": cards.NO_LIMIT_HOLDEM,
    "pettingzoo.classic.rps.rps": cards.RPS,
    "pettingzoo.classic.tictactoe.tictactoe": boards.TICTACTOE,
    **{f"gymnasium.envs.{module}": Guide(same_for_all(*names)) for module, names in _GYMNASIUM_ACTIONS.items()},
}
# These pass actions on as they are, and hide nothing of the game.
_PLAIN_WRAPPERS = ("gymnasium.wrappers.common", "gymnasium.wrappers.rendering", "pettingzoo.utils.")


def guide_for(env: Any) -> Guide | None:
    """Returns a game's guide. Returns None if it has none, or if a wrapper may have changed its actions or views."""
    guide = _GUIDES.get(type(env.unwrapped).__module__)
    if not guide:
        return None
    harmless = ObservationWrapper | RewardWrapper  # only Gymnasium has these, and its guides have no view
    for wrapper in _wrappers(env):
        if not (type(wrapper).__module__.startswith(_PLAIN_WRAPPERS) or isinstance(wrapper, harmless)):
            return None
    return guide


def action_names(env: Any, guide: Guide | None, seats: Mapping[str, Any]) -> dict[str, dict[str, int]]:
    """Returns each action by its name, for each seat whose actions have names. `seats` has their action spaces.

    The names are those in the environment's `metadata["action_names"]`, or else the guide's.
    """
    metadata = getattr(env, "metadata", None) or {}
    own = metadata.get("action_names")
    by_seat = {}
    for number, (seat, space) in enumerate(seats.items()):
        names: Names | None = own.get(seat) if isinstance(own, Mapping) else own
        if names is None:
            names = guide.names(env.unwrapped, number) if guide else ()
        elif not (isinstance(space, spaces.Discrete) and isinstance(names, list | tuple) and len(names) == space.n):
            raise InputError(f"action_names is a list with a name for each action of a Discrete space, not of {space}")
        places = names if isinstance(names, Mapping) else {name: place for place, name in enumerate(names)}
        if len(places) < len(names):
            raise InputError(f"action_names has the same name twice for '{seat}'")
        if places:
            by_seat[seat] = {name: int(space.start) + place for name, place in places.items()}
    return by_seat


def _wrappers(env: Any) -> Iterator[Any]:
    """Yields an environment's wrappers, from the outermost in."""
    while env is not None and env is not env.unwrapped:
        yield env
        env = vars(env).get("env", vars(env).get("aec_env"))
