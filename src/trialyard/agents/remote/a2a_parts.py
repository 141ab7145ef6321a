"""Reads the parts of an A2A reply: its thoughts, its words and its data."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from google.protobuf.json_format import MessageToDict

import trialyard as ty
from trialyard.agents.backends.base import RequestError
from trialyard.agents.backends.completion import Completion
from trialyard.agents.reading import STRUCTURED, read_data, structured
from trialyard.agents.text.positions import ACTION
from trialyard.agents.text.thoughts import without_thoughts

_THOUGHT_MARKS = ("adk_thought", "kagent_thought", "thought")
_TOOL_MARKS = ("adk_type", "kagent_type")  # on the agent's own calls of its tools, and their results


@dataclass
class Parts:
    """The parts of an A2A reply, sorted into the agent's thought, its words and its data."""

    thought: str
    text: str
    data: list[Any]

    @classmethod
    def of(cls, groups: Sequence[Sequence[Any]], sent: Any) -> "Parts":
        """Sorts the parts of a reply. `groups` has those of each artifact or message, and `sent` is their JSON."""
        thoughts = []
        texts = []
        data = []
        for group in groups:
            # Text parts are joined as they are, since an agent that streams cuts its text anywhere.
            thoughts.append("".join(part.text for part in group if _is_marked(part, _THOUGHT_MARKS)))
            said = [part for part in group if not _is_marked(part, _THOUGHT_MARKS + _TOOL_MARKS)]
            texts.append("".join(map(_text_in, said)))
            data += [_as_sent(MessageToDict(part.data), sent) for part in said if part.HasField("data")]
        return cls("\n".join(filter(None, thoughts)), "\n".join(filter(None, texts)), data)

    def completion(self, form: str, space: ty.Space | None, sent_back: dict[str, Any]) -> Completion:
        """Returns the reply as a completion. Its move is in the words if they name one, and otherwise in the data."""
        sent_back = sent_back | ({"data": self.data} if self.data else {})
        completion = Completion(form, reply=self.text, sent_back=sent_back)
        words = without_thoughts(self.text)
        if space and space.tools is not None and (reply := _with_calls(words, self.data)):
            completion = structured(space, reply, sent_back)
        elif space and self.data and not self._is_move_in_words(words, space):
            candidates = [_unwrapped(value, space) for value in self.data]
            moves = [candidate for candidate in candidates if _is_move(candidate, space)]
            if len(moves) == 1:
                completion = structured(space, moves[0], sent_back)
            elif not (moves or words.strip()):  # the data is all that was said, so the agent hears why it is no move
                completion = structured(space, candidates[-1], sent_back)
        completion.reasoning = self.thought
        return completion

    def _is_move_in_words(self, words: str, space: ty.Space) -> bool:
        """Returns whether the words name the move, which takes an <Action> in most games.

        Where a whole reply is the move, any words will do, unless a part of the data is an `{"action": ...}`.
        """
        if not space.is_raw:
            return bool(ACTION.search(words))
        data_names_action = any(isinstance(value, dict) and STRUCTURED in value for value in self.data)
        return bool(words.strip()) and not data_names_action


def _with_calls(words: str, data: list[Any]) -> dict[str, Any] | None:
    """Returns the reply in a conversation that some words and data make together, or None if the data has no calls.

    A part of the data is one call, or a reply with `calls`.
    """
    texts = [words]
    calls = []
    for value in data:
        if isinstance(value, dict) and value.keys() >= {"name", "arguments"}:
            calls.append({"name": value["name"], "arguments": value["arguments"]})
        elif isinstance(value, dict) and value.get("calls"):
            calls += value["calls"] if isinstance(value["calls"], list) else [value["calls"]]
            texts.append(str(value.get("text") or ""))
    return {"text": "\n".join(filter(None, texts)), "calls": calls} if calls else None


def _text_in(part: Any) -> str:
    """Returns a part's text, also that of a file. Raises RequestError for a text that it has only the address of."""
    if part.HasField("url") and part.media_type.startswith("text/"):
        raise RequestError("a part of the reply is a text file at a URL, which is not fetched")
    return str(part.raw.decode() if part.HasField("raw") and part.media_type.startswith("text/") else part.text)


def _is_marked(part: Any, marks: tuple[str, ...]) -> bool:
    """Returns whether a part's metadata has one of these marks set."""
    return any(mark in part.metadata and part.metadata[mark] not in (None, False, "false") for mark in marks)


def _unwrapped(data: Any, space: ty.Space) -> Any:
    """Returns the value in `{"action": ...}`, which is how an HTTP agent answers, unless that is the action's form."""
    if not (isinstance(data, dict) and STRUCTURED in data) or STRUCTURED in space.schema().get("properties", ()):
        return data
    if len(data) > 1 and _is_move(data, space):
        return data
    return data[STRUCTURED]


def _is_move(data: Any, space: ty.Space) -> bool:
    try:
        read_data(space, data)
    except ty.InputError:
        return False
    return True


def _as_sent(data: Any, sent: Any) -> Any:
    """Finds a part's data in the reply's own JSON, since protobuf has made a float of each of its numbers."""
    return next((original for original in _data_in(sent) if _in_floats(original) == _in_floats(data)), data)


def _data_in(value: Any) -> Iterator[Any]:
    """Yields the value of each key "data" in some JSON, at any depth."""
    if isinstance(value, dict):
        if "data" in value:
            yield value["data"]
        for member in value.values():
            yield from _data_in(member)
    elif isinstance(value, list):
        for member in value:
            yield from _data_in(member)


def _in_floats(value: Any) -> Any:
    """Returns a copy of some JSON in which each integer is a float."""
    if isinstance(value, dict):
        return {key: _in_floats(member) for key, member in value.items()}
    if isinstance(value, list):
        return list(map(_in_floats, value))
    return float(value) if type(value) is int else value
