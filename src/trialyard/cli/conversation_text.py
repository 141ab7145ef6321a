"""Formats the trial of a `ToolGame` as a conversation, for the terminal.

Only a line that names a speaker begins at the margin, so that nobody's words can pass for another's.
"""

from collections.abc import Iterator
from typing import Any

from trialyard._util.text import compact
from trialyard.agents.backends.completion import is_models_note
from trialyard.agents.text.thoughts import without_thoughts
from trialyard.cli.tick_text import (
    feedback_lines,
    lines_after_actions,
    lines_after_rewards,
    lines_before_actions,
    note_lines,
)
from trialyard.client.history import Invalid, Tick
from trialyard.client.transcripts import talkers_in
from trialyard.spec.spaces.chat_space import write_call
from trialyard.spec.tasks import SCORES, USER_RULES

_INDENT = "  "


class ConversationText:
    """Writes a conversation a tick at a time. Give it the ticks in order, and then call `ending`."""

    def __init__(self, agent: str, *, prompts: bool, reasoning: bool) -> None:
        self._agent = agent
        self._prompts = prompts
        self._reasoning = reasoning
        self._calls: list[dict[str, Any]] = []  # of the last reply, whose results come with the next tick
        self._later: list[str] = []  # the last tick's other lines, which follow those results
        self._said: str | None = None  # the last reply's text, if the next tick passes it on
        self._scores: Any = None

    def of_tick(self, tick: Tick) -> str:
        """Returns the lines that a tick adds, which may be none."""
        talkers = talkers_in(tick)
        views = {name: view for name, view in tick.observations.items() if name in talkers and isinstance(view, dict)}
        lines = list(self._pending([result for view in views.values() for result in view.get("results", ())]))
        if tick.rules:
            lines += ["\nInstructions", _indented(tick.rules)]
        for name, view in views.items():
            lines += self._told(tick.tick, name, view)
        if attempts := list(lines_before_actions(tick, self._prompts, reasoning=self._reasoning)):
            lines += [f"\nAt tick {tick.tick}", *map(_kept_from_margin, attempts)]
        self._said = None
        for name, reply in tick.actions.items():
            lines.append(f"\n{name}, tick {tick.tick}")
            lines += self._thoughts(tick.notes.get(name))
            lines += self._reply(reply)
        events = [*lines_after_actions(tick, self._prompts), *lines_after_rewards(tick), *feedback_lines(tick)]
        if info := {key: value for key, value in tick.info.items() if key != SCORES}:
            events.append(f"  info {compact(info)}")
        self._later = [f"\nAt tick {tick.tick}", *map(_kept_from_margin, events)] if events else []
        self._scores = tick.info.get(SCORES, self._scores)
        return "\n".join(lines)

    def ending(self) -> str:
        """Returns the calls that got no result, and the scores."""
        lines = list(self._pending([]))
        if isinstance(self._scores, dict):
            lines += ["\nScores", *(_indented(f"{name}: {compact(score)}") for name, score in self._scores.items())]
        return "\n".join(lines)

    def _pending(self, results: list[dict[str, Any]]) -> Iterator[str]:
        """Yields each call of the last reply with its result, and then what else happened at that tick."""
        for index in range(max(len(self._calls), len(results))):
            if index < len(self._calls):
                yield from _call_lines(self._calls[index])
            if index < len(results):
                label = "failed" if results[index].get("is_error") else "result"
                yield _labelled(label, results[index].get("output", ""), depth=2)
        yield from self._later
        self._calls = []
        self._later = []

    def _told(self, tick: int, name: str, view: dict[str, Any]) -> Iterator[str]:
        """Yields a seat's brief, and a message to it that is not just the last reply."""
        if brief := view.get("brief"):
            yield f"\nPrivate brief of {name}, which {self._agent} does not see"
            yield _indented(brief if self._prompts else brief.removeprefix(USER_RULES))
        is_passed_on = self._said is not None and (view.get("text") == self._said or not self._said.strip())
        if "text" in view and not is_passed_on:
            yield f"\nuser, tick {tick}" if name == self._agent else f"\nThe game to {name}, tick {tick}"
            yield _indented(view["text"])

    def _reply(self, reply: Any) -> Iterator[str]:
        """Yields a reply's text. Its calls are kept until their results are known."""
        if isinstance(reply, Invalid):
            yield _labelled("invalid reply", reply.problem)
            return
        if not (isinstance(reply, dict) and "calls" in reply):  # the seat is no part of the conversation
            yield _indented(str(reply))
            return
        if reply["text"].strip():
            yield _indented(reply["text"])
        elif not (reply["calls"] or "failure" in reply):
            yield _indented("(no words)")
        if "failure" in reply:
            yield _labelled("fails", reply["failure"])
        elif "final" in reply:
            yield _indented("(ends the conversation)")
        self._calls += reply["calls"]
        self._said = None if reply["calls"] else reply["text"]

    def _thoughts(self, note: Any) -> Iterator[str]:
        """Yields as much of a reply's note as was asked for."""
        is_models = is_models_note(note) and all(isinstance(request, dict) for request in note["requests"])
        if self._prompts or (self._reasoning and not is_models):
            yield from map(_kept_from_margin, note_lines(note, self._prompts))
        elif self._reasoning:
            thoughts = []
            for request in note["requests"]:
                reply = str(request.get("reply", ""))
                thoughts += [request.get("reasoning"), reply.removesuffix(without_thoughts(reply))]
            texts = [str(thought).strip() for thought in [*thoughts, note.get("thought")] if thought]
            yield from (_labelled("reasoning", text) for text in dict.fromkeys(texts))


def _call_lines(call: dict[str, Any]) -> Iterator[str]:
    """Yields a call on one line, or an argument at a time if one has several lines, as a script does."""
    arguments = call["arguments"]
    if not (isinstance(arguments, dict) and any(isinstance(one, str) and "\n" in one for one in arguments.values())):
        yield _indented(f"calls {write_call(call)}")
        return
    yield _indented(f"calls {call['name']}")
    for name, value in arguments.items():
        yield _labelled(name, value if isinstance(value, str) else compact(value), depth=3)


def _labelled(label: str, text: str, *, depth: int = 1) -> str:
    """Returns a text after its label, or below the label if it has several lines."""
    text = text.removesuffix("\n")
    if "\n" not in text:
        return _indented(f"{label}: {text}".rstrip(" "), depth)
    return f"{_indented(label, depth)}:\n{_indented(text, depth + 1)}"


def _indented(text: str, depth: int = 1) -> str:
    lines = text.replace("\r\n", "\n").split("\n")
    return "\n".join(_INDENT * depth + line if line else "" for line in lines)


def _kept_from_margin(line: str) -> str:
    return line.replace("\n", "\n" + _INDENT)
