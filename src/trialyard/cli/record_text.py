"""A trial and its ticks, for reading."""

import json
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from trialyard.cli.terminal import counted, table

if TYPE_CHECKING:
    from trialyard.client.history import Tick
    from trialyard.client.results import TrialInfo


def heading(trial: "TrialInfo") -> str:
    from trialyard.client.results import wire_of

    seed = "with no seed" if wire_of(trial).unseeded else f"seed {trial.seed}"
    lines = [
        f"Trial {trial.id} of {trial.environment}, {seed}: "
        f"{trial.end or trial.state}, after {counted(trial.ticks, 'tick')}"
    ]
    lines += [
        f"{name}: {_compact(values)}"
        for name, values in (("info", trial.info), ("properties", trial.properties))
        if values
    ]
    dealt = [kind for kind in ("team", "role") if any(getattr(actor, kind) for actor in trial.actors)]
    rows = [
        [
            a.name,
            a.label,
            *(getattr(a, kind) or "-" for kind in dealt),
            f"{a.total_reward:g}",
            a.outcome or "-",
            "-" if a.feedback is None else f"{a.feedback:g}",
        ]
        for a in trial.actors
    ]
    return "\n".join([*lines, "", table(["seat", "actor", *dealt, "return", "outcome", "feedback"], rows)])


def tick_lines(tick: "Tick") -> Iterator[str]:
    data = tick.to_json()
    yield f"\nTick {tick.tick}"
    for name, observation in data["observations"].items():
        yield f"  {name} sees {_block(tick.texts[name]) if name in tick.texts else _compact(observation)}"
    for message in data.get("messages", ()):
        yield f"  {message['sender']} tells {message['to']} {_compact(message['content'])}"
    for attempt in tick.unreadable:
        yield f"  {attempt.actor} answers {_compact(attempt.text)}, which is unreadable: {attempt.reason}"
        yield from _note_lines(attempt.note)
    for name, action in data["actions"].items():
        yield f"  {name} plays {_compact(action)}" + (" by default" if name in tick.absent else "")
        yield from _note_lines(tick.notes.get(name))
    for other in tick.other_notes:
        yield f"  {other.actor} notes"
        yield from _note_lines(other.note)
    yield from (f"  {name} gives no action" for name in tick.absent if name not in tick.actions)
    yield from (f"  {name} is rejected: {reason}" for name, reason in tick.rejected.items())
    yield from (f"  {name} earns {reward:g}" for name, reward in tick.rewards.items() if reward)
    yield from (f"  {name} has finished" for name in tick.finished)
    yield from (f"  {name} is dropped: {end}" for name, end in tick.dropped.items())
    yield from (f"  refused from {refusal}" for refusal in tick.refusals)
    for graded in tick.feedback:
        sources = "; ".join(
            f"{s.sender} {s.value:g} at confidence {s.confidence:g} {s.comment}".strip() for s in graded.sources
        )
        yield f"  {graded.actor} gets feedback {graded.value:g} for tick {graded.tick} ({sources})"
    if tick.info:
        yield f"  info {_compact(tick.info)}"


def _note_lines(note: Any) -> Iterator[str]:
    if note is not None:
        yield from _outline(note if isinstance(note, dict) else {"note": note}, "    ")


def _outline(table: dict[str, Any], indent: str) -> Iterator[str]:
    for key, value in table.items():
        if isinstance(value, list) and value and all(isinstance(item, dict) for item in value):
            yield f"{indent}{key}:"
            for item in value:
                yield from _outline(
                    {str(item["role"]): item["content"]} if list(item) == ["role", "content"] else item, indent + "  "
                )
        else:
            yield f"{indent}{key}: {_block(value, indent + '  ') if isinstance(value, str) else _compact(value)}"


def _block(text: str, indent: str = "      ") -> str:
    return text if "\n" not in text else "".join(f"\n{indent}{line}" for line in text.splitlines())


def _compact(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)
