"""`a2a:URL`: an agent that speaks the Agent2Agent protocol."""

import asyncio
import json
import uuid
from collections.abc import Awaitable, Sequence
from typing import Any

from google.protobuf.json_format import MessageToDict

import trialyard as ty
from trialyard.agents.completion import Completion, is_models_note
from trialyard.agents.remote.base import UrlActor
from trialyard.agents.text_actor import Prompt
from trialyard.extras import require

require("a2a", "a2a")

from a2a import types
from a2a.client import ClientConfig, create_client
from a2a.helpers import new_text_message

_CARD = "/.well-known/"
_STATE = types.TaskState
_UNDER_WAY = (_STATE.TASK_STATE_SUBMITTED, _STATE.TASK_STATE_WORKING)
_FIRST_POLL, _LONGEST_POLL = 0.05, 2.0


class A2AActor(UrlActor):
    """Each prompt is whole, so an agent need not remember its context."""

    def __init__(self, url: str, **options: Any) -> None:
        super().__init__(url, **options)
        self._client: Any = None
        self._context = str(uuid.uuid4())
        self._open_task = ""  # one that waits for input, and so takes the next turn
        self._artifacts: dict[str, bytes] = {}  # of that task, as they were when it last answered

    def restore(self, history: Sequence[ty.PastTurn | ty.Message | ty.Feedback]) -> Awaitable[None]:
        for past in history:
            if isinstance(past, ty.PastTurn) and is_models_note(past.note) and past.note["model"] == self._url:
                kept = past.note["requests"][-1]["sent_back"]
                if kept.get("trial") == self.seat.trial_id:  # a fork must not talk in its parent's context
                    self._context = kept["context_id"]
        return super().restore(history)

    async def _request(self, turn: ty.Turn, prompt: Prompt) -> Completion:
        client = self._client = self._client or await self._connect()
        task_id, self._open_task = self._open_task, ""  # after a failure, the next try starts a task of its own
        message = new_text_message(prompt, context_id=self._context, task_id=task_id or None, role=types.Role.ROLE_USER)
        (event,) = [one async for one in client.send_message(types.SendMessageRequest(message=message))]
        answer = event.task if event.HasField("task") else event.message
        self._context = answer.context_id or self._context
        reply = await self._reply_of(answer, message) if event.HasField("task") else _text_of(answer.parts)
        kept = {"context_id": self._context, "trial": turn.seat.trial_id}
        return Completion("text", reply=self._recordable(reply, prompt), sent_back=kept)

    async def _connect(self) -> Any:
        config = ClientConfig(
            streaming=False, httpx_client=self._http, supported_protocol_bindings=["JSONRPC", "HTTP+JSON"]
        )
        base, mark, card = self._url.partition(_CARD)
        return await create_client(base, config, relative_card_path=mark + card or None)

    async def _reply_of(self, task: Any, asked: Any) -> str:
        pause = _FIRST_POLL
        while task.status.state in _UNDER_WAY:
            await asyncio.sleep(pause)
            pause = min(2 * pause, _LONGEST_POLL)
            task = await self._client.get_task(types.GetTaskRequest(id=task.id))
        state, said = task.status.state, _text_of(task.status.message.parts)
        if state not in (_STATE.TASK_STATE_COMPLETED, _STATE.TASK_STATE_INPUT_REQUIRED):
            name = _STATE.Name(state).removeprefix("TASK_STATE_").lower()
            detail = self._without_secrets(f"the task at {self._url} ended as {name}: {said or 'it gave no reason'}")
            raise ty.Unavailable(detail, permanent=state == _STATE.TASK_STATE_AUTH_REQUIRED)
        earlier = self._artifacts if task.id == asked.task_id else {}
        self._artifacts = {one.artifact_id: one.SerializeToString(deterministic=True) for one in task.artifacts}
        self._open_task = task.id if state == _STATE.TASK_STATE_INPUT_REQUIRED else ""
        new = [one for one in task.artifacts if earlier.get(one.artifact_id) != self._artifacts[one.artifact_id]]
        # Its history is not read, since that also has what it said of its progress.
        if not (new or said):
            raise ty.Unavailable(f"the task at {self._url} has no new artifact, and no message in its last status")
        return "\n".join(_text_of(one.parts) for one in new) or said


def _text_of(parts: Sequence[Any]) -> str:
    """Text parts are joined as they are, since an agent that streams cuts its text anywhere."""
    return "".join(
        f"\n{json.dumps(MessageToDict(part.data), ensure_ascii=False)}\n" if part.HasField("data") else part.text
        for part in parts
    )
