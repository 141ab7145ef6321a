"""Defines what Trialyard must know of a provider's API, to ask through it and to record what others ask."""

from collections.abc import Mapping
from types import MappingProxyType
from typing import Any

from trialyard.agents.backends.base import Fields, RequestError
from trialyard.agents.backends.completion import Completion
from trialyard.agents.backends.providers.credentials import Provider
from trialyard.agents.backends.providers.failures import failure_in

Body = dict[str, Any]
"""The JSON of a request, a reply or one event of a stream, in an API's own form."""
CAPS = ("max_tokens", "max_completion_tokens")
"""The names of the token cap in a chat request."""


class Joiner:
    """Puts the events of one streamed reply together."""

    is_ended = False
    """Whether the event has come after which the API sends no other. An event that reports an error is one."""

    @property
    def is_whole(self) -> bool:
        """Whether the reply lacks nothing, so that a stream which stops here has not broken off."""
        return self.is_ended

    def add(self, event: Body | str) -> None:
        """Takes an event's data, which is text if it is no JSON object. May raise MalformedBodyError."""
        raise NotImplementedError

    def body(self) -> Body:
        """Returns the reply so far, as the server would have sent it without a stream. An error is under "error"."""
        raise NotImplementedError


class Api:
    """Translates between one API and the form in which Trialyard keeps every request, which is that of a chat request.

    So records, exports and histories are alike, whichever API was spoken.
    """

    name: str
    """The value of the option `api` that chooses it."""
    provider: Provider
    path: str
    """The path of its requests, from the provider's base URL."""
    prompt_fields: tuple[str, ...]
    """The fields of its requests that `read_request` puts into `messages` and `tools`."""
    reply_name: str
    """The words for one of its replies, in an error's text."""

    # For the requests that Trialyard writes
    takes_seed = True
    usual_fields: Mapping[str, Any] = MappingProxyType({})
    """The fields that each request has, unless the user sets them or the server refuses them."""
    unusable_ends: tuple[str, ...] = ()
    """The finish reasons of a reply that is no answer, though its provider has not failed. An agent is given it."""

    # For requests that leave their history to the provider
    previous_field = ""
    """The name of the field in which a request names the reply that it goes on from."""
    instructions_field = ""
    """The field that `read_request` makes the first message of."""
    keeps_setup = False
    """Whether a request that goes on from a reply also inherits the instructions and the tools."""

    def needed_cap(self, fields: Fields) -> int:
        """Returns the token cap to add to a chat request, or 0 if it has one or this API needs none."""
        return 0

    def previous_id(self, body: Body) -> Any:
        """Returns the id of the reply that an agent's own request goes on from, or None if it has its whole history."""
        return None

    def keeps_reply(self, body: Body) -> bool:
        """Returns whether the provider keeps its reply to an agent's own request, for a later one to go on from."""
        return False

    def write_request(self, fields: Fields) -> Body:
        """Returns the body for the fields of a chat request. A field that chat requests lack is passed on as it is."""
        raise NotImplementedError

    def read_request(self, body: Body) -> Fields:
        """Returns the `messages` and `tools` of an agent's own request, or raises MalformedBodyError.

        Each message has a `role` and a `content`, which is text unless it holds a picture or a file. Each of its
        `tool_calls` has an `id`, and its arguments as text.
        """
        raise NotImplementedError

    def with_settings(self, body: Body, settings: Mapping[str, Any]) -> Body:
        """Returns an agent's own request with the user's settings, such as `max_tokens`, laid over it."""
        raise NotImplementedError

    def read_reply(self, form: str, fields: Fields, body: Any) -> Completion:
        """Returns the completion in a reply, or raises MalformedBodyError. Uncounted tokens are estimated."""
        raise NotImplementedError

    def without_message(self, body: Body) -> Body:
        """Returns a reply that could not be read, with an empty message, so that its usage can still be."""
        raise NotImplementedError

    def failure_in(self, status: int, headers: Mapping[str, str], body: Any, who: str) -> RequestError | None:
        """Returns the failure that a response reports, or None. `who` names the model and its server."""
        return failure_in(status, headers, body, who)

    def joiner(self) -> Joiner:
        """Returns a new joiner, for one streamed reply."""
        raise NotImplementedError

    def write_error(self, status: int, code: str, message: str) -> Body:
        """Returns the body with which this provider would refuse a request."""
        kind = "invalid_request_error" if status < 500 else "server_error"
        return {"error": {"message": message, "type": kind, "param": None, "code": code}}
