"""Builds the messages in which a model is asked for a move in text, and limits how much history they hold."""

import json
import re
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import trialyard as ty
from trialyard.agents.text.prompts import ask_for_move_alone
from trialyard.agents.text.thoughts import without_thoughts
from trialyard.agents.text.views import describe_observation, is_text, tools_of

Chat = list[dict[str, Any]]
_Exchange = TypeVar("_Exchange")

DEFAULT_HISTORY_TOKENS = 8000
ORIGINAL = "original_reply"
"""The key under which a message keeps a reply as its API wrote it. Only that API can read its signatures."""
_UNCOUNTED = re.compile(rf'data:image/\w+;base64,[\w+/=]*|"{ORIGINAL}": "\{{[^"\\]*(?:\\.[^"\\]*)*"')


class History(Generic[_Exchange]):
    """A seat's exchanges so far. It loses the oldest ones when it is too long, and never the opening view."""

    least_kept = 0
    """The number of the latest exchanges that are never dropped."""

    def __init__(self) -> None:
        self.exchanges: list[_Exchange] = []
        self.opening: list[str] | None = None
        """The seat's first view and that of its first turn, which in many games are its task. None until that turn."""
        self._first_seen: str | None = None
        self.left_out = 0
        """The number of exchanges that have been dropped because the history was too long."""
        self.is_conversation = False
        """Whether its views have only what is new, so that by default none may be dropped."""

    def see(self, turn: ty.Turn) -> None:
        """Keeps a view that the seat is shown while another seat moves, if that is the first that it is shown."""
        if self.opening is None and self._first_seen is None:
            self._first_seen = describe_observation(turn)

    def note_opening(self, turn: ty.Turn, prompt: str) -> None:
        """Chooses the opening views at the seat's first turn, and does nothing at later turns."""
        if self.opening is not None:
            return
        view = describe_observation(turn)
        if view not in prompt:  # a subclass's prompt may hide the view on purpose
            self.opening = [prompt]
        elif self._first_seen is None or self._first_seen in view or shows_whole_position(turn):
            self.opening = [view]
        else:
            self.opening = [self._first_seen, view]

    def trim(self, most_tokens: int | None) -> None:
        """Drops the oldest exchanges, until the rest are estimated to have at most so many tokens, or the default."""
        if most_tokens is None:
            if self.is_conversation:
                return
            most_tokens = DEFAULT_HISTORY_TOKENS
        while len(self.exchanges) > self.least_kept and estimate_tokens(self.exchanges) > most_tokens:
            self.drop(1)

    def drop(self, count: int) -> None:
        """Drops the oldest `count` exchanges."""
        del self.exchanges[:count]
        self.left_out += count

    def reminded(self, first: str) -> str:
        """Returns a chat's first prompt, with the opening views that it lacks put before it."""
        lacking = [view for view in self.opening or () if view.strip() and f"\n{view}\n" not in f"\n{first}\n"]
        if not lacking:
            return first
        opening = "\n\n".join(lacking)
        return f"At the start you were shown:\n{opening}\n\nLater:\n{first}"


@dataclass
class Exchange:
    """A prompt and its reply. `heard` has the messages and feedback that stood before the prompt."""

    heard: str
    prompt: str
    reply: str


class Conversation(History[Exchange]):
    """The history of a seat that answers in text.

    Without `remembers` it holds only the opening view, and the rejected attempts at the present move.
    """

    def __init__(self, *, remembers: bool) -> None:
        super().__init__()
        self._remembers = remembers

    def begin_turn(self, turn: ty.Turn, prompt: str) -> None:
        """Notes the opening view and, without `remembers`, forgets the last move unless it was rejected."""
        if tools_of(turn.seat) is not None:  # each view of a conversation has only what is new
            self._remembers = True
            self.is_conversation = True
        if self._remembers or not shows_whole_position(turn):
            self.note_opening(turn, prompt)
        self.opening = self.opening or []  # so that no later view is taken for the opening
        if not (self._remembers or turn.rejection):
            self.exchanges.clear()
            self.left_out = 0

    def messages(self, system: str, heard: str, prompt: str) -> Chat:
        """Returns the chat to send: the system prompt, the exchanges so far, and the present prompt."""
        chat = [{"role": "system", "content": system}] if system or not self.is_conversation else []
        for place, past in enumerate([*self.exchanges, Exchange(heard, prompt, "")]):
            asked = past.prompt if place else self.reminded(past.prompt)
            chat += [{"role": "user", "content": past.heard + asked}, {"role": "assistant", "content": past.reply}]
        return chat[:-1]  # the present prompt has no reply yet

    def add(self, heard: str, prompt: str, reply: str) -> None:
        self.exchanges.append(Exchange(heard, prompt, as_history(reply)))


def shows_whole_position(turn: ty.Turn) -> bool:
    """Returns whether a turn is like a board game's: it has legal moves, and an observation that is not text."""
    return bool(turn.legal_actions) and not is_text(turn.seat.observation_space)


def asking_again(chat: Chat, unclear: str, turn: ty.Turn) -> Chat:
    """Returns a chat that goes on with an unclear reply, and the request for the move alone."""
    return [
        *chat,
        {"role": "assistant", "content": as_history(unclear)},
        {"role": "user", "content": ask_for_move_alone(turn)},
    ]


def as_history(reply: str) -> str:
    """Returns a reply as later prompts repeat it: without its thought, and never empty."""
    words = without_thoughts(reply)
    return words if words.strip() else "(no answer)"


def estimate_tokens(value: Any) -> int:
    """Estimates the tokens in a value, at four characters of its JSON for each. Images and originals are left out."""
    return len(_UNCOUNTED.sub("", json.dumps(value, ensure_ascii=False, default=vars))) // 4
