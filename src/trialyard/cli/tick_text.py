"""Formats a trial's ticks as text for the terminal."""

import functools
import json
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

from trialyard import pb
from trialyard._util.text import compact, counted
from trialyard.agents.backends.completion import is_models_note
from trialyard.client.history import (
    Invalid,
    Tick,
    describe_action,
    message_to_json,
    observation_to_json,
    read_note,
    recorded_of,
    seating_of,
)
from trialyard.client.notes import calls_by_attempt, readable, remaining_notes, standard_errors
from trialyard.client.transcripts import calls_in
from trialyard.spec.spaces.space import Space

_LONGEST_LINE = 200
_LONGEST_CACHED = 256
_LAST_ERROR_LINES = 10  # of a standard error at one tick, unless all is asked for
_KEPT_ON_ONE_LINE = ("tools", "logprobs")  # keys of a note whose lists are too long to be worth an outline

Shown = TypeVar("Shown")


def tick_text(tick: Tick, *, prompts: bool) -> str:
    """Returns a tick's lines, after an empty line. With `prompts`, models' notes are shown whole.

    The parts that every tick has are read from the undecoded record, so that a long record is not decoded for what is
    never shown. Only a tick with rarer events, such as messages or rejections, is read through `Tick`'s fields.
    """
    recorded = recorded_of(tick)
    seating = seating_of(tick)
    names = seating.names
    is_rare = not recorded.is_ordinary()
    lines = [f"\nTick {tick.tick}"]
    aids = recorded.aids()
    for seat, payload in recorded.observations().items():
        seen = _text_view(aids[seat]) if seat in aids else None
        if seen is None:
            seen = _observation_text(payload, seating.classes[names[seat]].observation_space)
        lines.append(f"  {names[seat]} sees {seen}")
    if is_rare:
        lines += lines_before_actions(tick, prompts)
    notes = {move.seat: move.note for move in recorded.moves()}
    for seat, payload in recorded.actions().items():
        action = _action_text(payload, seating.classes[names[seat]].action_space)
        by_default = "" if seat in notes else " by default"  # every move of the seat's own has an entry there
        lines.append(f"  {names[seat]} plays {action}{by_default}")
        if notes.get(seat):
            lines += _recorded_note_lines(notes[seat], prompts)
    if is_rare:
        lines += lines_after_actions(tick, prompts)
    if is_rare or recorded.step.rewarded or recorded.result.rewarded:
        lines += [f"  {names[seat]} earns {reward:g}" for seat, reward in recorded.earnings().items() if reward]
    if seating.has_reward_spaces:
        lines += [f"  {name} earns by objective {_vector_text(vector)}" for name, vector in tick.reward_vectors.items()]
    if is_rare:
        lines += lines_after_rewards(tick)
    if tick.feedback:
        lines += feedback_lines(tick)
    if info := _info_text(recorded.info()):
        lines.append(f"  info {info}")
    return "\n".join(lines)


def _vector_text(vector: Any) -> str:
    if isinstance(vector, Invalid):
        return f"something invalid: {vector.problem}"
    return _shortened(", ".join(f"{number:g}" for number in vector.ravel().tolist()))


def feedback_lines(tick: Tick) -> Iterator[str]:
    """Yields a line for each seat's feedback."""
    for graded in tick.feedback:
        sources = "; ".join(
            f"{source.sender} {source.value:g} at confidence {source.confidence:g} {source.comment}".strip()
            for source in graded.sources
        )
        yield f"  {graded.actor} gets feedback {graded.value:g} for tick {graded.tick} ({sources})"


