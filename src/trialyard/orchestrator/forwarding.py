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

PATIENCE = 10.0  # the seconds for which a request waits for the other process
_REQUESTS: dict[str, Any] = {"TerminateTrials": pb.TerminateTrialsRequest, "GiveFeedback": pb.GiveFeedbackRequest}
_warn = Throttle(logging.getLogger("trialyard.orchestrator"), logging.WARNING, burst=1)


def read_request(data: bytes) -> tuple[str, Any]:
    """Returns the name of the RPC that another process has asked for, and its request."""
    method, fields = json.loads(data)
    return method, json_format.ParseDict(fields, _REQUESTS[method]())


class Forwarding:
    """Exchanges requests with the other processes on the store, through the store, since they may have no port.

    `call` carries out a request that another process has sent, given the name of its RPC.
    """

    def __init__(self, commands: Commands, recorder: Recorder, call: Callable[[str, Any], Awaitable[Any]]) -> None:
        self._commands = commands
        self._recorder = recorder
        self._call = call
        self._answering = asyncio.Lock()
        self._task = Supervised(self._answer_others)

    async def close(self) -> None:
        """Stops answering other processes, once the requests in hand have been answered."""
        async with self._answering:  # a request to terminate is often the very reason for closing
            await self._task.cancel()

    async def forward(self, trial_id: str, method: str, request: Any) -> bool:
        """Asks the process that owns a trial to carry a request out.

        Returns True if that process did, and False if the trial ended first. Raises InputError if the request is
        refused.
        """
        data = json.dumps([method, json_format.MessageToDict(request)]).encode()
        command_id = await self._recorder.write(self._commands.post, trial_id, data, PATIENCE)
        reply = None if command_id is None else await self._reply_to(command_id, trial_id)
        if reply:
            raise InputError(reply)
        return reply is not None

    async def _reply_to(self, command_id: str, trial_id: str) -> str | None:
        """Waits for a request's reply, which is a refusal or empty. Returns None if the trial ended first."""
        recorder = self._recorder
        give_up = time.monotonic() + PATIENCE
        while (reply := await recorder.write(self._commands.reply_to, command_id)) is None:
            (info,) = await recorder.read(recorder.reader.get, [trial_id])
            has_ended = info.state == pb.TRIAL_STATE_ENDED
            is_late = time.monotonic() > give_up
            is_withdrawn = False
            if has_ended or is_late:
                is_withdrawn = await recorder.write(self._commands.withdraw, command_id)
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
        """Polls the store for other processes' requests, for as long as this process has trials."""
        while True:
            await asyncio.sleep(POLL_INTERVAL)
            if self._recorder.active:
                try:
                    async with self._answering:
                        await self._answer_waiting()
                except StoreError as error:
                    _warn("Other processes' requests go unanswered, since %s", error)

    async def _answer_waiting(self) -> None:
        """Carries out and answers each request that is waiting in the store."""
        requests = await self._recorder.write(self._commands.take)
        for command_id, data in requests.items():
            refusal = ""
            try:
                await self._call(*read_request(data))
            except Error as error:
                refusal = str(error)
            await self._recorder.write(self._commands.answer, command_id, refusal)
