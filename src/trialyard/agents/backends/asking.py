"""A user's `ask` as a backend."""

import inspect
from collections.abc import Callable
from typing import Self

import trialyard as ty
from trialyard.agents.backends.base import Backend, Request
from trialyard.agents.backends.completion import Completion
from trialyard.agents.text.conversation import Chat
from trialyard.agents.text.talk import quoted


class Prompt(str):
    """All that the agent needs, as one text. `messages` is the same as a chat."""

    messages: Chat

    @classmethod
    def of(cls, messages: Chat) -> Self:
        parts = (
            f"You replied:\n{quoted(one['content'])}" if one["role"] == "assistant" else one["content"]
            for one in messages
        )
        prompt = cls("\n\n".join(parts))
        prompt.messages = messages
        return prompt


class Asking(Backend):
    def __init__(self, name: str, ask: Callable[[Prompt], object]) -> None:
        self.name = name
        self._ask = ask

    async def complete(self, request: Request) -> Completion:
        reply = self._ask(Prompt.of(request.fields["messages"]))
        if inspect.isawaitable(reply):
            reply = await reply
        if not isinstance(reply, str):
            raise ty.Unavailable(f"ask must return a str, not {type(reply).__name__}", permanent=True)
        return Completion(request.form, reply=reply.encode(errors="replace").decode())