def lines_before_actions(tick: Tick, prompts: bool, *, reasoning: bool = False) -> Iterator[str]:
    """Yields the lines for a tick's messages, calls through the gateway, unreadable answers and standard errors.

    With `reasoning`, that of a call is not shortened.
    """
    for message in map(message_to_json, tick.messages):
        yield f"  {message['sender']} tells {message['to']} {compact(message['content'])}"
    calls = calls_by_attempt(tick)
    attempts = Counter[str]()
    for attempt in tick.unreadable:
        for note in calls.get(attempt.actor, {}).pop(attempts[attempt.actor], ()):
            yield from _call_lines(attempt.actor, note, prompts=prompts, reasoning=reasoning)
        attempts[attempt.actor] += 1
        text = attempt.text if prompts else _shortened(attempt.text)
        yield f"  {attempt.actor} answers {compact(text)}, which is unreadable: {attempt.reason}"
        yield from note_lines(attempt.note, prompts)
    for name, by_attempt in calls.items():
        for notes in by_attempt.values():
            for note in notes:
                yield from _call_lines(name, note, prompts=prompts, reasoning=reasoning)
    for name, text in standard_errors(tick).items():
        yield f"  {name} writes to standard error"
        yield from _standard_error_lines(text, is_whole=prompts)


def _call_lines(name: str, note: dict[str, Any], *, prompts: bool, reasoning: bool) -> Iterator[str]:
    """Yields the lines for one call through the gateway: each try that failed, the reply, and what they took."""
    yield f"  {name} asks {_shortened(str(note['model'])) or 'a model'}"
    if prompts:
        yield from _whole_note_lines({key: value for key, value in note.items() if key != "model"})
        return
    tries = [*note.get("failed_requests", ()), *note["requests"]]
    for request in tries:
        if thought := str(request.get("reasoning", "")).strip():
            yield f"    reasoning: {_block(thought) if reasoning else _shortened(thought)}"
        if reply := _shortened(str(request.get("reply", ""))):
            yield f"    reply: {reply}"
        yield from (f"    call: {_shortened(call)}" for call in calls_in(request))
        if request.get("error"):
            yield f"    failed: {_shortened(str(request['error']))}"
    yield _totals_line(tries, tries[-1])


def _standard_error_lines(text: str, *, is_whole: bool) -> Iterator[str]:
    """Yields a standard error's lines, indented. Unless `is_whole`, they are only the last, since those say most."""
    lines = text.splitlines()
    if not is_whole:
        if len(lines) > _LAST_ERROR_LINES:
            yield f"    [--prompts shows {counted(len(lines) - _LAST_ERROR_LINES, 'line')} before these]"
        lines = [line if len(line) <= _LONGEST_LINE else _shortened(line) for line in lines[-_LAST_ERROR_LINES:]]
    yield from (f"    {line}" for line in lines)


def lines_after_actions(tick: Tick, prompts: bool) -> Iterator[str]:
    """Yields the lines for notes that came with no action, for missing actions and for rejections."""
    for other in remaining_notes(tick):
        yield f"  {other.actor} notes"
        yield from note_lines(other.note, prompts)
    yield from (f"  {name} gives no action" for name in tick.absent if name not in tick.actions)
    yield from (f"  {name} is rejected: {reason}" for name, reason in tick.rejected.items())


def lines_after_rewards(tick: Tick) -> Iterator[str]:
    """Yields the lines for seats that finished or were dropped, and for the orchestrator's refusals."""
    yield from (f"  {name} has finished" for name in tick.finished)
    yield from (f"  {name} is dropped: {end}" for name, end in tick.dropped.items())
    yield from (f"  refused from {refusal}" for refusal in tick.refusals)


def _cached_if_short(show: Callable[..., Shown]) -> Callable[..., Shown]:
    """Caches a function's results for short recorded values, which a long game repeats.

    The recorded value is the function's first argument.
    """
    cached = functools.lru_cache(maxsize=4096)(show)

    def show_or_recall(*arguments: Any) -> Shown:
        if len(arguments[0]) <= _LONGEST_CACHED:
            return cached(*arguments)
        return show(*arguments)

    return show_or_recall


@_cached_if_short
def _text_view(aids: bytes) -> str | None:
    """Returns the text view in a seat's serialised aids, or None if they have none."""
    parsed = pb.Aids.FromString(aids)
    return _block(parsed.text) if parsed.HasField("text") else None


@_cached_if_short
def _observation_text(payload: bytes, space: Space) -> str:
    data = observation_to_json(space, payload)
    return _block(data) if isinstance(data, str) else compact(data)


