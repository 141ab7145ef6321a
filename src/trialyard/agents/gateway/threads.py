"""Fills in the history of a request that leaves it to the provider, as one with `previous_response_id` does."""

from trialyard.agents.backends.completion import Completion
from trialyard.agents.backends.providers.apis.base import Body
from trialyard.agents.backends.providers.apis.values import MalformedBodyError
from trialyard.agents.text.conversation import Chat

_PREVIOUS = "previous_response_id"


class Threads:
    """The conversation up to each reply that one seat has had."""

    def __init__(self) -> None:
        self._by_id: dict[str, Chat] = {}

    def whole_prompt(self, body: Body, messages: Chat) -> Chat:
        """Returns a request's messages with the history that it refers to. Raises MalformedBodyError if unknown."""
        previous = body.get(_PREVIOUS)
        if not previous:
            return messages
        if not (isinstance(previous, str) and previous in self._by_id):
            raise MalformedBodyError(f"{_PREVIOUS} names no reply that this seat has had")
        start = _after_instructions(body)
        return [*messages[:start], *self._by_id[previous], *messages[start:]]

    def remember(self, reply_id: str, body: Body, completion: Completion) -> None:
        """Keeps the conversation that ends with a reply, if its request is one whose reply a provider keeps."""
        if reply_id and "input" in body and body.get("store") is not False:
            message: Body = {"role": "assistant", "content": completion.reply}
            if completion.tool_calls:
                message["tool_calls"] = [call.as_in_message() for call in completion.tool_calls]
            self._by_id[reply_id] = [*completion.prompt[_after_instructions(body) :], message]


def _after_instructions(body: Body) -> int:
    """Returns the place of the first message after the instructions, which a later request does not inherit."""
    return 1 if body.get("instructions") else 0
