"""Fills in the history of a request that leaves it to the provider, with `previous_response_id` or a `thread`."""

from dataclasses import dataclass

from trialyard.agents.backends.base import Fields
from trialyard.agents.backends.completion import Completion
from trialyard.agents.backends.providers.apis.base import Api, Body
from trialyard.agents.backends.providers.apis.parts import OTHER_PARTS, ModelParts
from trialyard.agents.backends.providers.apis.values import MalformedBodyError
from trialyard.agents.text.conversation import Chat


@dataclass(frozen=True)
class _Kept:
    """Holds what a request inherits from the reply that it goes on from."""

    instructions: Chat
    history: Chat
    tools: list[Body]


class Threads:
    """The conversation up to each reply that one seat has had."""

    def __init__(self) -> None:
        self._by_id: dict[tuple[str, str], _Kept] = {}  # by the API's name and the reply's id

    def whole_prompt(self, api: Api, body: Body, prompt: Fields) -> Fields:
        """Returns a request's messages and tools with all that it inherits. Raises MalformedBodyError if unknown."""
        kept = self._inherited(api, body)
        if kept is None:
            return prompt
        messages = prompt["messages"]
        start = 1 if body.get(api.instructions_field) else 0
        return {
            "messages": [*(messages[:start] or kept.instructions), *kept.history, *messages[start:]],
            "tools": prompt["tools"] or kept.tools,
        }

    def remember(self, api: Api, reply_id: str, body: Body, completion: Completion) -> None:
        """Keeps the conversation that ends with a reply, if its request is one whose reply a provider keeps."""
        if not (reply_id and api.keeps_reply(body)):
            return
        earlier = self._inherited(api, body)
        start = 1 if body.get(api.instructions_field) or (earlier and earlier.instructions) else 0
        others = completion.sent_back.get(OTHER_PARTS, [])
        reply = ModelParts(completion.reply, [completion.reasoning], completion.tool_calls, others)
        self._by_id[api.name, reply_id] = _Kept(
            instructions=completion.prompt[:start] if api.keeps_setup else [],
            history=[*completion.prompt[start:], reply.as_message()],
            tools=completion.tools if api.keeps_setup else [],
        )

    def _inherited(self, api: Api, body: Body) -> _Kept | None:
        previous = api.previous_id(body)
        if not previous:
            return None
        if not (isinstance(previous, str) and (api.name, previous) in self._by_id):
            raise MalformedBodyError(f"{api.previous_field} names no reply that this seat has had")
        return self._by_id[api.name, previous]