@_cached_if_short
def _action_text(payload: bytes, space: Space | None) -> str:
    name, data = describe_action(space, payload)
    return name or compact(data)


@_cached_if_short
def _recorded_note_lines(note: str, prompts: bool) -> tuple[str, ...]:
    return tuple(note_lines(read_note(note), prompts))


@_cached_if_short
def _info_text(info: str) -> str:
    """Returns a step's recorded info on one line, or an empty string if it has none."""
    parsed = json.loads(info or "{}")
    return compact(parsed) if parsed else ""


def note_lines(note: Any, prompts: bool) -> Iterator[str]:
    """Returns the lines for a note: all of it with `prompts`, and otherwise its brief form."""
    return _whole_note_lines(readable(note)) if prompts else _brief_note_lines(note)


def _brief_note_lines(note: Any) -> Iterator[str]:
    """Yields a few short lines for a model's note, without its prompts. Any other note is shown whole."""
    if not is_models_note(note) or not all(isinstance(request, dict) for request in note["requests"]):
        yield from _whole_note_lines(note)
        return
    requests = [*note.get("failed_requests", ()), *note["requests"]]
    last = note["requests"][-1] if note["requests"] else {}
    texts = {
        "thought": note.get("thought") or last.get("reasoning"),
        "reply": last.get("reply"),
        "call": note.get("call"),
        "not graded": note.get("not_graded"),
        "failed": next((request["error"] for request in requests if "error" in request), None),
    }
    for name, text in texts.items():
        if text:
            yield f"    {name}: {_shortened(str(text))}"
    if requests:
        yield _totals_line(requests, last)


def _totals_line(requests: list[dict[str, Any]], last: dict[str, Any]) -> str:
    """Returns the line that says what some requests took. `last` is the one whose reply counts."""
    totals = {
        name: sum(request[name] for request in requests if isinstance(request.get(name), int | float))
        for name in ("input_tokens", "output_tokens", "cost", "seconds", "cache_hit")
    }
    facts = [counted(len(requests), "request")]
    if totals["input_tokens"]:
        facts.append(f"{totals['input_tokens']:,} tokens in and {totals['output_tokens']:,} out")
    if totals["cost"]:
        facts.append(f"cost {totals['cost']:.4g}")
    if totals["seconds"]:
        facts.append(f"{totals['seconds']:.1f} s")
    if totals["cache_hit"]:
        facts.append(f"{totals['cache_hit']} from the cache")
    if last.get("cut_short"):
        facts.append("cut off by the token cap")
    return f"    {', '.join(facts)}"


def _shortened(text: str) -> str:
    """Returns a text on one line. A long text loses its middle and not its end, since that is where the move is."""
    line = " ".join(text.split())
    half = _LONGEST_LINE // 2
    return line if len(line) <= _LONGEST_LINE else f"{line[:half]} [...] {line[-half:]}"


def _whole_note_lines(note: Any) -> Iterator[str]:
    """Yields the lines for a whole note."""
    if note is not None:
        yield from _outline(note if isinstance(note, dict) else {"note": note}, "    ")


def _outline(table: dict[str, Any], indent: str) -> Iterator[str]:
    """Yields a line for each key of a dictionary. A list of dictionaries is shown below its key, indented further."""
    for key, value in table.items():
        is_list_of_tables = isinstance(value, list) and all(isinstance(item, dict) for item in value)
        if is_list_of_tables and value and key not in _KEPT_ON_ONE_LINE:
            yield f"{indent}{key}:"
            for item in value:
                is_chat_message = list(item) == ["role", "content"]
                shown = {str(item["role"]): item["content"]} if is_chat_message else item
                yield from _outline(shown, indent + "  ")
        elif isinstance(value, str):
            yield f"{indent}{key}: {_block(value, indent + '  ')}"
        else:
            yield f"{indent}{key}: {compact(value)}"


def _block(text: str, indent: str = "      ") -> str:
    """Returns a text of one line as it is, and a longer text as an indented block that begins on a new line."""
    if "\n" not in text:
        return text
    return "".join(f"\n{indent}{line}" for line in text.splitlines())
