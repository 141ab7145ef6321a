"""Defines `StoredGame`, which is all that a scorer is given."""

import json
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from trialyard.client.conversations import Message, agent_in, messages_in
from trialyard.client.history import Invalid, Tick, classes_in, seating_of
from trialyard.client.results import TrialResult
from trialyard.spec.tasks import ANSWER


@dataclass(frozen=True)
class StoredGame:
    """An agent's part in a stored game. Trialyard makes it, for the scorer of `ty.score`.

    Attributes:
        agent: The label of the agent to score.
        seats: The names of that agent's seats.
        result: The trial's result, with the scores and returns that the game itself gave.
        ticks: The trial's whole history.
    """

    agent: str
    seats: list[str]
    result: TrialResult = field(repr=False)
    ticks: list[Tick] = field(repr=False)

    @cached_property
    def task(self) -> dict[str, Any]:
        """The task's row. For a game that is no `ToolGame`, it is the environment's config."""
        task_field = seating_of(self.ticks[0]).spec.wire.task_field if self.ticks else ""
        config = self.result.config
        return config.get(task_field, {}) if task_field else config

    @cached_property
    def messages(self) -> list[Message]:
        """The agent's conversation: each message's `tick`, `role` and `content`, and any `tool_calls`.

        A tool's result also has the tool's `name`, and `is_error`. The last reply may have `final` or `failure`. In a
        game that is no `ToolGame`, the messages are the views and the actions of the agent's seats, and each has its
        `seat`.
        """
        speaker = agent_in(self.ticks[0]) if self.ticks else None
        if speaker:
            return [message for tick in self.ticks for message in messages_in(tick, speaker)]
        return [message for tick in self.ticks for message in _as_messages(tick, self.seats)]

    @cached_property
    def answer(self) -> str:
        """The answer given to `finish`, or else the agent's last reply that had no calls. Without one it is ""."""
        if ANSWER in self.result.info:
            return str(self.result.info[ANSWER])
        replies = [one for one in self.messages if one["role"] == "assistant" and "tool_calls" not in one]
        return replies[-1]["content"] if replies else ""


def _as_messages(tick: Tick, seats: list[str]) -> Iterator[Message]:
    """Yields what some seats saw and did at a tick of any game, in words."""

    def message(role: str, content: Any, **more: str) -> Message:
        text = content if isinstance(content, str) else json.dumps(content, ensure_ascii=False)
        return {"tick": tick.tick, "role": role, "content": text, **more}

    if tick.tick == 0 and tick.rules:
        yield message("system", tick.rules)
    plain = tick.to_json()
    for seat in seats:
        if seat in tick.observations:
            yield message("user", tick.texts.get(seat, plain["observations"][seat]), seat=seat)
    for seat in seats:
        space = classes_in(tick)[seat].action_space
        if space and seat in tick.actions:
            action = tick.actions[seat]
            is_described = not isinstance(action, str | Invalid)
            yield message("assistant", space.to_text(action) if is_described else plain["actions"][seat], seat=seat)
        if seat in tick.rejected:
            yield message("user", f"That was rejected: {tick.rejected[seat]}", seat=seat)
