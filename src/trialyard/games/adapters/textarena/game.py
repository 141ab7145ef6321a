"""Defines the game `textarena:NAME`, which is played by TextArena's own rules on invalid moves."""

import contextlib
import functools
import inspect
import re
import sys
from collections.abc import Callable
from typing import Any

from trialyard._util.imports import require
from trialyard.errors import ContractError, InputError, choose_from, describe
from trialyard.games.adapters.base import no_action
from trialyard.games.adapters.textarena.isolation import import_isolated, isolated
from trialyard.service.environment import Environment, Step, Trial
from trialyard.service.generators import Generators
from trialyard.spec.protos.messages import read_integer
from trialyard.spec.schema_spec import PLAYER, numbered_seats, schema_spec
from trialyard.spec.spec import Spec

_MOST_PLAYERS = 15
_COOPERATIVE = ("HanabiEnv",)
# TextArena has no common way to tell a player's team or role, so these functions go by the name of the game's class.
_TEAMS: dict[str, Callable[[Any, int], str]] = {
    "SecretMafiaEnv": lambda env, player: env.roles[player].team,
    "TabooEnv": lambda env, player: f"Team {player // env.team_size}",
    "CodenamesEnv": lambda env, player: ("Red", "Blue")[player // 2],
}
_ROLES: dict[str, Callable[[Any, int], str]] = {
    "TabooEnv": lambda env, player: env.state.role_mapping[player],
    "CodenamesEnv": lambda env, player: ("Spymaster", "Operative")[player % 2],
}


class TextArenaGame(Environment):
    """A TextArena game, whose observations and actions are texts. All arguments except `players` go to the game."""

    forfeit_reward = -1  # as when TextArena itself ends a game for invalid moves
    max_rejections = 10  # TextArena's own limit is 2, but some games then go on asking for ever

    def __init__(self, name: str, /, players: int | None = None, **arguments: Any) -> None:
        require("textarena", "textarena")
        self._id = _find_id(name)
        self._arguments = arguments
        self._count = None if players is None else read_integer("players", players)
        self._kind = _import_game(self._id).__name__
        self._invalid = _InvalidMoves()
        self.cooperative = self._kind in _COOPERATIVE
        self.competitive = not self.cooperative
        self.deals_teams = self._kind in _TEAMS

    def describe(self) -> Spec:
        """Returns the spec for the number of players that was asked for, or else for the first that the game takes.

        A game says how many players it takes only by refusing other numbers, so they are tried from its usual number
        up.
        """
        usual = getattr(self._make(0), "default_num_players", 1)
        errors = []
        counts = range(usual, _MOST_PLAYERS + 1) if self._count is None else [self._count]
        for count in counts:
            try:
                self._begin(count, 0)
            except InputError:
                raise
            except Exception as error:
                errors.append(error)
            else:
                return schema_spec(numbered_seats(count), raw_replies=True)
        # An error that is not about the number of players is the likelier cause.
        cause = next((error for error in errors if "player" not in str(error).lower()), errors[0])
        problem = "cannot start" if self._count is None else f"cannot start with players={self._count}"
        raise _refusal(self._id, cause, problem)

    def reset(self, trial: Trial) -> Step:
        self._names = [actor.name for actor in trial.actors if actor.actor_class == PLAYER]
        self._judges = [actor.name for actor in trial.actors if actor.actor_class != PLAYER]
        step = self._show(*self._begin(len(self._names), trial.seed))
        if team_of := _TEAMS.get(self._kind):
            step.teams = {name: team_of(self._env, player) for player, name in enumerate(self._names)}
        step.roles = self._roles()
        return step

    def step(self, actions: dict[str, Any]) -> Step:
        name = self._asked
        if name not in actions:
            raise no_action(name)
        self._invalid.reason = None
        with isolated(self._generators):
            is_done, info = self._env.step(actions[name])
            step = self._finish() if is_done else self._show(*self._env.get_observation())
        if not is_done and len(set(getattr(self._env.state, "elimination_order", ()))) >= len(self._names):
            step.truncated = True  # its next step would look for a living player for ever
            step.info = {"reason": "the game has eliminated every player, and has not ended"}
        if self._invalid.reason is not None:
            step.rejected = {name: self._invalid.reason}
        step.info = {**(info or {}), **step.info}
        return step

    def reseed(self, seed: int) -> None:
        self._generators.reseed(seed)

    def _make(self, seed: int) -> Any:
        """Makes TextArena's environment, with new random generators of this seed."""
        import textarena

        self._generators = Generators(seed)
        try:
            with isolated(self._generators):
                return textarena.make(self._id, **self._arguments)
        except Exception as error:
            raise _refusal(self._id, error, "cannot be made") from error

    def _begin(self, count: int, seed: int) -> tuple[int, str]:
        """Starts a new game for so many players. Returns the number of the first to move, and its view."""
        env = self._make(seed)
        self._env = env
        with isolated(self._generators):
            env.reset(num_players=count, seed=seed)
            if env.state.num_players != count:  # some take any number, and pay it no heed
                raise ValueError(f"it has {env.state.num_players} players")
            player, view = env.get_observation()
        if not isinstance(view, str):
            raise InputError(f"textarena:{self._id} gives lists of messages, and not texts: leave out its '-raw'")
        env.state.set_invalid_move = functools.partial(self._invalid.note, env.state.set_invalid_move)
        return player, view

    def _show(self, player: int, view: str) -> Step:
        """Returns the step that asks a player to move. The judges are shown the same view."""
        self._asked = self._names[player]
        return Step(dict.fromkeys([self._asked, *self._judges], view), to_act=[self._asked])

    def _roles(self) -> dict[str, str]:
        """Returns each seat's role, except the default ones such as "Player 0", which say nothing."""
        role_of = _ROLES.get(self._kind, _stated_role)
        roles = {name: str(role_of(self._env, player)) for player, name in enumerate(self._names)}
        return {name: role for name, role in roles.items() if not re.fullmatch(r"Player \d+", role)}

    def _finish(self) -> Step:
        """Closes the game, and returns the last step with its rewards and outcomes."""
        rewards, details = self._env.close()
        if not rewards:
            raise ContractError(f"textarena:{self._id} ended without saying who earned what")
        if self._invalid.swapped_reward is not None and isinstance(rewards[0], str):
            details = {0: {"reason": rewards[0]}}
            rewards = {0: self._invalid.swapped_reward}
        returns = {self._names[player]: reward for player, reward in rewards.items()}
        step = Step(self._last_views(), rewards=returns, done=True, outcomes=self._outcomes(returns))
        if reasons := dict.fromkeys(str(detail["reason"]) for detail in details.values() if detail.get("reason")):
            step.info = {"reason": " ".join(reasons)}
        return step

    def _last_views(self) -> dict[str, str]:
        """Returns every seat's final view. TextArena shows only the player in turn, so others would miss the end."""
        views = {}
        for player, name in enumerate(self._names):
            self._env.state.current_player_id = player
            with contextlib.suppress(ValueError, IndexError):  # it was never shown a board, and so has no view
                views[name] = self._env.get_observation()[1]
        return views | dict.fromkeys(self._judges, views[self._asked])

    def _outcomes(self, returns: dict[str, float]) -> dict[str, str]:
        """Returns each player's outcome.

        For a lone player or a team, a reward below 1 is for a part of the task, and so a loss. Otherwise rewards are
        ranks, from -1 to 1.
        """
        if len(self._names) == 1 or not self.competitive:
            return {name: "win" if reward >= 1 else "loss" for name, reward in returns.items()}
        best = max(returns.values())
        if best > 0:
            first = "win"
        elif best == 0:
            first = "draw"
        else:
            first = "loss"
        return {name: first if reward == best else "loss" for name, reward in returns.items()}


class _InvalidMoves:
    """Listens to a game's own report of an invalid move, since nothing that its `step` returns tells of one."""

    def __init__(self) -> None:
        self.reason: str | None = None
        self.swapped_reward: float | None = None
        """The reward that was passed as the reason. Some puzzles swap the two, and so end with a text for a reward."""

    def note(self, report: Callable[..., Any], *arguments: Any, **named: Any) -> Any:
        """Keeps the reason from a call of `set_invalid_move`, and passes the call on to that method, `report`."""
        self.reason = next((value for value in (*arguments, *named.values()) if isinstance(value, str)), "")
        if arguments and isinstance(arguments[0], int | float):
            self.swapped_reward = arguments[0]
        return report(*arguments, **named)


def _stated_role(env: Any, player: int) -> str:
    return str(env.state.game_info[player]["role"])


def _registry() -> Any:
    from textarena.envs.registration import ENV_REGISTRY

    return ENV_REGISTRY


def _find_id(name: str) -> str:
    """Returns the registered id of a game, whose name may leave out the "-v0"."""
    known = _registry()
    for game_id in (name, f"{name}-v0"):
        if game_id in known:
            return game_id
    usual = [game_id for game_id in known if game_id.endswith("-v0")]
    raise InputError(f"TextArena has no game '{name}'; {choose_from(name, usual)}")


def game_class(name: str) -> Any:
    """Returns the class of the TextArena game with this name."""
    require("textarena", "textarena")
    return _import_game(_find_id(name))


@functools.cache
def _import_game(game_id: str) -> Any:
    """Imports a game's class. Raises InputError if it does not import, or would call a model over the network."""
    entry = _registry()[game_id].entry_point
    if isinstance(entry, str):
        module_name, name = entry.split(":")
    else:  # the class itself was registered
        module_name = entry.__module__
        name = ""
    try:
        module = import_isolated(module_name)
        kind = getattr(module, name) if name else entry
    except Exception as error:
        python = ".".join(map(str, sys.version_info[:2]))
        raise _refusal(game_id, error, f"does not import here, on Python {python}") from error
    if module_name.startswith("textarena.") and "OpenRouter" in inspect.getsource(module):
        raise InputError(f"textarena:{game_id} wants the network: it asks a model at OpenRouter to referee")
    return kind


def _refusal(game_id: str, error: Exception, what: str) -> InputError:
    """Returns the InputError for a game that has failed. If it lacks NLTK's data, that says how to fetch it."""
    if data := re.search(r"nltk\.download\('(\w+)'\)", str(error)):
        return InputError(
            f"textarena:{game_id} wants the network, to download NLTK's '{data[1]}'. "
            f"Fetch that yourself first: {sys.executable} -m nltk.downloader {data[1]}"
        )
    return InputError(f"textarena:{game_id} {what}: {describe(error)}")
