"""Defines a player of werewolf that follows a few simple rules."""

import re
from typing import Any

import trialyard as ty
from trialyard.games.werewolf.text import name_in

_CLAIM = re.compile(r"I saw that (.+?) is (a wolf|no wolf)\.")


class Scripted(ty.Actor):
    """The actor `werewolf-scripted`. The seer tells what it saw, the village believes it, and teams vote as one."""

    uses = ("legal_actions",)

    def act(self, turn: ty.Turn) -> Any:
        seen = turn.observation
        events = [(name_in(event, "kind"), event) for event in seen.events]
        # Whether each player whom this seat has looked at is a wolf. Only the seer has looked at any.
        visions = {event.target: kind == "SAW_WOLF" for kind, event in events if kind in ("SAW_WOLF", "SAW_NO_WOLF")}
        if not turn.legal_actions:  # it is this seat's turn to talk
            claims = [
                f"I saw that {name} is {'a wolf' if is_wolf else 'no wolf'}." for name, is_wolf in visions.items()
            ]
            return turn.seat.spec.message("werewolf.Action")(text=" ".join(claims) or "I have seen nothing.")
        is_wolf: dict[str, bool] = {}
        seers = []
        for kind, event in events:
            if kind != "SAID":
                continue
            if claimed := {name: verdict == "a wolf" for name, verdict in _CLAIM.findall(event.text)}:
                is_wolf |= {**claimed, event.player: False}
                seers.append(event.player)
        is_wolf |= visions

        def suspicion(action: Any) -> int:
            name = action.text
            if seen.wolves:  # this seat is a wolf, which spares its own and goes for the seer
                return -1 if name in seen.wolves else int(name in seers)
            if name not in is_wolf:
                return 0
            # A known wolf is voted out. At night, the seer gains nothing by looking at a player who is known.
            return 1 if is_wolf[name] and name_in(seen, "phase") == "VOTE" else -1

        # Among equals it takes the first, as its teammates do.
        return max(turn.legal_actions, key=suspicion)
