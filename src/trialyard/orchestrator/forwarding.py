"""Passes a request about a running trial to the process on this store that runs it, and answers those of others."""

import asyncio
import json
import time
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Any

from google.protobuf import json_format

from trialyard import pb
from trialyard.errors import Error, InputError, StoreError, UnreachableError
from trialyard.loops import Supervised
from trialyard.orchestrator.recorder import POLL_INTERVAL, Recorder
from trialyard.store import inbox
from trialyard.store.sqlite.owners import died_at

PATIENCE = 10.0
_REQUESTS: dict[str, Any] = {"TerminateTrials": pb.TerminateTrialsRequest, "GiveFeedback": pb.GiveFeedbackRequest}


class Forwarding:
    def __init__(self, store: Path, recorder: Recorder, call: Callable[[str, Any], Awaitable[Any]]) -> None:
        self._store, self._recorder, self._call = store, recorder, call
        self._inbox = inbox.Inbox(store)
        self._answering = asyncio.Lock()
        self._task = Supervised(self._answer_others)

    async def close(self) -> None:
        async with self._answering:  # a request to terminate is often the very reason for closing
            await self._task.cancel()

    async def forward(self, trial_id: str, method: str, request: Any) -> bool:
        """False if the trial has ended, and the request is this process's own to answer."""
        if (owner := await self._owner_of(trial_id)) is None:
            return False
        if owner == self._recorder.writer.owner_id:
            raise UnreachableError(f"trial '{trial_id}' is being resumed: try again")
        if died_at(self._store, owner) is not None:
            raise UnreachableError(f"the orchestrator of trial '{trial_id}' is down, and may yet be restarted")
        try:
            data = json.dumps([method, json_format.MessageToDict(request)]).encode()
            reply = await self._reply_to(await asyncio.to_thread(self._inbox.post, owner, data), trial_id)
        except OSError as error:
            raise StoreError(f"cannot pass the request to the process that runs trial '{trial_id}': {error}") from None
        if reply:
            raise InputError(reply.decode())
        return reply is not None

    async def _reply_to(self, posted: Path, trial_id: str) -> bytes | None:
        give_up = time.monotonic() + PATIENCE
        try:
            while (reply := inbox.take_reply(posted)) is None:
                if await self._owner_of(trial_id) is None and inbox.withdraw(posted):
                    return None
                if time.monotonic() > give_up:
                    raise UnreachableError(
                        f"the process that runs trial '{trial_id}' did not answer within {PATIENCE:g} s: "
                        "it may be suspended, or its game may be blocking it"
                    )
                await asyncio.sleep(POLL_INTERVAL / 4)
        finally:
            inbox.withdraw(posted)
        return reply

    async def _owner_of(self, trial_id: str) -> str | None:
        return await self._recorder.read(self._recorder.reader.owner_of, trial_id)

    async def _answer_others(self) -> None:
        while owner := self._recorder.writer.owner_id:
            await asyncio.sleep(POLL_INTERVAL)
            async with self._answering:
                for posted, data in self._inbox.take(owner).items() if self._recorder.active else ():
                    (method, fields), refusal = json.loads(data), ""
                    try:
                        await self._call(method, json_format.ParseDict(fields, _REQUESTS[method]()))
                    except Error as error:
                        refusal = str(error)
                    inbox.answer(posted, refusal.encode())
