"""The baseline player."""

from typing import Any

import trialyard as ty


class RandomActor(ty.Actor):
    """Picks a legal action if the environment lists them, and otherwise samples the action space."""

    uses = ("legal_actions",)

    def act(self, turn: ty.Turn) -> Any:
        if turn.legal_actions:
            return turn.rng.choice(turn.legal_actions)
        assert turn.seat.action_space
        return turn.seat.action_space.sample(turn.rng)
