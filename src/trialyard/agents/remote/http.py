"""Defines the actors `http://...` and `https://...`, which post each turn as JSON and get an action or a text back."""

import json
from typing import Any

import trialyard as ty
from trialyard._util.imports import require
from trialyard._util.text import strict_json
from trialyard.agents.asking import Prompt
from trialyard.agents.backends.base import Backend, Request, RequestError
from trialyard.agents.backends.completion import Completion
from trialyard.agents.reading import STRUCTURED, structured
from trialyard.agents.remote.base import UrlActor
from trialyard.agents.remote.connection import Connection
from trialyard.agents.text.views import describe_observation
from trialyard.errors import brief


class HttpActor(UrlActor):
    """The actor `http://...` or `https://...`: it posts each turn to an agent at that URL."""

    def __init__(self, url: str, **options: Any) -> None:
        require("httpx2", "http")
        super().__init__(url, **options)

    def _make_backend(self) -> Backend:
        return self._with_retries(HttpAgent(self._connection))


class HttpAgent(Backend):
    """The backend that posts a turn as JSON, and reads the answer as an action or as a model's reply."""

    def __init__(self, connection: Connection) -> None:
        self.name = connection.url
        self._connection = connection

    def redact(self, text: str) -> str:
        return self._connection.secrets.hide_in_error(text)

    async def complete(self, request: Request) -> Completion:
        import httpx2

        content = strict_json(_turn_to_json(request.turn, Prompt.of(request.fields["messages"])))
        try:
            response = await self._connection.http.post(
                self.name, content=content, headers={"Content-Type": "application/json"}
            )
        except httpx2.RequestError as error:
            raise RequestError(f"cannot reach {self.name}: {str(error) or type(error).__name__}") from None
        try:
            is_plain = response.headers.get("content-type", "").startswith("text/plain")
            sent = {"text": response.content.decode(response.encoding)} if is_plain else response.json()
            body = self._connection.secrets.recordable(sent, json.loads(content))
        except (ValueError, RecursionError):
            sent = None
            body = None
        if completion := _completion_in(body, request):
            completion.redacted = body != sent
            return completion
        said = brief(self.redact(response.text))
        raise RequestError(f'{self.name} did not answer with {{"action": ...}}, {{"text": ...}} or plain text: {said}')


def _completion_in(body: Any, request: Request) -> Completion | None:
    """Returns the completion for an agent's answer, or None if that has an error, or neither an action nor a text."""
    if not isinstance(body, dict) or body.get("error"):
        return None
    space = request.turn.seat.action_space
    if space and body.get(STRUCTURED) is not None:
        return structured(space, body[STRUCTURED], body)
    if space and space.tools is not None and (body.get("calls") or body.get("tool_calls")):
        # Its text alone would be the final answer. With `tool_calls`, the agent is told the form that a reply has.
        return structured(space, {key: body[key] for key in ("text", "calls", "tool_calls") if key in body}, body)
    if isinstance(body.get("text"), str):
        return Completion(request.form, reply=body["text"])
    return None


def _turn_to_json(turn: ty.Turn, prompt: Prompt) -> dict[str, Any]:
    """Returns the JSON object that the agent is sent for a turn."""
    seat = turn.seat
    space = seat.action_space
    legal = turn.legal_actions
    return {
        "trial": seat.trial_id,
        "seat": seat.name,
        "tick": turn.tick,
        "seed": turn.sampling_seed,
        "rules": seat.rules,
        "observation": seat.observation_space.to_json(turn.observation),
        "text": describe_observation(turn),
        "reward": turn.reward,
        "rejection": turn.rejection,
        "legal_actions": None if legal is None or space is None else list(map(space.to_json, legal)),
        "action_schema": space.schema() if space else None,
        **({} if not space or space.tools is None else {"tools": space.tools}),
        "prompt": prompt,
        "messages": prompt.messages,
    }
