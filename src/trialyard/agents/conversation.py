"""The messages in which a model is asked for a move in text, and how much of its history they hold."""

import json
import re
from dataclasses import dataclass
from typing import Any

import trialyard as ty
from trialyard.agents.replies import without_thoughts

Chat = list[dict[str, Any]]

DEFAULT_HISTORY_TOKENS = 8000
_IMAGE = re.compile(r"data:image/\w+;base64,[\w+/=]*")


@dataclass
class Exchange:
    prompt: str
    reply: str


class Conversation:
    """Without `remembers` it holds only the present move, with its rejected attempts."""

    def __init__(self, *, remembers: bool) -> None:
        self.history: list[Exchange] = []
        self._remembers = remembers

    def begin_turn(self, turn: ty.Turn) -> None:
        if not (self._remembers or turn.rejection):
            self.history.clear()

    def messages(self, system: str, content: Any) -> Chat:
        messages = [{"role": "system", "content": system}]
        for past in self.history:
            messages += [{"role": "user", "content": past.prompt}, {"role": "assistant", "content": past.reply}]
        return [*messages, {"role": "user", "content": content}]

    def add(self, prompt: str, reply: str) -> None:
        self.history.append(Exchange(prompt, as_history(reply)))


def as_history(reply: str) -> str:
    return without_thoughts(reply).strip() or "(no answer)"


def estimate_tokens(value: Any) -> int:
    """Of its text alone."""
    return len(_IMAGE.sub("", json.dumps(value, ensure_ascii=False, default=vars))) // 4


def trim(history: list[Any], most_tokens: int) -> None:
    """The oldest entries go first."""
    while history and estimate_tokens(history) > most_tokens:
        del history[0]
