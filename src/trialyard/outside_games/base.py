"""What the two adapters share: making, seeding, masks and rendering."""

import functools
import inspect
import io
import re
from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any

from trialyard.errors import ContractError, Error, InputError, describe
from trialyard.extras import require
from trialyard.service.environment import Environment, Step, Trial
from trialyard.spec.spec import Spec

SMALL_SEEDS = 2**31
_LONGEST_RULES = 4000


class Adapter(Environment, ABC):
    extra: str

    def __init__(self, name: str, /, **arguments: Any) -> None:
        require(self.extra, self.extra)
        self._name = name
        self._arguments = arguments
        self._env: Any = None
        self._masks: dict[str, Any] = {}
        self._rendering_is_secret = False

    @abstractmethod
    def _make(self, arguments: Mapping[str, Any]) -> Any: ...

    @abstractmethod
    def _spaces(self, env: Any) -> dict[str, tuple[Any, Any]]:
        """Each seat's observation and action space."""

    @abstractmethod
    def _begin(self, seed: int) -> Step: ...

    def describe(self) -> Spec:
        try:
            env = self._make(self._arguments)
        except Error:
            raise
        except Exception as error:
            raise InputError(f"cannot make {self.extra}:{self._name}: {describe(error)}") from error
        from trialyard.outside_games.spaces import spec_for

        try:
            return spec_for(self._spaces(env))
        finally:
            env.close()

    def reset(self, trial: Trial) -> Step:
        from trialyard.outside_games.spaces import SPECTATOR

        self._open(trial)
        self._seats = self._spaces(self._env)
        self._spectators = {actor.name: () for actor in trial.actors if actor.actor_class == SPECTATOR}
        if {actor.name for actor in trial.actors} - set(self._spectators) != set(self._seats):
            raise ContractError(f"the players' seats must be named {', '.join(self._seats)}")
        try:
            return self._begin(trial.seed)
        except (OverflowError, RuntimeError, TypeError, ValueError):
            if trial.seed < SMALL_SEEDS:
                raise
        # Some environments, such as Hanabi, take only a C int. The result says what they were given.
        self._env.close()
        self._open(trial)
        step = self._begin(trial.seed % SMALL_SEEDS)
        step.info = {"reduced_seed": trial.seed % SMALL_SEEDS}
        return step

    def rules(self) -> str:
        return _documented_rules(self._env.unwrapped.__class__)

    def legal_actions(self, name: str) -> list[int] | None:
        from gymnasium.spaces import Discrete

        space, mask = self._seats[name][1], self._masks.get(name)
        if not isinstance(space, Discrete):
            return None
        if mask is None:
            return list(range(int(space.start), int(space.start + space.n))) if space.n <= 10_000 else None
        import numpy as np

        start = int(space.start)
        return [index + start for index in np.flatnonzero(mask).tolist()]

    def text(self, name: str) -> str | None:
        drawn = self._render("ansi", name)
        return None if drawn is None else re.sub(r"\x1b\[4\d[\d;]*m(.)\x1b\[0m|\x1b\[[\d;]*m", _uncoloured, str(drawn))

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
        if self._env is not None:
            self._env.close()

    def _open(self, trial: Trial) -> None:
        self._env = self._make(self._arguments)
        self._modes = self._env.metadata.get("render_modes") or ()
        wanted = [
            mode
            for aid, mode in (("image", "rgb_array"), ("text", "ansi"))
            if aid in trial.uses and mode in self._modes
        ]
        if wanted and "render_mode" not in self._arguments:
            self._env.close()
            self._env = self._make({**self._arguments, "render_mode": wanted[0]})

    def _render(self, mode: str, name: str) -> Any:
        if mode not in self._modes or (self._rendering_is_secret and name not in self._spectators):
            return None
        game = self._env.unwrapped
        if getattr(game, "render_mode", None) == mode:
            return self._env.render()
        # It was made for the other mode, and an environment has only one.
        before, game.render_mode = getattr(game, "render_mode", None), mode
        try:
            return game.render()
        finally:
            game.render_mode = before

    def _note_mask(self, name: str, observation: Any, info: Any) -> None:
        holders = [holder for holder in (observation, info) if isinstance(holder, Mapping) and "action_mask" in holder]
        self._masks[name] = holders[0]["action_mask"] if holders else None

    def _action(self, actions: Mapping[str, Any], name: str) -> Any:
        if name not in actions:
            raise ContractError(f"'{name}' gave no action: an optional seat in this game needs a default_action")
        return actions[name]


@functools.cache
def _documented_rules(kind: type) -> str:
    """The prose of the environment's own documentation."""
    text = inspect.cleandoc(max(kind.__doc__ or "", getattr(inspect.getmodule(kind), "__doc__", "") or "", key=len))
    text = re.sub(
        r"(?s)\n#+ (?:Arguments|Version History|References|Usage|Vectorized).*?(?=\n#+ |\Z)",
        "",
        re.sub(r"(?s)```.*?```", "", text),
    )
    text = re.sub(r"(?s)\| (?:Import|Creation) .*?\n\n|This environment is part of.*?\n\n", "", text)
    text = re.sub(r"\n{3,}", "\n\n", re.sub(r"-{4,}", "---", re.sub(r" {2,}", " ", text))).strip()
    return text if len(text) <= _LONGEST_RULES else text[:_LONGEST_RULES].rpartition("\n")[0]


def _uncoloured(found: re.Match[str]) -> str:
    """Text renderings mark the agent's place by a background colour alone."""
    return f"[{found[1]}]" if found[1] else ""
