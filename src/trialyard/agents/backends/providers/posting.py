"""Asks a model through its provider's API, and reads what the server has answered."""

import json
from typing import Any

from trialyard.agents.backends.base import Backend, Fields, Kind, Request, RequestError
from trialyard.agents.backends.completion import Completion
from trialyard.agents.backends.providers.apis.base import Api, Body
from trialyard.agents.backends.providers.apis.values import MalformedBodyError
from trialyard.agents.backends.providers.failures import ended_early
from trialyard.agents.backends.providers.server import Server


class Posting(Backend):
    """The innermost backend of a model: it posts one request, and reads the completion or the failure."""

    def __init__(self, model: str, api: Api, server: Server) -> None:
        self.name = model
        self._api = api
        self.server = server
        self._who = f"'{model}' at {server.credentials.host}"

    def redact(self, text: str) -> str:
        return self.server.credentials.without_any_key(text)

    async def complete(self, request: Request) -> Completion:
        response = await self.server.post(self._api.path, self._api.write_request(request.fields))
        body, is_redacted = self._recordable(request.fields, response.text)
        completion = self._read(request, response, body, is_redacted=is_redacted)
        if completion.finish_reason in self._api.unusable_ends:
            failure = ended_early(self._who, completion.finish_reason, Kind.SERVER_ERROR)
            failure.completion = completion
            raise failure
        return completion

    def _recordable(self, fields: Fields, text: str) -> tuple[Any, bool]:
        """Returns the JSON that a server has sent, or else its text, without secrets, and whether that changed it."""
        try:
            sent = json.loads(text.removeprefix("\ufeff"), strict=False)
            body = self.server.credentials.secrets.recordable(sent, fields)
        except (ValueError, RecursionError):
            sent = text
            body = self.redact(text)
        return body, body != sent

    def _read(self, request: Request, response: Any, body: Any, *, is_redacted: bool) -> Completion:
        """Returns the completion in a response, or raises RequestError with as much of it as may have been billed."""
        api = self._api
        host = self.server.credentials.host
        failure = api.failure_in(response.status_code, response.headers, body, self._who)
        try:
            completion = api.read_reply(request.form, request.fields, body)
        except MalformedBodyError:
            failure = failure or RequestError(f"{host} did not answer with {api.reply_name}")
            if not isinstance(body, dict):
                raise failure from None
            completion = self._as_much_as_possible(request, body)
        completion.redacted = is_redacted
        if failure is None:
            return completion
        if not (completion.usage or completion.reply or completion.tool_calls):  # nothing says that it was billed
            completion.input_tokens = 0
            completion.output_tokens = 0
        failure.completion = completion
        raise failure

    def _as_much_as_possible(self, request: Request, body: Body) -> Completion:
        """Returns the completion in a reply that may be damaged. If its message is, this has only its usage."""
        try:
            return self._api.read_reply(request.form, request.fields, body)
        except MalformedBodyError:
            return self._api.read_reply(request.form, request.fields, self._api.without_message(body))
