"""Turns what a vector's `reset` and `step` return into frames, by the rules of its autoreset mode."""

import time
from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv

from trialyard.errors import ContractError
from trialyard.games.adapters.gymnasium import SEAT
from trialyard.spec.spaces.arrays import ValueSpace
from trialyard.training.vectors.frames import START, TRUNCATED, Frame
from trialyard.training.vectors.given import declared_mode, innermost, objectives_of
from trialyard.training.vectors.infos import NO_INFOS, pack_infos
from trialyard.training.vectors.rewards import pack_rewards
from trialyard.training.vectors.values import ValuePacker, Values, as_array, check_flags, item_of

_FINAL_KEYS = ("final_obs", "_final_obs", "final_info", "_final_info")


class Framer:
    """Follows the copies of one vector from call to call. Its methods raise ContractError for what cannot be right."""

    def __init__(self, vector: Any, observation_space: ValueSpace, action_space: ValueSpace) -> None:
        inner = innermost(vector)
        count = int(vector.num_envs)
        mode = declared_mode(vector)
        self.mode = mode or AutoresetMode.NEXT_STEP
        self.busy = 0.0
        """For how many seconds the vector has worked. Whoever calls the vector adds to it."""
        self.objectives = objectives_of(vector)
        self._is_mode_declared = mode is not None
        self._count = count
        self._copies = np.arange(count, dtype=np.min_scalar_type(count))  # NumPy sorts small integers in linear time
        self._observations = ValuePacker(observation_space, is_action=False)
        self._actions = ValuePacker(action_space, is_action=True)
        self._resetting = np.zeros(count, bool)  # the copies that the next step resets, in place of playing them
        self._shown: Values | None = None  # the last observations of all the copies
        self._keeps_to_masks = isinstance(inner, SyncVectorEnv | AsyncVectorEnv)
        self._is_ale = type(getattr(inner, "ale", None)).__name__ == "ALEVectorInterface"
        self._ale_starts: Any = None  # for each copy, the emulator's frame at which its game began

    def pack_actions(self, actions: Any) -> Values:
        """Returns a copy of the next step's actions."""
        return self._actions.pack(actions, self._copies, None if self._is_ale else self._resetting)

    def of_reset(self, observations: Any, infos: Any, mask: Any) -> Frame:
        """Returns the rows of the copies that `reset` has reset. `mask` is its `reset_mask`, or None."""
        copies = self._copies
        if mask is not None and _length_of(observations) == np.count_nonzero(mask):
            copies = copies[mask]  # EnvPool returns only the copies that it has reset
        values = self._observations.pack(observations, copies)
        frame = self._starts(copies, values)._replace(infos=pack_infos(infos, len(copies)))
        if len(copies) == self._count:
            if mask is not None and not self._has_ignored(mask, values):
                frame = frame.take(np.flatnonzero(mask))
            self._shown = values
            self._note_new_games(infos)
        self._resetting[frame.copies] = False
        return frame

    def _has_ignored(self, mask: Any, values: Values) -> bool:
        """Returns whether the vector has reset all its copies in spite of a mask, as the NumPy CartPole does."""
        shown = self._shown
        if self._keeps_to_masks or self._is_ale or shown is None or shown.layout != values.layout:
            return False
        return not np.array_equal(shown.rows[~mask], values.rows[~mask])

    def of_step(self, actions: Values, returned: Any) -> tuple[list[Frame], int]:
        """Returns the rows of a step's five values, and the number of episodes that it has ended."""
        if not isinstance(returned, tuple | list) or len(returned) != 5:
            raise ContractError("step must return observations, rewards, terminations, truncations and infos")
        observations, rewards, terminated, truncated, infos = returned
        count = self._count
        self._shown = self._observations.pack(observations, self._copies)
        marks = check_flags(truncated, "truncations", count) * np.uint8(TRUNCATED)
        marks += check_flags(terminated, "terminations", count)
        has_ended = marks != 0
        ended = int(np.count_nonzero(has_ended))
        is_new = self._note_new_games(infos)
        finals = None
        if self.mode is AutoresetMode.SAME_STEP:
            infos, finals = _without_finals(infos)
        numbers, vectors = pack_rewards(rewards, count, self.objectives)
        frame = Frame(
            copies=self._copies,
            marks=marks,
            times=np.full(count, time.time()),
            busy=np.full(count, self.busy),
            observations=self._shown,
            actions=actions,
            rewards=numbers,
            infos=pack_infos(infos, count),
            reward_vectors=vectors,
        )
        if self.mode is AutoresetMode.NEXT_STEP:
            if not self._is_mode_declared:
                self._check_next_step(frame, infos)
            marks[self._resetting if is_new is None else self._resetting & is_new] = START
            self._resetting = has_ended
        elif finals and ended:
            return self._with_finals(frame, finals, has_ended if is_new is None else has_ended & is_new), ended
        return [frame], ended

    def _check_next_step(self, frame: Frame, infos: Any) -> None:
        """Raises ContractError if a vector that does not declare its mode plainly has another than the default."""
        rewards = frame.rewards if frame.reward_vectors is None else frame.reward_vectors
        if rewards[self._resetting].any() or (isinstance(infos, Mapping) and "final_obs" in infos):
            raise ContractError(
                "it does not reset a copy in the step after its episode's end, which is Gymnasium's default: "
                "set its metadata['autoreset_mode']"
            )

    def _with_finals(self, frame: Frame, finals: tuple[Any, Any], was_reset: Any) -> list[Frame]:
        """Returns the rows of a step that has ended some episodes and, in the same rows, started the next ones."""
        rows = np.flatnonzero(was_reset)
        if not len(rows):
            return [frame]
        observations, infos = finals
        if observations is None:
            raise ContractError(
                f"its autoreset mode is SAME_STEP, but the infos have no 'final_obs' for '{SEAT}' in copy {rows[0]}"
            )
        if isinstance(observations, list) or getattr(observations, "dtype", None) == np.dtype(object):
            values = [observations[row] for row in rows.tolist()]
        else:
            values = [item_of(self._observations.space, observations, row) for row in rows.tolist()]
        chosen = frame.take(rows)
        last = chosen._replace(
            observations=self._observations.pack_each(values, rows),
            infos=NO_INFOS if infos is None else pack_infos(infos, self._count).take(rows),
        )
        first = chosen._replace(marks=np.full(len(rows), START, np.uint8))
        others = [frame.take(np.flatnonzero(~was_reset))] if len(rows) < self._count else []
        return [*others, last, first]

    def _note_new_games(self, infos: Any) -> Any:
        """Returns the copies that ALE has reset since the last call, or None for another vector.

        With `life_loss_info`, ALE says that an episode is over when a life is lost, but then plays on with no reset.
        """
        if not (self._is_ale and isinstance(infos, Mapping) and "episode_frame_number" in infos):
            return None
        earlier = self._ale_starts
        self._ale_starts = as_array(infos["frame_number"]) - as_array(infos["episode_frame_number"])
        return self._ale_starts != earlier

    def _starts(self, copies: Any, observations: Values) -> Frame:
        count = len(copies)
        return Frame(
            copies=copies,
            marks=np.full(count, START, np.uint8),
            times=np.full(count, time.time()),
            busy=np.full(count, self.busy),
            observations=observations,
            actions=None,
            rewards=np.zeros(count),
            infos=NO_INFOS,
        )


def _length_of(batch: Any) -> int | None:
    """Returns the number of values in a batch of arrays, or None if it has another form."""
    while isinstance(batch, Mapping) and batch:
        batch = next(iter(batch.values()))
    return len(batch) if isinstance(batch, np.ndarray) and batch.ndim else None


def _without_finals(infos: Any) -> tuple[Any, tuple[Any, Any]]:
    """Returns infos without the last observations and infos of the episodes that have ended, and then those two."""
    if isinstance(infos, Mapping):
        kept = {key: value for key, value in infos.items() if key not in _FINAL_KEYS}
        last_infos = infos.get("final_info")
        if isinstance(last_infos, np.ndarray | list):  # not batched, as before Gymnasium 1.0
            last_infos = [info or {} for info in last_infos]
        return kept, (infos.get("final_obs"), last_infos)
    if isinstance(infos, list | tuple) and all(isinstance(info, Mapping) for info in infos):
        finals = [info.get("final_obs") for info in infos], [info.get("final_info", {}) for info in infos]
        return [_without_finals(info)[0] for info in infos], finals
    return infos, (None, None)
