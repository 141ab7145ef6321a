"""Defines the actor `a2a:URL`, which asks an agent that speaks the Agent2Agent protocol."""

import asyncio
import functools
import re
from collections.abc import Awaitable, Sequence
from dataclasses import asdict
from typing import Any

import trialyard as ty
from trialyard._util.imports import require
from trialyard.agents.asking import Prompt
from trialyard.agents.backends.base import Backend, Request, RequestError
from trialyard.agents.backends.completion import Completion, is_models_note
from trialyard.agents.remote.a2a_parts import Parts
from trialyard.agents.remote.base import UrlActor
from trialyard.agents.remote.connection import Connection, RefusedError

require("a2a", "a2a")

from a2a import types
from a2a.client import A2ACardResolver, ClientConfig, create_client
from a2a.helpers import new_text_message
from a2a.utils.errors import MethodNotFoundError

_CARD = "/.well-known/"
_OLDER_CARD = f"{_CARD}agent.json"
_OLDER_VERSION = re.compile(r"v?0\.[0-2](\.|$)")
_STATE = types.TaskState
_UNDER_WAY = (_STATE.TASK_STATE_SUBMITTED, _STATE.TASK_STATE_WORKING)
_FIRST_POLL = 0.05  # seconds
_LONGEST_POLL = 2.0


class A2AActor(UrlActor):
    """The actor `a2a:URL`: it sends each prompt to an A2A agent as a message."""

    def restore(self, history: Sequence[ty.PastTurn | ty.Message | ty.Feedback]) -> Awaitable[None]:
        """Takes the id of the agent's context from the recorded notes, and then restores the seat as usual."""
        for past in history:
            if isinstance(past, ty.PastTurn) and is_models_note(past.note) and past.note["model"] == self._agent.name:
                kept = past.note["requests"][-1]["sent_back"]
                if kept.get("trial") == self.seat.trial_id:  # a fork must not talk in its parent's context
                    self._agent.context = kept["context_id"]
        return super().restore(history)

    @functools.cached_property
    def _agent(self) -> "A2AAgent":
        return A2AAgent(self._connection)

    def _make_backend(self) -> Backend:
        return self._with_retries(self._agent)


class A2AAgent(Backend):
    """The backend that talks to an A2A agent. Each prompt is whole, so the agent need not remember its context."""

    def __init__(self, connection: Connection) -> None:
        self.name = connection.url
        self.context = ""
        """The id of the context that the agent has issued for this seat, or "" if it has issued none."""
        self._connection = connection
        self._client: Any = None
        self._open_task = ""  # the id of a task that waits for input, and so takes the next turn
        self._artifacts: dict[str, bytes] = {}  # that task's artifacts by id, as they were when it last answered

    def redact(self, text: str) -> str:
        return self._connection.secrets.hide_in_error(text)

    async def complete(self, request: Request) -> Completion:
        if self._client is None:
            self._client = await self._connect()
        prompt = Prompt.of(request.fields["messages"])
        seat = request.turn.seat
        task_id = self._open_task
        self._open_task = ""  # after a failure, the next try starts a task of its own
        message = new_text_message(
            prompt, context_id=self.context or None, task_id=task_id or None, role=types.Role.ROLE_USER
        )
        try:
            events = [event async for event in self._client.send_message(types.SendMessageRequest(message=message))]
        except MethodNotFoundError:
            raise self._too_old("does not know how a message is sent, as one of A2A 0.1 does not") from None
        (event,) = events  # without streaming there is exactly one
        answer = event.task if event.HasField("task") else event.message
        self.context = answer.context_id or self.context
        sent = await self._reply_of(answer, task_id) if event.HasField("task") else self._read([answer.parts])
        secrets = self._connection.secrets
        parts = Parts(*secrets.recordable(list(asdict(sent).values()), prompt))
        # A recovered seat gets a new context, if the id of this one cannot be recorded.
        context = self.context if secrets.recordable(self.context, "") == self.context else ""
        completion = parts.completion(request.form, seat.action_space, {"context_id": context, "trial": seat.trial_id})
        completion.redacted = parts != sent
        return completion

    async def _connect(self) -> Any:
        """Fetches the agent's card, checks its protocol, and returns a client for the agent.

        The URL is the card's own, or else the card is looked for at its usual path and then at that of older versions.
        """
        base, mark, path = self.name.partition(_CARD)
        resolver = A2ACardResolver(self._connection.http, base)
        try:
            card = await resolver.get_agent_card(mark + path or None)
        except RefusedError as refusal:
            if mark or refusal.status != 404:
                raise
            try:
                card = await resolver.get_agent_card(_OLDER_CARD)
            except RefusedError:
                raise refusal from None
        versions = [interface.protocol_version for interface in card.supported_interfaces]
        if versions and all(map(_OLDER_VERSION.match, versions)):
            raise self._too_old(f"speaks A2A {versions[0]}")
        bindings = ["JSONRPC", "HTTP+JSON"]
        if not any(interface.protocol_binding in bindings for interface in card.supported_interfaces):
            raise ty.Unavailable(f"the card of {self.name} offers neither JSON-RPC nor HTTP+JSON", permanent=True)
        config = ClientConfig(streaming=False, httpx_client=self._connection.http, supported_protocol_bindings=bindings)
        return await create_client(card, config)

    def _too_old(self, sign: str) -> ty.Unavailable:
        detail = f"the agent at {self.name} {sign}. That protocol is too old: it needs A2A 0.3 or later"
        return ty.Unavailable(self.redact(detail), permanent=True)

    def _read(self, groups: Sequence[Sequence[Any]]) -> Parts:
        """Reads the parts of some artifacts or messages, which came in the connection's last response."""
        has_data = any(part.HasField("data") for group in groups for part in group)
        return Parts.of(groups, self._connection.last_response.json() if has_data else None)

    async def _reply_of(self, task: Any, continued: str) -> Parts:
        """Waits for a task, and returns its new artifacts, or else the message of its last status.

        `continued` is the id of the open task that this turn was sent to, if any. Its earlier artifacts are not new.
        """
        pause = _FIRST_POLL
        while task.status.state in _UNDER_WAY:
            await asyncio.sleep(pause)
            pause = min(2 * pause, _LONGEST_POLL)
            task = await self._client.get_task(types.GetTaskRequest(id=task.id))
        state = task.status.state
        status = self._read([task.status.message.parts])
        if state not in (_STATE.TASK_STATE_COMPLETED, _STATE.TASK_STATE_INPUT_REQUIRED):
            name = _STATE.Name(state).removeprefix("TASK_STATE_").lower()
            detail = self.redact(f"the task at {self.name} ended as {name}: {status.text or 'it gave no reason'}")
            raise ty.Unavailable(detail, permanent=state == _STATE.TASK_STATE_AUTH_REQUIRED)
        earlier = self._artifacts if task.id == continued else {}
        self._artifacts = {
            artifact.artifact_id: artifact.SerializeToString(deterministic=True) for artifact in task.artifacts
        }
        self._open_task = task.id if state == _STATE.TASK_STATE_INPUT_REQUIRED else ""
        new_parts = [
            artifact.parts
            for artifact in task.artifacts
            if earlier.get(artifact.artifact_id) != self._artifacts[artifact.artifact_id]
        ]
        # The task's history is not read, since that also has what the agent said of its progress.
        if not (new_parts or task.status.message.parts):
            raise RequestError(f"the task at {self.name} has no new artifact, and no message in its last status")
        reply = self._read(new_parts)
        if reply.text or reply.data:
            return reply
        return self._read([*new_parts, task.status.message.parts])
