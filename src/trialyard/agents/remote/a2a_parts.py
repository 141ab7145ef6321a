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
    thought: str
    text: str
    data: list[Any]

    @classmethod
    def of(cls, groups: Sequence[Sequence[Any]], sent: Any) -> "Parts":
        """Takes the parts of each artifact or message, and the JSON that they came in."""
        thoughts, texts, data = [], [], []
        for group in groups:
            # Text parts are joined as they are, since an agent that streams cuts its text anywhere.
            thoughts.append("".join(part.text for part in group if _is_marked(part, _THOUGHT_MARKS)))
            said = [part for part in group if not _is_marked(part, _THOUGHT_MARKS + _TOOL_MARKS)]
            texts.append("".join(map(_text_in, said)))
            data += [_as_sent(MessageToDict(part.data), sent) for part in said if part.HasField("data")]
        return cls("\n".join(filter(None, thoughts)), "\n".join(filter(None, texts)), data)

    def completion(self, form: str, space: ty.Space | None, sent_back: dict[str, Any]) -> Completion:
        """Takes the words if they name a move, and otherwise the data if that is one."""
        sent_back = sent_back | ({"data": self.data} if self.data else {})
        completion = Completion(form, reply=self.text, sent_back=sent_back)
        words = without_thoughts(self.text)
        is_named = any(isinstance(one, dict) and STRUCTURED in one for one in self.data)
        if space and self.data and not ((words.strip() and not is_named) if space.is_raw else ACTION.search(words)):
            given = [_unwrapped(one, space) for one in self.data]
            moves = [one for one in given if _is_move(one, space)]
            if len(moves) == 1 or not (moves or words.strip()):
                completion = structured(space, (moves or given)[-1], sent_back)
        completion.reasoning = self.thought
        return completion


def _text_in(part: Any) -> str:
    """Returns a part's text, also that of a file. Raises RequestError for a text that it has only the address of."""
    if part.HasField("url") and part.media_type.startswith("text/"):
        raise RequestError("a part of the reply is a text file at a URL, which is not fetched")
    return str(part.raw.decode() if part.HasField("raw") and part.media_type.startswith("text/") else part.text)


def _is_marked(part: Any, marks: tuple[str, ...]) -> bool:
    return any(mark in part.metadata and part.metadata[mark] not in (None, False, "false") for mark in marks)


def _unwrapped(data: Any, space: ty.Space) -> Any:
    """Takes `{"action": ...}` as an HTTP agent's answer, unless that is the action's own form."""
    is_wrapped = (
        isinstance(data, dict) and STRUCTURED in data and STRUCTURED not in space.schema().get("properties", ())
    )
    return data[STRUCTURED] if is_wrapped and (len(data) == 1 or not _is_move(data, space)) else data


def _is_move(data: Any, space: ty.Space) -> bool:
    try:
        read_data(space, data)
    except ty.InputError:
        return False
    return True


def _as_sent(data: Any, sent: Any) -> Any:
    """Finds a part's data in the reply's own JSON, since protobuf has made a float of each of its numbers."""
    return next((one for one in _data_in(sent) if _in_floats(one) == _in_floats(data)), data)


def _data_in(value: Any) -> Iterator[Any]:
    if isinstance(value, dict) and "data" in value:
        yield value["data"]
    for member in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
        yield from _data_in(member)


def _in_floats(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _in_floats(member) for key, member in value.items()}
    if isinstance(value, list):
        return list(map(_in_floats, value))
    return float(value) if type(value) is int else value
