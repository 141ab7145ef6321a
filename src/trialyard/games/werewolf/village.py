"""Holds the rules of werewolf: who may choose whom, what comes of it, and who gets to know."""

import random
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

# The roles and the phases, by their names in werewolf.proto.
VILLAGER = "VILLAGER"
SEER = "SEER"
WOLF = "WOLF"

NIGHT = "NIGHT"
TALK = "TALK"
VOTE = "VOTE"
OVER = "OVER"


@dataclass(frozen=True, slots=True)
class Event:
    """Something that has happened in the game. Its `kind` is one of those in werewolf.proto."""

    kind: str
    day: int
    player: str = ""
    target: str = ""
    text: str = ""
    known_to: str | None = None
    """The role whose players know of the event, or None if everyone does."""


class Village:
    """The state of one game. Each day has a night, then talk, then a vote, until one team has won."""

    def __init__(self, names: Sequence[str], wolves: int, talk_rounds: int, rng: random.Random) -> None:
        dealt = [WOLF] * wolves + [SEER] + [VILLAGER] * (len(names) - wolves - 1)
        self.roles = dict(zip(names, rng.sample(dealt, len(dealt)), strict=True))
        self.alive = list(names)
        self.phase = NIGHT
        self.day = 1
        self.wolves_won = False
        self._talk_rounds = talk_rounds
        self._rng = rng
        self._events: list[Event] = []
        self._speakers: list[str] = []  # the players who have yet to speak today, in order

    def to_act(self) -> list[str]:
        """Returns the players who must move now.

        The night is one move for all who wake, so that its length tells nobody whether the seer lives.
        """
        if self.phase == NIGHT:
            return [name for name in self.alive if self.roles[name] != VILLAGER]
        if self.phase == TALK:
            return self._speakers[:1]
        return list(self.alive) if self.phase == VOTE else []

    def targets(self, name: str) -> list[str] | None:
        """Returns the players whom this player may name now, or None while the players talk."""
        if self.phase == TALK:
            return None
        spared = self.wolves_known_to(name) if self.phase == NIGHT else []
        return [other for other in self.alive if other != name and other not in spared]

    def wolves_known_to(self, name: str) -> list[str]:
        """Returns all the wolves if this player is one of them, and otherwise none."""
        return [other for other, role in self.roles.items() if role == WOLF] if self.roles[name] == WOLF else []

    def events_known_to(self, name: str) -> list[Event]:
        return [event for event in self._events if event.known_to in (None, self.roles[name])]

    def play(self, moves: Mapping[str, str]) -> None:
        """Plays the legal moves of the players who are to act. A player with no move stays silent, or abstains."""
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
        """Tells the seer what it has seen, kills the wolves' victim, and begins the talk at a random speaker."""
        chosen = []
        for name, target in moves.items():
            if self.roles[name] == SEER:
                self._note("SAW_WOLF" if self.roles[target] == WOLF else "SAW_NO_WOLF", target=target, known_to=SEER)
            else:
                self._note("CHOSE", player=name, target=target, known_to=WOLF)
                chosen.append(target)
        # Somebody dies each night, even if no wolf answers, so that every game ends.
        candidates = _most_named(chosen) or [player for player in self.alive if self.roles[player] != WOLF]
        self._remove(self._rng.choice(candidates), "KILLED")
        if self.phase != OVER:
            first = self._rng.randrange(len(self.alive))
            self.phase = TALK
            self._speakers = (self.alive[first:] + self.alive[:first]) * self._talk_rounds

    def _vote(self, moves: Mapping[str, str]) -> None:
        """Removes the player with the most votes, unless there is a tie, and begins the next night."""
        for name, target in moves.items():
            self._note("VOTED", player=name, target=target)
        most_voted = _most_named(list(moves.values()))
        if len(most_voted) == 1:
            self._remove(most_voted[0], "VOTED_OUT")
        else:
            self._note("TIED")
        if self.phase != OVER:
            self.phase = NIGHT
            self.day += 1

    def _remove(self, name: str, how: str) -> None:
        """Takes a player out, with an event of the kind `how`, and ends the game if a team has won by that."""
        self.alive.remove(name)
        self._note(how, target=name)
        wolves = sum(self.roles[player] == WOLF for player in self.alive)
        if not wolves or 2 * wolves >= len(self.alive):
            self.phase = OVER
            self.wolves_won = bool(wolves)
            self._note("WOLVES_WON" if wolves else "VILLAGE_WON")

    def _note(self, kind: str, player: str = "", target: str = "", text: str = "", known_to: str | None = None) -> None:
        self._events.append(Event(kind, self.day, player, target, text=text, known_to=known_to))


def _most_named(names: list[str]) -> list[str]:
    counts = Counter(names)
    return [name for name, count in counts.items() if count == max(counts.values())]
