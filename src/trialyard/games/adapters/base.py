"""Holds what the adapters of Gymnasium and PettingZoo share: making, seeding, masks and rendering."""

import functools
import inspect
import io
import json
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping
from typing import Any

from trialyard._util.imports import require
from trialyard.errors import ContractError, Error, InputError, describe
from trialyard.games.adapters.forfeit_rewards import forfeit_rewards
from trialyard.games.adapters.old_api import check_takes_seed
from trialyard.games.adapters.wrappers import wrappers_of
from trialyard.service.environment import Step, Trial
from trialyard.service.kept import ReusableEnvironment
from trialyard.spec.spaces.data import data_to_json, first_opaque
from trialyard.spec.spec import Spec

SMALL_SEEDS = 2**31  # a game that refuses a large seed is given it modulo this
_LONGEST_RULES = 4000  # characters
_NO_RENDER_MODE = re.compile(r"keyword argument 'render_mode'|takes no arguments|takes exactly one argument")


class Adapter(ReusableEnvironment, ABC):
    """The base of the environments that wrap a game with Gymnasium's spaces.

    The game is made on first use, and may then be reset for many trials.
    """

    extra: str
    """The library's module, which is also the name of its prefix and of the extra that installs it."""

    def __init__(self, name: str, /, **arguments: Any) -> None:
        require(self.extra, self.extra)
        self.env: Any = None
        """The Gymnasium or PettingZoo environment, once `open` has made it."""
        self.infos: dict[str, Any] = {}
        """Each seat's latest info, as the game gave it. A bridge in this process reads it here."""
        self.given_options: dict[str, Any] | None = None
        """The next reset's options, if a bridge in this process gave them. They may hold what the record cannot."""
        self._name = name
        self._arguments = arguments
        self._factory: Callable[[], Any] | None = None
        self.masks: dict[str, Any] = {}
        """Each seat's latest action mask, as the game gave it, or None."""
        self._rendering_is_secret = False
        self.objectives: dict[str, Any] = {}
        """The `Objectives` of each seat that has a reward space, once the environment is open."""

    @abstractmethod
    def _make(self, arguments: Mapping[str, Any]) -> Any:
        """Makes the library's environment by its name, with these arguments."""

    @abstractmethod
    def _inspect(self, env: Any) -> dict[str, tuple[Any, Any]]:
        """Checks a new environment. Returns each seat's observation and action space."""

    @abstractmethod
    def _begin(self, **arguments: Any) -> Step:
        """Resets the environment with these arguments, and returns the first step."""

    @functools.cached_property
    def forfeit_reward(self) -> float | None:  # type: ignore[override]
        """The game's reward for a forfeit.

        Reading it opens the environment, since a service announces the game before any trial has made it.
        """
        self._look_inside()
        return self.forfeit_reward

    @functools.cached_property
    def replayable(self) -> bool:  # type: ignore[override]
        """Whether the environment and all its wrappers can be replayed. Reading it opens the environment."""
        self._look_inside()
        return self.replayable

    def _look_inside(self) -> None:
        """Opens and closes the environment. That sets the attributes that take the place of the cached properties."""
        self.open_or_explain()
        self.close()

    def use_factory(self, factory: Callable[[], Any]) -> None:
        """Sets a function that makes the environment, in place of making it by its name."""
        self._factory = factory

    def open(self, uses: Collection[str] = ()) -> None:
        """Makes the environment, unless it is already open. `uses` names the aids that it may have to render."""
        if self.env is not None:
            return
        from trialyard.games.adapters.guides.finding import guide_for
        from trialyard.games.adapters.masks import legal_action_reader
        from trialyard.games.adapters.vector_rewards import objectives_in

        env = self._factory() if self._factory else self._make(self._arguments)
        own_mode = getattr(env, "render_mode", None)
        metadata = getattr(env, "metadata", None) or {}
        self._modes = [*(metadata.get("render_modes") or ()), own_mode]
        modes = {"image": "rgb_array", "text": "ansi"}
        wanted = [mode for aid, mode in modes.items() if aid in uses and mode in self._modes]
        # Only an environment that has been made tells its render modes, so it may have to be made a second time.
        if wanted and wanted[0] != own_mode and not self._factory and "render_mode" not in self._arguments:
            env.close()
            env = self._make_for(wanted[0])
        self._seats = self._inspect(env)
        self.objectives = objectives_in({name: self._reward_space(env, name) for name in self._seats})
        self.env = env
        self._unwrapped = env.unwrapped
        self._guide = guide_for(env)
        self.forfeit_reward, self.win_reward = forfeit_rewards(env)
        self.replayable = all(getattr(layer, "replayable", True) for layer in (env.unwrapped, *wrappers_of(env)))
        self._read_mask = {name: legal_action_reader(name, spaces[1]) for name, spaces in self._seats.items()}
        self._checked_actors: object = None

    def _make_for(self, mode: str) -> Any:
        """Makes the environment with a render mode. If it takes no such argument, `_render` sets the mode instead."""
        try:
            return self._make({**self._arguments, "render_mode": mode})
        except TypeError as error:
            # A signature cannot tell, since many makers pass their **kwargs on.
            if not _NO_RENDER_MODE.search(str(error)):
                raise
        return self._make(self._arguments)

    def open_or_explain(self, uses: Collection[str] = ()) -> None:
        """Opens the environment, and turns an error of the library's into an InputError that names the game."""
        try:
            self.open(uses)
        except Error:
            raise
        except Exception as error:
            name = self._name if self._factory else f"{self.extra}:{self._name}"
            raise InputError(f"cannot make {name}: {describe(error)}") from error

    def describe(self) -> Spec:
        """Returns the game's spec. It opens the environment, and leaves it open."""
        self.open_or_explain()
        from trialyard.games.adapters.guides.finding import action_names
        from trialyard.games.adapters.spaces import spec_for

        names = action_names(self.env, self._guide, {seat: spaces[1] for seat, spaces in self._seats.items()})
        reward_spaces = {name: objectives.space for name, objectives in self.objectives.items()}
        return spec_for(self._seats, self._shared_state_space(), names, reward_spaces)

    def spaces_of(self, name: str) -> tuple[Any, Any]:
        """Returns the game's own observation and action space for a seat, once the environment is open."""
        return self._seats[name]

    def _reward_space(self, env: Any, name: str) -> Any:
        """Returns what an environment declares as a seat's reward space, or None."""
        return None

    def _shared_state_space(self) -> Any:
        """Returns the space of the state that an observer is shown, or None if the game shares no state."""
        return None

    def reset(self, trial: Trial) -> Step:
        self.open(trial.uses)
        if trial.actors is not self._checked_actors:
            self._check_actors(trial)
        self.infos = {}
        self.masks = {}
        self.random_state = b""
        try:
            return self._seed_and_begin(trial)
        except TypeError:
            check_takes_seed(self._unwrapped)
            raise

    def _check_actors(self, trial: Trial) -> None:
        """Finds the trial's observers, and checks that its other seats are exactly the game's players."""
        from trialyard.games.adapters.spaces import SPECTATOR, STATE

        others = [actor for actor in trial.actors if actor.name not in self._seats]
        self._spectators = {actor.name: () for actor in others if actor.actor_class == SPECTATOR}
        self._state_seats = [actor.name for actor in others if actor.actor_class == STATE]
        has_all_players = len(trial.actors) == len(self._seats) + len(others)
        others_only_observe = len(others) == len(self._spectators) + len(self._state_seats)
        if not (has_all_players and others_only_observe):
            raise ContractError(f"the players' seats must be named {', '.join(self._seats)}")
        self._checked_actors = trial.actors

    def _seed_and_begin(self, trial: Trial) -> Step:
        """Resets the game with the seed and options that a training bridge asked for, or else with the trial's seed."""
        reset = self.next_reset
        options = self.given_options
        self.given_options = None
        if options is None and reset is not None:
            options = trial.options
            kind = first_opaque(reset.options) if options else None
            if kind:
                raise ContractError(
                    f"reset's options held a {kind}, which is not plain data, and so is not sent or recorded"
                )
        arguments = {} if options is None else {"options": options}
        if reset is not None and reset.HasField("seed"):
            if not reset.seed:  # the bridge's reset was given no seed
                self._carry_random_state(reset.random_state)
                return self._begin(seed=None, **arguments)
            seed = int(reset.seed)
        else:
            seed = trial.seed
        try:
            return self._begin(seed=seed, **arguments)
        except (OverflowError, RuntimeError, TypeError, ValueError) as error:
            if seed < SMALL_SEEDS or isinstance(error, Error):
                raise
        # Some environments, such as Hanabi, take only a C int. The result says what they were given.
        step = self._begin(seed=seed % SMALL_SEEDS, **arguments)
        step.info = {"reduced_seed": seed % SMALL_SEEDS}
        return step

    def _carry_random_state(self, recorded: bytes) -> None:
        """Notes the state of the environment's own generator for the record or, in a replay, restores it.

        An unseeded episode goes on with that generator, so its state is what makes the episode replayable.
        """
        generator = self._generator()
        if generator is None:
            return
        if recorded:
            generator.state = json.loads(recorded)
        self.random_state = recorded or _encode_state(generator.state).encode()

    def reseed(self, seed: int) -> bool:
        """Reseeds the environment's generator, and returns whether it has one.

        The generator is changed in place, since the environment's parts may share it.
        """
        generator = self._generator()
        if generator is None:
            return False
        generator.state = type(generator)(seed).state
        return True

    def _generator(self) -> Any:
        """Returns the bit generator behind the environment's `np_random`, or None."""
        return getattr(getattr(self._unwrapped, "np_random", None), "bit_generator", None)

    def rules(self) -> str:
        if self._guide and self._guide.rules:
            return self._guide.rules(self._unwrapped)
        return _documented_rules(self._unwrapped.__class__)

    def legal_actions(self, name: str) -> Any:
        return self._read_mask[name](self.masks.get(name))

    def text(self, name: str) -> str | None:
        drawn = self._render("ansi", name)
        if drawn is None:
            return None
        # This finds one character on a coloured background, or any other colour code.
        return re.sub(r"\x1b\[4\d[\d;]*m(.)\x1b\[0m|\x1b\[[\d;]*m", _uncoloured, str(drawn))

    def image(self, name: str) -> bytes | None:
        pixels = self._render("rgb_array", name)
        if pixels is None:
            return None
        require("PIL", self.extra)
        from PIL import Image

        file = io.BytesIO()
        Image.fromarray(pixels).save(file, "PNG", compress_level=1)
        return file.getvalue()

    def close(self) -> None:
        env = self.env
        self.env = None
        if env is not None:
            env.close()

    def _render(self, mode: str, name: str) -> Any:
        """Returns a rendering for a seat, or None if the game lacks the mode or it would show the seat secrets."""
        if mode not in self._modes or (self._rendering_is_secret and name not in self._spectators):
            return None
        game = self._unwrapped
        if getattr(game, "render_mode", None) == mode:
            return self.env.render()
        # An environment has only one render mode, and this one was made for another, so the mode is switched briefly.
        before = getattr(game, "render_mode", None)
        game.render_mode = mode
        try:
            return game.render()
        finally:
            game.render_mode = before

    def _note(self, name: str, observation: Any, info: Any) -> None:
        """Keeps a seat's info, and the action mask from its observation or else its info."""
        self.infos[name] = info
        if isinstance(observation, dict) and "action_mask" in observation:
            self.masks[name] = observation["action_mask"]
        else:
            self.masks[name] = info.get("action_mask") if info and isinstance(info, Mapping) else None


