"""Fetches an aid that an actor reads without having declared it. The reading thread waits for the reply."""

import asyncio
from collections.abc import Callable, Iterable
from concurrent.futures import Future

from trialyard import pb
from trialyard.core.events import Event
from trialyard.service.worker import Worker
from trialyard.shared_loop import is_running_here


class AidRequests:
    """For one stream. Its methods run on the worker, but for `fetch`, which a @threaded method may call."""

    def __init__(self, worker: Worker, send_now: Callable[[Event], None]) -> None:
        self._worker = worker
        self._send_now = send_now
        self._io = asyncio.get_running_loop()
        self._replies: dict[int, dict[tuple[int, int], Future[pb.AidsReply]]] = {}  # by slot, then tick and aid
        self._closed = False

    def fetch(self, slot: int, tick: int, aid: int, others: Callable[[], Iterable[tuple[int, int]]]) -> pb.AidsReply:
        """`others` gives the slots and ticks of turns that are about to need it too, and can share the round trip."""
        reply: Future[pb.AidsReply] = Future()

        def request() -> None:
            if (tick, aid) not in self._replies.get(slot, ()):
                for one in dict.fromkeys([(slot, tick), *others()]):
                    self._request(*one, aid)
            self._replies[slot][tick, aid].add_done_callback(lambda done: reply.set_result(done.result()))

        if self._worker.is_current:
            request()
            self._worker.block_until(reply.done)
        elif not is_running_here(self._io):
            self._worker.post_urgent(request)
            reply.result()
        return reply.result() if reply.done() else pb.AidsReply(refusal="it cannot be waited for on this thread")

    def on_reply(self, slot: int, reply: pb.AidsReply) -> None:
        if (waiting := self._replies.get(slot, {}).get((reply.tick, reply.aid))) and not waiting.done():
            waiting.set_result(reply)

    def forget(self, slot: int) -> None:
        for waiting in self._replies.pop(slot, {}).values():
            if not waiting.done():
                waiting.set_result(pb.AidsReply(refusal="the trial is over"))

    def close(self) -> None:
        self._closed = True
        for slot in list(self._replies):
            self.forget(slot)

    def _request(self, slot: int, tick: int, aid: int) -> None:
        if (tick, aid) not in (replies := self._replies.setdefault(slot, {})):
            replies[tick, aid] = Future()
            if self._closed:
                replies[tick, aid].set_result(pb.AidsReply(refusal="the orchestrator was lost"))
            else:
                self._send_now(pb.Frame(slot=slot, aids_request=pb.AidsRequest(tick=tick, aid=aid)))
