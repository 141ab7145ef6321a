"""Recognises earlier prompts and replies in a later prompt, whose writer may have interleaved or rewritten them."""

import functools
import json
from collections import defaultdict
from collections.abc import Hashable
from typing import Any

from trialyard.agents.text.conversation import Chat
from trialyard.agents.text.thoughts import without_thoughts
from trialyard.datasets.tool_calls import read_arguments


def gist(message: dict[str, Any]) -> Hashable:
    """Returns what stays of a message when an agent repeats it: its calls, or else its words without a thought."""
    if calls := message.get("tool_calls"):
        return tuple((call["function"]["name"], in_one_order(call["function"]["arguments"])) for call in calls)
    content = message["content"]
    return without_thoughts(content).strip() if isinstance(content, str) else json.dumps(content)


def in_one_order(arguments: str) -> str:
    """Returns a text that is the same for equal arguments, however they are written. A null is as good as none."""
    read = read_arguments(arguments)
    if read is None:
        return arguments
    return json.dumps({name: value for name, value in read.items() if value is not None}, sort_keys=True)


class Prefix:
    """The first messages of some prompts, as a node in the tree of all of them. One made with no message is a root."""

    def __init__(self, message: dict[str, Any] | None = None) -> None:
        self.message = message or {"role": "", "content": ""}
        """The last of its messages."""
        self._longer: list[Prefix] = []

    @functools.cached_property
    def gist(self) -> Hashable:
        """The gist of its last message."""
        return gist(self.message)

    def path(self, chat: Chat) -> list["Prefix"]:
        """Returns this prefix, and then the one that ends with each message of a chat that follows it."""
        path = [self]
        for message in chat:
            known = path[-1]._longer
            prefix = next((one for one in reversed(known) if one.message == message), None)
            if prefix is None:
                prefix = Prefix(message)
                known.append(prefix)
            path.append(prefix)
        return path


class Verdicts:
    """Knows which replies were accepted, and finds the others in later prompts.

    The same words may be accepted once and rejected later, so a reply is also known by its place and by its calls' ids.
    """

    def __init__(self) -> None:
        self._by_sign = defaultdict[Hashable, set[bool]](set)

    def add(self, prompt: Prefix, reply: Prefix, *, is_accepted: bool) -> None:
        """Notes whether the reply to a prompt was accepted."""
        for sign in _signs(prompt, reply):
            self._by_sign[sign].add(is_accepted)

    def bad_places(self, path: list[Prefix]) -> list[int]:
        """Returns the places in a prompt of the replies that were not accepted, or that cannot be told from such."""
        places = [place for place, prefix in enumerate(path[1:]) if prefix.message["role"] == "assistant"]
        return [place for place in places if self._is_bad(path[place], path[place + 1])]

    def _is_bad(self, prompt: Prefix, reply: Prefix) -> bool:
        found = [self._by_sign[sign] for sign in _signs(prompt, reply) if sign in self._by_sign]
        clear = next((verdicts for verdicts in found if len(verdicts) == 1), None)
        return clear == {False} if clear else bool(found)


def _signs(prompt: Prefix, reply: Prefix) -> list[Hashable]:
    """Returns the signs by which a reply is known again, the surest first. The last hold even if it was reworded."""
    ids = tuple(call["id"] for call in reply.message.get("tool_calls", ()) if call["id"])
    signs = [
        ("place and gist", prompt, reply.gist),
        ("ids and gist", ids, reply.gist),
        ("question and gist", prompt.gist, reply.gist),
        ("gist", reply.gist),
        ("place", prompt),
        ("ids", ids),
    ]
    return [sign for sign in signs if sign[1] != ()]
