"""A trial and its ticks, for reading."""

import json
import re
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from trialyard.cli.terminal import LEAST_PAUSE_SHOWN, table
from trialyard.wording import counted

if TYPE_CHECKING:
    from trialyard.client.history import Tick
    from trialyard.client.results import TrialInfo

_LONGEST_LINE = 200
_PICTURE = re.compile(r"data:image/png;base64,[\w+/=]{100,}")
_KEPT_ON_ONE_LINE = ("tools", "logprobs")


def heading(trial: "TrialInfo") -> str:
    from trialyard.client.results import wire_of

    seed = "with no seed" if wire_of(trial).unseeded else f"seed {trial.seed}"
    lines = [
        f"Trial {trial.id} of {trial.environment}, {seed}: "
        f"{trial.end or trial.state}, after {counted(trial.ticks, 'tick')}"
    ]
    if trial.parent:
        chance = "" if trial.fork_seed is None else f", with the seed {trial.fork_seed}"
        lines.append(f"Forked from {trial.parent} at tick {trial.fork_tick}{chance}")
    if trial.retry_of:
        lines.append(f"It takes up the game of {trial.retry_of}")
    lines += [
        f"{name}: {_compact(values)}"
        for name, values in (("info", trial.info), ("properties", trial.properties))
        if values
    ]
    lines += [
        f"The clock of {actor.name} was paused for {actor.paused_seconds:,.1f} s"
        for actor in trial.actors
        if actor.paused_seconds >= LEAST_PAUSE_SHOWN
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


def tick_lines(tick: "Tick", *, prompts: bool = False) -> Iterator[str]:
    """`prompts` gives models' notes whole."""
    from trialyard.client.history import action_names_in

    named = action_names_in(tick)
    data, note_lines = tick.to_json(), _note_lines if prompts else _brief_note_lines
    yield f"\nTick {tick.tick}"
    for name, observation in data["observations"].items():
        text = tick.texts.get(name, observation)
        yield f"  {name} sees {_block(text) if isinstance(text, str) else _compact(observation)}"
    for message in data.get("messages", ()):
        yield f"  {message['sender']} tells {message['to']} {_compact(message['content'])}"
    for attempt in tick.unreadable:
        text = attempt.text if prompts else _shortened(attempt.text)
        yield f"  {attempt.actor} answers {_compact(text)}, which is unreadable: {attempt.reason}"
        yield from note_lines(attempt.note)
    for name, action in data["actions"].items():
        yield f"  {name} plays {named.get(name) or _compact(action)}" + (" by default" if name in tick.absent else "")
        yield from note_lines(tick.notes.get(name))
    for other in tick.other_notes:
        yield f"  {other.actor} notes"
        yield from note_lines(other.note)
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


def _brief_note_lines(note: Any) -> Iterator[str]:
    from trialyard.agents.completion import is_models_note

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
            yield f"{indent}{key}: {_block(value, indent + '  ') if isinstance(value, str) else _compact(value)}"


def _block(text: str, indent: str = "      ") -> str:
    return text if "\n" not in text else "".join(f"\n{indent}{line}" for line in text.splitlines())


def _compact(value: Any) -> str:
    return _PICTURE.sub("(a picture)", json.dumps(value, ensure_ascii=False))
