"""The messages in which a model is asked for a move in text, and how much of its history they hold."""

import json
import re
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import trialyard as ty
from trialyard.agents.text.prompts import ask_for_move_alone
from trialyard.agents.text.thoughts import without_thoughts
from trialyard.agents.text.views import describe_observation, is_text

Chat = list[dict[str, Any]]
_Exchange = TypeVar("_Exchange")

DEFAULT_HISTORY_TOKENS = 8000
_IMAGE = re.compile(r"data:image/\w+;base64,[\w+/=]*")


class History(Generic[_Exchange]):
    """A seat's exchanges so far. It loses the oldest ones when it is too long, and never the opening view."""

    def __init__(self) -> None:
        self.exchanges: list[_Exchange] = []
        self.opening: list[str] | None = None
        """What the seat was shown first, and at its first turn. In many games that is its task."""
        self._first_seen: str | None = None
        self.left_out = 0
        """How many exchanges it has lost for its length."""

    def see(self, turn: ty.Turn) -> None:
        """Takes a view that the seat is shown while another moves."""
        if self.opening is None and self._first_seen is None:
            self._first_seen = describe_observation(turn)

    def note_opening(self, turn: ty.Turn, prompt: str) -> None:
        if self.opening is not None:
            return
        view = describe_observation(turn)
        if view not in prompt:  # a subclass's prompt may hide the view on purpose
            self.opening = [prompt]
        elif self._first_seen is None or self._first_seen in view or shows_whole_position(turn):
            self.opening = [view]
        else:
            self.opening = [self._first_seen, view]

    def trim(self, most_tokens: int) -> None:
        while self.exchanges and estimate_tokens(self.exchanges) > most_tokens:
            self.drop(1)

    def drop(self, count: int) -> None:
        del self.exchanges[:count]
        self.left_out += count

    def reminded(self, first: str) -> str:
        """Puts the opening view before a chat's first prompt, if that lacks it."""
        lacking = [view for view in self.opening or () if view.strip() and f"\n{view}\n" not in f"\n{first}\n"]
        return (
            "At the start you were shown:\n{}\n\nLater:\n{}".format("\n\n".join(lacking), first) if lacking else first
        )


@dataclass
class Exchange:
    heard: str
    prompt: str
    reply: str


class Conversation(History[Exchange]):
    """Without `remembers` it holds only the opening view, and the present move with its rejected attempts."""

    def __init__(self, *, remembers: bool) -> None:
        super().__init__()
        self._remembers = remembers

    def begin_turn(self, turn: ty.Turn, prompt: str) -> None:
        if self._remembers or not shows_whole_position(turn):
            self.note_opening(turn, prompt)
        self.opening = self.opening or []
        if not (self._remembers or turn.rejection):
            self.exchanges.clear()
            self.left_out = 0

    def messages(self, system: str, heard: str, prompt: str) -> Chat:
        chat = [{"role": "system", "content": system}]
        for place, past in enumerate([*self.exchanges, Exchange(heard, prompt, "")]):
            asked = past.prompt if place else self.reminded(past.prompt)
            chat += [{"role": "user", "content": past.heard + asked}, {"role": "assistant", "content": past.reply}]
        return chat[:-1]

    def add(self, heard: str, prompt: str, reply: str) -> None:
        self.exchanges.append(Exchange(heard, prompt, as_history(reply)))


def shows_whole_position(turn: ty.Turn) -> bool:
    """Returns whether it is a board game's turn: a state that is no mere text, with its legal moves."""
    return bool(turn.legal_actions) and not is_text(turn.seat.observation_space)


def asking_again(chat: Chat, unclear: str, turn: ty.Turn) -> Chat:
    """Returns a chat that goes on with an unclear reply, and the request for the move alone."""
    return [
        *chat,
        {"role": "assistant", "content": as_history(unclear)},
        {"role": "user", "content": ask_for_move_alone(turn)},
    ]


def as_history(reply: str) -> str:
    return said if (said := without_thoughts(reply)).strip() else "(no answer)"


def estimate_tokens(value: Any) -> int:
    """Of its text alone."""
    return len(_IMAGE.sub("", json.dumps(value, ensure_ascii=False, default=vars))) // 4
