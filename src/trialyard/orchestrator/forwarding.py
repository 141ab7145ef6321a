"""Passes a request about a running trial to the process on this store that runs it, and answers those of others."""

import asyncio
import json
import logging
import time
from collections.abc import Awaitable, Callable
from typing import Any

from google.protobuf import json_format

from trialyard import pb
from trialyard._util.logs import Throttle
from trialyard._util.loops import Supervised
from trialyard.errors import Error, InputError, StoreError, UnreachableError
from trialyard.orchestrator.recorder import POLL_INTERVAL, Recorder
from trialyard.store.base import Commands

PATIENCE = 10.0
_REQUESTS: dict[str, Any] = {"TerminateTrials": pb.TerminateTrialsRequest, "GiveFeedback": pb.GiveFeedbackRequest}
_warn = Throttle(logging.getLogger("trialyard.orchestrator"), logging.WARNING, burst=1)


class Forwarding:
    def __init__(self, commands: Commands, recorder: Recorder, call: Callable[[str, Any], Awaitable[Any]]) -> None:
        self._commands = commands
        self._recorder = recorder
        self._call = call
        self._answering = asyncio.Lock()
        self._task = Supervised(self._answer_others)

    async def close(self) -> None:
        async with self._answering:  # a request to terminate is often the very reason for closing
            await self._task.cancel()

    async def forward(self, trial_id: str, method: str, request: Any) -> bool:
        """Has the trial's owner carry a request out. Returns False if the trial has ended, and nobody has."""
        data = json.dumps([method, json_format.MessageToDict(request)]).encode()
        command_id = await self._recorder.write(self._commands.post, trial_id, data, PATIENCE)
        reply = None if command_id is None else await self._reply_to(command_id, trial_id)
        if reply:
            raise InputError(reply)
        return reply is not None

    async def _reply_to(self, command_id: str, trial_id: str) -> str | None:
        recorder = self._recorder
        give_up = time.monotonic() + PATIENCE
        while (reply := await recorder.write(self._commands.reply_to, command_id)) is None:
            (info,) = await recorder.read(recorder.reader.get, [trial_id])
            has_ended = info.state == pb.TRIAL_STATE_ENDED
            is_late = time.monotonic() > give_up
            is_withdrawn = (has_ended or is_late) and await recorder.write(self._commands.withdraw, command_id)
            if has_ended and is_withdrawn:
                return None
            if is_late:
                outcome = "Nothing was done" if is_withdrawn else "It has the request, and may yet carry it out"
                raise UnreachableError(
                    f"the process that runs trial '{trial_id}' did not answer within {PATIENCE:g} s: "
                    f"it may be suspended, or its game may be blocking it. {outcome}"
                )
            await asyncio.sleep(POLL_INTERVAL / 4)
        return reply

    async def _answer_others(self) -> None:
        while True:
            await asyncio.sleep(POLL_INTERVAL)
            if self._recorder.active:
                try:
                    async with self._answering:
                        await self._answer_waiting()
                except StoreError as error:
                    _warn("Other processes' requests go unanswered, since %s", error)

    async def _answer_waiting(self) -> None:
        for command_id, data in (await self._recorder.write(self._commands.take)).items():
            method, fields = json.loads(data)
            refusal = ""
            try:
                await self._call(method, json_format.ParseDict(fields, _REQUESTS[method]()))
            except Error as error:
                refusal = str(error)
            await self._recorder.write(self._commands.answer, command_id, refusal)
