"""Lists the texts in a tick that a reader would call its transcript: what was seen, thought, said and done."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from trialyard._util.text import compact
from trialyard.client.history import (
    Tick,
    classes_in,
    content_to_json,
    describe_action,
    observation_to_json,
    recorded_of,
    seating_of,
)
from trialyard.client.notes import is_gateway_note, remaining_notes, standard_errors
from trialyard.spec.spaces.chat_space import write_call
from trialyard.spec.tasks import SCORES, USER_RULES


class Passage(NamedTuple):
    """A text of a transcript, with whose it is."""

    actor: str
    part: str
    """What the text is, such as "observation" or "reasoning"."""
    text: str


def talkers_in(tick: Tick) -> list[str]:
    """Returns the names of the seats that hold a conversation, as a `ToolGame`'s agent and user do."""
    spaces = {name: kind.action_space for name, kind in classes_in(tick).items()}
    return [name for name, space in spaces.items() if space and space.tools is not None]


def passages_in(tick: Tick) -> Iterator[Passage]:
    """Yields a tick's texts. The rules, and the prompts in models' notes, are left out: they only repeat."""
    recorded = recorded_of(tick)
    names = seating_of(tick).names
    classes = classes_in(tick)
    talkers = talkers_in(tick)
    for seat, payload in recorded.observations().items():
        name = names[seat]
        data = observation_to_json(classes[name].observation_space, payload)
        if name in talkers and isinstance(data, dict):
            yield from _in_view(name, data)
            continue
        yield Passage(name, "observation", tick.texts.get(name, ""))
        yield Passage(name, "observation", _as_text(data))
    for message in tick.messages:
        yield Passage(message.sender, "message", _as_text(content_to_json(message.content)))
    for other in tick.other_notes:
        if is_gateway_note(other.note):
            yield from _in_call(other.actor, other.note)
    yield from (Passage(name, "standard error", text) for name, text in standard_errors(tick).items())
    for attempt in tick.unreadable:
        yield Passage(attempt.actor, "unreadable reply", attempt.text)
        yield Passage(attempt.actor, "rejection", attempt.reason)
        yield from _in_note(attempt.actor, attempt.note)
    for seat, payload in recorded.actions().items():
        name = names[seat]
        action_name, data = describe_action(classes[name].action_space, payload)
        if name in talkers and "calls" in data:
            yield Passage(name, "reply", data["text"])
            yield Passage(name, "failure", data.get("failure", ""))
            yield from (Passage(name, "call", write_call(call)) for call in data["calls"])
        else:
            yield from (Passage(name, "action", text) for text in (action_name or "", _as_text(data)))
    for name, note in [*tick.notes.items(), *((other.actor, other.note) for other in remaining_notes(tick))]:
        yield from _in_note(name, note)
    yield from (Passage(name, "rejection", reason) for name, reason in tick.rejected.items())
    for feedback in tick.feedback:
        yield from (Passage(source.sender, "feedback", source.comment) for source in feedback.sources)
    if talkers:  # the info has the output of hidden tests, and the answer given to `finish`
        environment = seating_of(tick).params.environment.name
        yield from (Passage(environment, key, _as_text(value)) for key, value in tick.info.items() if key != SCORES)


def _in_view(name: str, view: dict[str, Any]) -> Iterator[Passage]:
    """Yields what a seat in a conversation was told, without the keys and the standing words around it."""
    yield Passage(name, "private brief", view.get("brief", "").removeprefix(USER_RULES))
    for result in view.get("results", ()):
        yield Passage(name, f"result of {result.get('name')}", result.get("output", ""))
    yield Passage(name, "observation", view.get("text", ""))


def _in_note(name: str, note: Any) -> Iterator[Passage]:
    """Yields what came back for each request that a model's note lists, or else all of the note."""
    requests = note.get("requests") if isinstance(note, dict) else None
    if not (isinstance(requests, list) and all(isinstance(request, dict) for request in requests)):
        yield Passage(name, "note", _as_text(note))
        return
    yield Passage(name, "reasoning", _as_text(note.get("thought")))
    for request in [*requests, *_items(note.get("failed_requests"))]:
        if not isinstance(request, dict):
            continue
        for part in ("reasoning", "reply", "error"):
            yield Passage(name, part, _as_text(request.get(part)))
        yield from (Passage(name, "call", call) for call in calls_in(request))


def calls_in(request: dict[str, Any]) -> Iterator[str]:
    """Yields each call of a tool in the reply to a recorded request, as text."""
    for call in _items(request.get("tool_calls")):
        is_whole = isinstance(call, dict) and call.keys() >= {"name", "arguments"}
        yield write_call(call) if is_whole else _as_text(call)


def _in_call(name: str, note: dict[str, Any]) -> Iterator[Passage]:
    """Yields the texts of a call through the gateway. Only its prompt has the results of the agent's own tools."""
    yield Passage(name, "model", _as_text(note["model"]))
    last_try = (note["requests"] or note["failed_requests"])[-1]
    messages = [message for message in _items(last_try.get("prompt")) if isinstance(message, dict)]
    last_reply = max((place for place, message in enumerate(messages) if message.get("role") == "assistant"), default=0)
    for message in messages[last_reply:]:
        if message.get("role") == "tool":
            content = message.get("content")
            texts = [part.get("text") for part in _items(content) if isinstance(part, dict)] or [content]
            yield from (Passage(name, "result of a tool", _as_text(text)) for text in texts)
    yield from _in_note(name, note)


def _items(value: Any) -> list[Any]:
    """Returns a list as it is, and no items for anything else, since any actor may write any note."""
    return value if isinstance(value, list) else []


def _as_text(value: Any) -> str:
    if value is None:
        return ""
    return value if isinstance(value, str) and not value.startswith("data:image/") else compact(value)
