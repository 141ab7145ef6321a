"""A simple player. The seer tells what it has seen, the village believes it, and each team votes as one."""

import re
from typing import Any

import trialyard as ty
from trialyard.games.werewolf.text import name_in

_CLAIM = re.compile(r"I saw that (.+?) is (a wolf|no wolf)\.")


class Scripted(ty.Actor):
    uses = ("legal_actions",)

    def act(self, turn: ty.Turn) -> Any:
        seen = turn.observation
        events = [(name_in(event, "kind"), event) for event in seen.events]
        own = {event.target: kind == "SAW_WOLF" for kind, event in events if kind in ("SAW_WOLF", "SAW_NO_WOLF")}
        if not turn.legal_actions:
            claims = [f"I saw that {name} is {'a wolf' if is_wolf else 'no wolf'}." for name, is_wolf in own.items()]
            return turn.seat.spec.message("werewolf.Action")(text=" ".join(claims) or "I have seen nothing.")
        is_wolf, seers = dict[str, bool](), []
        for event in (event for kind, event in events if kind == "SAID"):
            if claimed := {name: what == "a wolf" for name, what in _CLAIM.findall(event.text)}:
                is_wolf |= {**claimed, event.player: False}
                seers.append(event.player)
        is_wolf |= own

        def suspicion(action: Any) -> int:
            name = action.text
            if seen.wolves:
                return -1 if name in seen.wolves else int(name in seers)
            return 0 if name not in is_wolf else 1 if is_wolf[name] and name_in(seen, "phase") == "VOTE" else -1

        # Among equals it takes the first, as its teammates do.
        return max(turn.legal_actions, key=suspicion)
