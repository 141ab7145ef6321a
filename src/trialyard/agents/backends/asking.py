"""Makes a backend of the `ask` method that a user has written."""

import inspect
from collections.abc import Callable
from typing import Self

import trialyard as ty
from trialyard.agents.backends.base import Backend, Request
from trialyard.agents.backends.completion import Completion
from trialyard.agents.text.conversation import Chat
from trialyard.agents.text.talk import quoted


class Prompt(str):
    """A whole chat as one text, which is all that the agent needs. `messages` holds the chat itself."""

    messages: Chat

    @classmethod
    def of(cls, messages: Chat) -> Self:
        """Returns the prompt for a chat, in which the agent's own earlier replies are quoted."""
        parts = []
        for message in messages:
            if message["role"] == "assistant":
                parts.append(f"You replied:\n{quoted(message['content'])}")
            else:
                parts.append(message["content"])
        prompt = cls("\n\n".join(parts))
        prompt.messages = messages
        return prompt


class Asking(Backend):
    """A backend that calls a user's `ask`, which may be a plain function or a coroutine function."""

    def __init__(self, name: str, ask: Callable[[Prompt], object]) -> None:
        self.name = name
        self._ask = ask

    async def complete(self, request: Request) -> Completion:
        reply = self._ask(Prompt.of(request.fields["messages"]))
        if inspect.isawaitable(reply):
            reply = await reply
        if not isinstance(reply, str):
            raise ty.Unavailable(f"ask must return a str, not {type(reply).__name__}", permanent=True)
        # The round trip replaces lone surrogates, which the record cannot hold.
        return Completion(request.form, reply=reply.encode(errors="replace").decode())
