"""The rules: who may choose whom, what comes of it, and who gets to know."""

import random
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

VILLAGER, SEER, WOLF = "VILLAGER", "SEER", "WOLF"
NIGHT, TALK, VOTE, OVER = "NIGHT", "TALK", "VOTE", "OVER"


@dataclass(frozen=True, slots=True)
class Event:
    """The kinds are those of werewolf.proto."""

    kind: str
    day: int
    player: str = ""
    target: str = ""
    text: str = ""
    known_to: str | None = None
    """A role. None: everyone."""


class Village:
    def __init__(self, names: Sequence[str], wolves: int, talk_rounds: int, rng: random.Random) -> None:
        dealt = [WOLF] * wolves + [SEER] + [VILLAGER] * (len(names) - wolves - 1)
        self.roles = dict(zip(names, rng.sample(dealt, len(dealt)), strict=True))
        self.alive, self.phase, self.day = list(names), NIGHT, 1
        self.wolves_won = False
        self._talk_rounds, self._rng = talk_rounds, rng
        self._events: list[Event] = []
        self._speakers: list[str] = []

    def to_act(self) -> list[str]:
        """The night is one move for all who wake, so that its length tells nobody whether the seer lives."""
        if self.phase == NIGHT:
            return [name for name in self.alive if self.roles[name] != VILLAGER]
        return self._speakers[:1] if self.phase == TALK else list(self.alive) if self.phase == VOTE else []

    def targets(self, name: str) -> list[str] | None:
        """None while the players talk."""
        if self.phase == TALK:
            return None
        spared = self.wolves_known_to(name) if self.phase == NIGHT else []
        return [other for other in self.alive if other != name and other not in spared]

    def wolves_known_to(self, name: str) -> list[str]:
        return [other for other, role in self.roles.items() if role == WOLF] if self.roles[name] == WOLF else []

    def events_known_to(self, name: str) -> list[Event]:
        return [event for event in self._events if event.known_to in (None, self.roles[name])]

    def play(self, moves: Mapping[str, str]) -> None:
        """Takes the legal moves of those who are to act. One who has none stays silent, or abstains."""
        moves = {name: moves[name] for name in self.to_act() if name in moves}
        if self.phase == NIGHT:
            self._night(moves)
        elif self.phase == VOTE:
            self._vote(moves)
        else:
            speaker = self._speakers.pop(0)
            self._note("SAID", player=speaker, text=moves.get(speaker, ""))
            self.phase = TALK if self._speakers else VOTE

    def _night(self, moves: Mapping[str, str]) -> None:
        chosen = []
        for name, target in moves.items():
            if self.roles[name] == SEER:
                self._note("SAW_WOLF" if self.roles[target] == WOLF else "SAW_NO_WOLF", target=target, known_to=SEER)
            else:
                self._note("CHOSE", player=name, target=target, known_to=WOLF)
                chosen.append(target)
        # Somebody dies each night, even if no wolf answers, so that every game ends.
        victim = self._rng.choice(_most_named(chosen) or [one for one in self.alive if self.roles[one] != WOLF])
        self._remove(victim, "KILLED")
        if self.phase != OVER:
            first = self._rng.randrange(len(self.alive))
            self.phase, self._speakers = TALK, (self.alive[first:] + self.alive[:first]) * self._talk_rounds

    def _vote(self, moves: Mapping[str, str]) -> None:
        for name, target in moves.items():
            self._note("VOTED", player=name, target=target)
        if len(most := _most_named(list(moves.values()))) == 1:
            self._remove(most[0], "VOTED_OUT")
        else:
            self._note("TIED")
        if self.phase != OVER:
            self.phase, self.day = NIGHT, self.day + 1

    def _remove(self, name: str, how: str) -> None:
        self.alive.remove(name)
        self._note(how, target=name)
        wolves = sum(self.roles[one] == WOLF for one in self.alive)
        if not wolves or 2 * wolves >= len(self.alive):
            self.phase, self.wolves_won = OVER, bool(wolves)
            self._note("WOLVES_WON" if wolves else "VILLAGE_WON")

    def _note(self, kind: str, player: str = "", target: str = "", text: str = "", known_to: str | None = None) -> None:
        self._events.append(Event(kind, self.day, player, target, text, known_to))


def _most_named(names: list[str]) -> list[str]:
    counts = Counter(names)
    return [name for name, count in counts.items() if count == max(counts.values())]
