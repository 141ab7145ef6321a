"""Defines the game `gymnasium:NAME`, which has one seat."""

from collections.abc import Mapping
from typing import Any

from trialyard._util.imports import import_object
from trialyard.errors import InputError
from trialyard.games.adapters.base import Adapter, no_action
from trialyard.games.adapters.old_api import SHIMMY, check_reset, check_step_error
from trialyard.games.adapters.wrappers import with_wrappers, wrappers_of
from trialyard.service.environment import SeatDetails, Step
from trialyard.spec.wrappers import WRAPPERS

SEAT = "agent"


class GymnasiumGame(Adapter):
    """A Gymnasium environment as a game whose one player is the seat `agent`."""

    extra = "gymnasium"

    def step(self, actions: dict[str, Any]) -> Step:
        if SEAT not in actions:
            raise no_action(SEAT)
        try:
            observation, reward, terminated, truncated, info = self.env.step(actions[SEAT])
        except ValueError as error:
            check_step_error(error)
            raise
        return self.step_of(observation, reward, info, terminated=terminated, truncated=truncated)

    def step_of(self, observation: Any, reward: Any, info: Any, *, terminated: Any, truncated: Any) -> Step:
        """Returns the step for the five values that the environment has just given."""
        step = self._show(observation, info)
        if self.objectives:
            reward, vector = self.objectives[SEAT].read(reward)
            details: Any = SeatDetails(info, reward_vector=vector)
            step.infos = {SEAT: details}
        step.rewards = {SEAT: reward}
        step.done = terminated
        step.truncated = truncated
        if terminated and truncated:  # the trial's end can say only one of the two
            step.terminations = {SEAT: True}
            step.truncations = step.terminations
        return step

    def _make(self, arguments: Mapping[str, Any]) -> Any:
        import gymnasium

        own = dict(arguments)
        wrappers = own.pop(WRAPPERS, [])
        # Gymnasium's own `module:Name-v0` imports the module and then looks in its registry.
        if ":" not in self._name or not self._name.partition(":")[2].isidentifier():
            env = gymnasium.make(self._name, **own)
            if hasattr(env.unwrapped, "reward_space"):
                for wrapper in wrappers_of(env):
                    if isinstance(wrapper, gymnasium.wrappers.PassiveEnvChecker):
                        wrapper.checked_step = True  # it would warn that a vector is no number
        else:
            env = import_object(self._name)(**own)
        return with_wrappers(env, wrappers, gymnasium.Wrapper)

    def _reward_space(self, env: Any, name: str) -> Any:
        return env.get_wrapper_attr("reward_space") if env.has_wrapper_attr("reward_space") else None

    def _inspect(self, env: Any) -> dict[str, tuple[Any, Any]]:
        import gymnasium

        if not isinstance(env, gymnasium.Env):
            is_old = any(base.__module__.partition(".")[0] == "gym" for base in type(env).__mro__)
            remedy = f". It is the old Gym's: {SHIMMY}" if is_old else ""
            raise InputError(f"{self._name} gave a {type(env).__name__}, which is not a Gymnasium environment{remedy}")
        self._action_masks = env.get_wrapper_attr("action_masks") if env.has_wrapper_attr("action_masks") else None
        members = getattr(env.observation_space, "spaces", ())
        self.has_own_masks = bool(self._action_masks) or (isinstance(members, Mapping) and "action_mask" in members)
        """Whether the game may give a mask elsewhere than in its info."""
        return {SEAT: (env.observation_space, env.action_space)}

    def _begin(self, **arguments: Any) -> Step:
        return self._show(*check_reset(self.env.reset(**arguments)))

    def note(self, observation: Any, info: Any) -> None:
        """Keeps the info and the action mask that have come with an observation."""
        self._note(SEAT, observation, info)
        if self._action_masks and self.masks[SEAT] is None:
            self.masks[SEAT] = self._action_masks()

    def _show(self, observation: Any, info: Any) -> Step:
        """Returns the step that shows an observation and its info."""
        self.note(observation, info)
        step = Step({SEAT: observation, **self._spectators})
        if info:
            step.infos = {SEAT: info}
        return step