def no_action(name: str) -> ContractError:
    """Returns the error for a seat that gave no action, without which an outside game cannot step."""
    return ContractError(f"'{name}' gave no action: an optional seat in this game needs a default_action")


_encode_state = json.JSONEncoder(separators=(",", ":"), default=data_to_json).encode


@functools.cache
def _documented_rules(kind: type) -> str:
    """Returns the prose of an environment's documentation, which is its class's docstring or its module's."""
    module_doc = getattr(inspect.getmodule(kind), "__doc__", "") or ""
    text = inspect.cleandoc(max(kind.__doc__ or "", module_doc, key=len))
    # A player needs no code, no sections for programmers, no table of facts and no links.
    text = re.sub(r"(?s)```.*?```", "", text)
    text = re.sub(r"(?s)\n#+ (?:Arguments|Version History|References|Usage|Vectorized).*?(?=\n#+ |\Z)", "", text)
    text = re.sub(r"(?s)\| (?:Import|Creation) .*?\n\n|This environment is part of.*?\n\n|</?a\b[^>]*>", "", text)
    # Padding would only make prompts longer.
    text = re.sub(r" {2,}", " ", text)
    text = re.sub(r"-{4,}", "---", text)
    text = re.sub(r"\n{3,}", "\n\n", text).strip()
    return text if len(text) <= _LONGEST_RULES else text[:_LONGEST_RULES].rpartition("\n")[0]


def _uncoloured(code: re.Match[str]) -> str:
    """Replaces a colour code. A background colour becomes brackets, since it alone marks the agent's place."""
    return f"[{code[1]}]" if code[1] else ""
