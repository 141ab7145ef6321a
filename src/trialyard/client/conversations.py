"""Reads the record of a `ToolGame` as one conversation."""

from collections.abc import Iterator
from typing import Any

from trialyard.client.history import Tick, classes_in
from trialyard.spec.spaces.chat_space import ENDINGS

Message = dict[str, Any]
"""A message as chat APIs have it, with its `tick`: a `role`, its `content`, and `tool_calls` or a tool's `name`.

A reply that ended the conversation has its key `final` or `failure` too.
"""


def agent_in(tick: Tick) -> str | None:
    """Returns the name of the seat whose conversation a trial is, or None if the trial is no conversation."""
    for name, actor_class in classes_in(tick).items():
        if actor_class.action_space and actor_class.action_space.tools is not None:
            return name  # the agent's seat comes before its user's
    return None


def messages_in(tick: Tick, agent: str) -> Iterator[Message]:
    """Yields what a tick adds to the agent's conversation: what the agent was told, and then its reply.

    A user's brief is left out, since the agent never sees it. A user's parting words are kept.
    """
    if tick.tick == 0 and tick.rules:
        yield {"tick": 0, "role": "system", "content": tick.rules}
    view = tick.observations.get(agent)
    if isinstance(view, dict):
        for result in view.get("results", ()):
            message = {"tick": tick.tick, "role": "tool", "name": result["name"], "content": result["output"]}
            yield {**message, "is_error": result["is_error"]}
        if "text" in view:
            yield {"tick": tick.tick, "role": "user", "content": view["text"]}
    for name, reply in tick.actions.items():
        if not isinstance(reply, dict):  # it was outside its space
            continue
        more = {"tool_calls": reply["calls"]} if reply["calls"] else {}
        more |= {key: reply[key] for key in ENDINGS if key in reply}
        if name == agent:
            yield {"tick": tick.tick, "role": "assistant", "content": reply["text"], **more}
        elif more:  # otherwise its text is the agent's next view
            yield {"tick": tick.tick, "role": "user", "content": reply["text"], **more}
