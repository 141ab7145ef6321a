"""A trial's ticks, for reading."""

import functools
import json
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

from trialyard import pb
from trialyard._util.text import counted
from trialyard.agents.backends.completion import is_models_note
from trialyard.cli.record_text import compact
from trialyard.client.history import (
    Tick,
    describe_action,
    message_to_json,
    observation_to_json,
    read_note,
    recorded_of,
    seating_of,
)
from trialyard.spec.spaces.space import Space

_LONGEST_LINE = 200
_LONGEST_REMEMBERED = 256
_KEPT_ON_ONE_LINE = ("tools", "logprobs")

Shown = TypeVar("Shown")


def tick_text(tick: Tick, *, prompts: bool) -> str:
    """Returns a tick's lines, after an empty one. `prompts` gives models' notes whole.

    What every tick has is read undecoded, so that a long record is not decoded for what is never shown.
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
        lines += _before_actions(tick, prompts)
    notes = {move.seat: move.note for move in recorded.moves()}
    for seat, payload in recorded.actions().items():
        action = _action_text(payload, seating.classes[names[seat]].action_space)
        lines.append(f"  {names[seat]} plays {action}{'' if seat in notes else ' by default'}")
        if notes.get(seat):
            lines += _recorded_note_lines(notes[seat], prompts)
    if is_rare:
        lines += _after_actions(tick, prompts)
    if is_rare or recorded.step.rewarded or recorded.result.rewarded:
        lines += [f"  {names[seat]} earns {reward:g}" for seat, reward in recorded.earnings().items() if reward]
    if is_rare:
        lines += _after_rewards(tick)
    for graded in tick.feedback:
        sources = "; ".join(
            f"{s.sender} {s.value:g} at confidence {s.confidence:g} {s.comment}".strip() for s in graded.sources
        )
        lines.append(f"  {graded.actor} gets feedback {graded.value:g} for tick {graded.tick} ({sources})")
    if info := _info_text(recorded.info()):
        lines.append(f"  info {info}")
    return "\n".join(lines)


def _before_actions(tick: Tick, prompts: bool) -> Iterator[str]:
    for message in map(message_to_json, tick.messages):
        yield f"  {message['sender']} tells {message['to']} {compact(message['content'])}"
    for attempt in tick.unreadable:
        text = attempt.text if prompts else _shortened(attempt.text)
        yield f"  {attempt.actor} answers {compact(text)}, which is unreadable: {attempt.reason}"
        yield from _any_note_lines(attempt.note, prompts)


def _after_actions(tick: Tick, prompts: bool) -> Iterator[str]:
    for other in tick.other_notes:
        yield f"  {other.actor} notes"
        yield from _any_note_lines(other.note, prompts)
    yield from (f"  {name} gives no action" for name in tick.absent if name not in tick.actions)
    yield from (f"  {name} is rejected: {reason}" for name, reason in tick.rejected.items())


def _after_rewards(tick: Tick) -> Iterator[str]:
    yield from (f"  {name} has finished" for name in tick.finished)
    yield from (f"  {name} is dropped: {end}" for name, end in tick.dropped.items())
    yield from (f"  refused from {refusal}" for refusal in tick.refusals)


def _remembered(show: Callable[..., Shown]) -> Callable[..., Shown]:
    """Caches what is made of short recorded values, which a long game repeats. The value is the first argument."""
    cached = functools.lru_cache(maxsize=4096)(show)
    return lambda *given: cached(*given) if len(given[0]) <= _LONGEST_REMEMBERED else show(*given)


@_remembered
def _text_view(aids: bytes) -> str | None:
    found = pb.Aids.FromString(aids)
    return _block(found.text) if found.HasField("text") else None


@_remembered
def _observation_text(payload: bytes, space: Space) -> str:
    data = observation_to_json(space, payload)
    return _block(data) if isinstance(data, str) else compact(data)


@_remembered
def _action_text(payload: bytes, space: Space | None) -> str:
    name, data = describe_action(space, payload)
    return name or compact(data)


@_remembered
def _recorded_note_lines(note: str, prompts: bool) -> tuple[str, ...]:
    return tuple(_any_note_lines(read_note(note), prompts))


@_remembered
def _info_text(info: str) -> str:
    found = json.loads(info or "{}")
    return compact(found) if found else ""


def _any_note_lines(note: Any, prompts: bool) -> Iterator[str]:
    return _note_lines(note) if prompts else _brief_note_lines(note)


def _brief_note_lines(note: Any) -> Iterator[str]:
    if not is_models_note(note) or not all(isinstance(one, dict) for one in note["requests"]):
        yield from _note_lines(note)
        return
    requests = [*note.get("failed_requests", ()), *note["requests"]]
    last = note["requests"][-1] if note["requests"] else {}
    texts = {
        "thought": note.get("thought") or last.get("reasoning"),
        "reply": last.get("reply"),
        "call": note.get("call"),
    }
    texts |= {
        "not graded": note.get("not_graded"),
        "failed": next((one["error"] for one in requests if "error" in one), None),
    }
    yield from (f"    {name}: {_shortened(str(text))}" for name, text in texts.items() if text)
    if requests:
        tokens_in, tokens_out, cost, seconds, hits = (
            sum(one.get(name) or 0 for one in requests)
            for name in ("input_tokens", "output_tokens", "cost", "seconds", "cache_hit")
        )
        facts = {
            counted(len(requests), "request"): True,
            f"{tokens_in:,} tokens in and {tokens_out:,} out": tokens_in,
            f"cost {cost:.4g}": cost,
            f"{seconds:.1f} s": seconds,
            f"{hits} from the cache": hits,
            "cut off by the token cap": last.get("cut_short"),
        }
        yield f"    {', '.join(fact for fact, holds in facts.items() if holds)}"


def _shortened(text: str) -> str:
    """On one line, with its end, where the move is."""
    line, half = " ".join(text.split()), _LONGEST_LINE // 2
    return line if len(line) <= _LONGEST_LINE else f"{line[:half]} [...] {line[-half:]}"


def _note_lines(note: Any) -> Iterator[str]:
    if note is not None:
        yield from _outline(note if isinstance(note, dict) else {"note": note}, "    ")


def _outline(table: dict[str, Any], indent: str) -> Iterator[str]:
    for key, value in table.items():
        if (
            key not in _KEPT_ON_ONE_LINE
            and isinstance(value, list)
            and value
            and all(isinstance(item, dict) for item in value)
        ):
            yield f"{indent}{key}:"
            for item in value:
                yield from _outline(
                    {str(item["role"]): item["content"]} if list(item) == ["role", "content"] else item, indent + "  "
                )
        else:
            yield f"{indent}{key}: {_block(value, indent + '  ') if isinstance(value, str) else compact(value)}"


def _block(text: str, indent: str = "      ") -> str:
    return text if "\n" not in text else "".join(f"\n{indent}{line}" for line in text.splitlines())
