"""Lets a bridge stand for the vector that it was given, with that vector's spaces, metadata and other attributes."""

from typing import Any

from gymnasium.vector import VectorEnv

from trialyard.errors import InputError
from trialyard.training.vectors.given import innermost
from trialyard.training.vectors.recorded import RecordedVector

_SPACES = ("single_observation_space", "single_action_space", "observation_space", "action_space")
# These would move the vector on with no record of it, and so join the wrong steps together.
_UNRECORDED = {"send", "recv", "async_reset", "xla", "step_async", "step_wait", "reset_async", "reset_wait"}


class VectorFront(VectorEnv):
    """A vector that is a plain `VectorEnv` until it is told which vector it stands for."""

    _given: RecordedVector | None = None

    def _stand_for(self, given: RecordedVector) -> None:
        self._given = given
        for name in ("num_envs", "spec", "render_mode", *_SPACES):
            if hasattr(given.vector, name):
                setattr(self, name, getattr(given.vector, name))
        self.metadata = {**(getattr(given.vector, "metadata", None) or {}), "autoreset_mode": given.framer.mode}
        if objectives := given.framer.objectives:
            self.reward_space = objectives.space
            self.reward_dim = objectives.space.shape[0]

    def __getattr__(self, name: str) -> Any:
        if self._given is None or name.startswith("_"):
            raise AttributeError(f"'{type(self).__name__}' object has no attribute '{name}'")
        attribute = getattr(self._given.vector, name)
        if name not in _UNRECORDED:
            return attribute

        def refuse(*_arguments: Any, **_keywords: Any) -> None:
            raise InputError(f"{name}() would move the vector on with no record of it: use reset() and step()")

        return refuse

    def __repr__(self) -> str:
        return f"<{type(self).__name__}, {self._given.vector}>" if self._given else super().__repr__()

    @property
    def unwrapped(self) -> Any:
        """The innermost vector of one that was given, and otherwise this bridge. Stepping it records nothing."""
        return innermost(self._given.vector) if self._given else self

    @property
    def np_random(self) -> Any:
        """The random generator of the vector that was given, or else the bridge's own."""
        return self._given.vector.np_random if self._given else super().np_random

    @np_random.setter
    def np_random(self, generator: Any) -> None:
        if self._given:
            self._given.vector.np_random = generator
        else:
            self._np_random = generator
            self._np_random_seed = -1  # Gymnasium's mark for a seed that is not known

    @property
    def np_random_seed(self) -> Any:
        """The seed of `np_random`."""
        return self._given.vector.np_random_seed if self._given else super().np_random_seed

    def render(self) -> Any:
        """Returns the frames that the given vector renders. A bridge that makes its own copies renders nothing."""
        return self._given.vector.render() if self._given else super().render()
