"""Makes the observations, masks and renderings that a bridge returns for a seat, and the answers that it sends."""

import copy
from typing import Any

import numpy as np
from gymnasium import spaces

from trialyard.errors import ContractError, InputError
from trialyard.games.adapters.base import Adapter
from trialyard.spec.spaces.arrays import ValueSpace
from trialyard.spec.spec import ActorClass
from trialyard.training.any_text import AnyText
from trialyard.training.copies import AnySeat
from trialyard.training.mapping import ArrayMapping

_MOST_REMEMBERED = 4096  # answers, and as many masks
_LONGEST_REMEMBERED = 1024  # flags in a mask
_INTEGERS = (int, np.int64)


class SeatView:
    """Translates between the seats of one actor class and a bridge's arrays.

    It runs for every step, so it remembers the answers and masks of a Discrete action space.
    """

    def __init__(self, actor_class: ActorClass) -> None:
        self.mapping = ArrayMapping(actor_class)
        self.observation_space = self.mapping.observation_space
        self.action_space = self.mapping.action_space
        self.is_discrete = isinstance(self.action_space, spaces.Discrete)
        self._is_multiple = isinstance(self.action_space, spaces.MultiDiscrete | spaces.MultiBinary)
        self._sent = actor_class.action_space  # the game's own space, in which answers are sent
        self._is_native = isinstance(actor_class.observation_space, ValueSpace)  # its observations are arrays already
        sent = actor_class.observation_space, actor_class.action_space
        self._has_any_text = [isinstance(space, ValueSpace) and space.has_any_text for space in sent]
        self._choices: dict[int, Any] = {}  # the answer for each Discrete action so far
        self._masks: dict[tuple[bytes, ...] | None, Any] = {}  # by the legal actions

    def use_spaces_of(self, adapter: Adapter | None, name: str) -> None:
        """Takes the very spaces of a game in this process, where a spec can say only that they hold strings."""
        if adapter is None:
            return
        observations, actions = adapter.spaces_of(name)
        if self._has_any_text[0]:
            self.observation_space = copy.deepcopy(observations)  # so that sampling from it leaves the game's alone
        if self._has_any_text[1]:
            self.action_space = copy.deepcopy(actions)

    def observe(self, seat: AnySeat) -> Any:
        """Returns a seat's last observation as arrays. A seat that has been shown nothing yet gets a blank one."""
        observation = seat.observation
        if observation is None:
            return _blank(self.mapping.observation_space)
        return observation if self._is_native else self.mapping.observation_to_array(observation)

    def ordinary_step(self, seat: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        """Returns Gymnasium's five values for an `InPlaceSeat` whose game goes on and has given no info."""
        reward = seat.reward
        seat.reward = 0.0
        info = {"action_mask": self.mask(seat).copy()} if self.is_discrete else self.add_mask({}, seat)
        return seat.decode(seat.payload), reward, False, False, info

    def answer_for(self, action: Any) -> Any:
        """Returns the answer to send for a policy's action.

        It raises InputError for an action that cannot be played, which leaves the episode as it was.
        """
        is_choice = self.is_discrete and type(action) in _INTEGERS
        if is_choice:
            known = self._choices.get(action)
            if known is not None:
                return known
        answer = self.mapping.action_from_array(action)
        if isinstance(self._sent, ValueSpace):
            try:
                answer = self._sent.encode_as_given(answer)
                self._sent.decode_strictly(answer.payload)
            except ContractError as error:
                raise InputError(f"the action {error}") from None
        if is_choice and len(self._choices) < _MOST_REMEMBERED:
            self._choices[action] = answer
        return answer

    def flags(self, seat: AnySeat) -> Any:
        """Returns a seat's legal actions as booleans, for `action_masks`. All are set unless the seat is asked."""
        return self.mask(seat).astype(bool) if self.is_discrete else self.mapping.action_mask(_question(seat))

    def mask(self, seat: AnySeat) -> Any:
        """Returns a seat's legal Discrete actions as int8, for an info. The array is shared, so callers copy it."""
        key = seat.legal if seat.is_asked else None
        mask = self._masks.get(key)
        if mask is None:
            mask = self.mapping.action_mask(_question(seat)).astype(np.int8)
            if len(self._masks) >= _MOST_REMEMBERED:
                self._masks.clear()
            if len(mask) <= _LONGEST_REMEMBERED:
                self._masks[key] = mask
        return mask

    def add_mask(self, info: dict[str, Any], seat: AnySeat) -> dict[str, Any]:
        """Adds `action_mask` to an info, and returns the info.

        The game's own mask stays, except that a Discrete space's gets the dtype and shape that `sample` insists on.
        """
        games_mask = info.get("action_mask")
        if self.is_discrete:
            fits = games_mask is not None and np.shape(games_mask) == (self.action_space.n,)
            info["action_mask"] = np.asarray(games_mask, np.int8) if fits else self.mask(seat).copy()
        elif games_mask is None and self._is_multiple:
            turn = _question(seat)
            mask = turn.action_mask if turn else None
            if mask is not None:
                info["action_mask"] = mask.astype(np.int8)
        return info


def _question(seat: AnySeat) -> Any:
    """Returns the turn in which a seat is asked to act, or None if it is not asked."""
    return seat.turn if seat.is_asked else None


def _blank(space: Any) -> Any:
    """Returns a value in a Gymnasium space that stands for no observation: zeros, or the nearest valid value."""
    if isinstance(space, spaces.Dict):
        return {key: _blank(member) for key, member in space.spaces.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(map(_blank, space.spaces))
    if isinstance(space, AnyText):
        return ""
    if isinstance(space, spaces.Text):
        return space.characters[0] * space.min_length
    if isinstance(space, spaces.Box):
        return np.clip(np.zeros(space.shape, space.dtype), space.low, space.high)
    return np.zeros(space.shape, space.dtype) if isinstance(space, spaces.MultiBinary) else space.start.copy()


def rendering(player: AnySeat, mode: str | None) -> Any:
    """Returns what a seat last saw, as text or as an RGB array. It is None with no mode, or if it saw nothing."""
    turn = player.turn
    if turn is None or mode is None:
        return None
    if mode == "ansi":
        from trialyard.agents.text.views import describe_observation

        return describe_observation(turn)
    if turn.image is None:
        raise InputError("this game draws no image for this seat: use render_mode='ansi'")
    import io

    from PIL import Image

    return np.array(Image.open(io.BytesIO(turn.image)).convert("RGB"))
