"""Defines the actor `random`, which is the baseline in any game."""

from typing import Any

import trialyard as ty


class RandomActor(ty.Actor):
    """Picks a legal action if the environment lists them, and otherwise samples the action space."""

    uses = ("legal_actions",)

    def act(self, turn: ty.Turn) -> Any:
        if legal := turn.legal_actions:
            return turn.rng.choice(legal)
        space: Any = turn.seat.action_space
        mask = turn.action_mask
        if mask is None:
            return space.sample(turn.rng)
        return space.sample_within(mask, turn.rng)
