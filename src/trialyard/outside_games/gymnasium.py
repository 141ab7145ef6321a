"""`gymnasium:NAME`: a game with one seat."""

from collections.abc import Mapping
from typing import Any

from trialyard.errors import InputError
from trialyard.outside_games.base import Adapter
from trialyard.service.environment import Step
from trialyard.user_code import import_object

SEAT = "agent"


class GymnasiumGame(Adapter):
    extra = "gymnasium"

    def step(self, actions: dict[str, Any]) -> Step:
        observation, reward, terminated, truncated, info = self._env.step(self._action(actions, SEAT))
        return Step(self._observe(observation, info), rewards={SEAT: reward}, done=terminated, truncated=truncated)

    def _make(self, arguments: Mapping[str, Any]) -> Any:
        import gymnasium

        # Gymnasium's own `module:Name-v0` imports the module and then looks in its registry.
        if ":" not in self._name or not self._name.partition(":")[2].isidentifier():
            return gymnasium.make(self._name, **arguments)
        env = import_object(self._name)(**arguments)
        if not isinstance(env, gymnasium.Env):
            raise InputError(f"{self._name} gave a {type(env).__name__}, which is not a Gymnasium environment")
        return env

    def _spaces(self, env: Any) -> dict[str, tuple[Any, Any]]:
        return {SEAT: (env.observation_space, env.action_space)}

    def _begin(self, seed: int) -> Step:
        return Step(self._observe(*self._env.reset(seed=seed)))

    def _observe(self, observation: Any, info: Any) -> dict[str, Any]:
        self._note_mask(SEAT, observation, info)
        if self._masks[SEAT] is None and self._env.has_wrapper_attr("action_masks"):
            self._masks[SEAT] = self._env.get_wrapper_attr("action_masks")()
        return {SEAT: observation, **self._spectators}
