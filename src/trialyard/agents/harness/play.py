"""Answers a seat's turns with what one run of its agent does."""

import asyncio
import functools
import json
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any

import trialyard as ty
from trialyard._util.loops import first_of
from trialyard.agents.gateway.access import Access
from trialyard.agents.gateway.mcp_tools import ToolResult
from trialyard.agents.gateway.options import GatewayOptions
from trialyard.agents.harness.running import Returned, RunningAgent, ToolUse
from trialyard.agents.harness.seating import Seating
from trialyard.agents.harness.task import HarnessTask
from trialyard.agents.text.talk import Inbox, Said, send_all

Run = Callable[[HarnessTask], Awaitable[object]]

_TOO_LATE = "Your time for that turn ran out, so this call was not played. It is your turn again.\n\n"


@dataclass
class Move:
    """An agent's answer to one turn. It has an `action`, or a `reason` why it has none, or an `error`."""

    action: Any = None
    written: str = ""
    """The call or the answer that could not be read."""
    reason: str = ""
    error: BaseException | None = None
    replies: str = ""
    """The replies to the turn's calls of the gateway, packed."""


class Play:
    """A run of a seat's agent, which starts at the first turn that it is given."""

    def __init__(self, seat: ty.Seat, seating: Seating, options: GatewayOptions, inbox: Inbox, *, run: Run) -> None:
        self._seat = seat
        self._seating = seating
        self._inbox = inbox
        self._run = run
        self._agent = RunningAgent(seating.definitions)
        self._access = Access(seat, options, self._agent)
        self._is_started = False
        self._has_answered = False  # its final answer has been played
        self._is_behind = False  # the turn that it was last shown has run out
        self._played: ToolUse | None = None  # the call that waits for its result
        self._seen: ty.Turn | None = None  # the last view since that call
        self.recap = ""
        """What to tell the agent, before its first prompt, of a game that has begun without it."""

    def see(self, turn: ty.Turn) -> None:
        """Notes a view that asks for no action."""
        self._seen = turn

    async def move(self, turn: ty.Turn, recorded: str | None = None) -> Move:
        """Shows the agent a turn, and waits for its next move. `recorded` has the replies of a turn that is past.

        Raises Unavailable for an outage, Forfeit if the agent has left the game, and NotRecordedError.
        """
        if self._has_answered:
            rejection = f": {turn.rejection}" if turn.rejection else ""
            raise ty.Forfeit(f"it returned before the game was over{rejection}")
        self._access.open(turn, recorded)
        self._show(turn)
        try:
            return await self._await_move(turn)
        except asyncio.CancelledError:
            self._access.miss()
            self._is_behind = True
            raise

    async def _await_move(self, turn: ty.Turn) -> Move:
        while True:
            done = await self._next()
            if self._is_behind and isinstance(done, ToolUse):
                self._is_behind = False
                self._agent.answer_all(ToolResult(_TOO_LATE + self._result(turn).output, is_error=True))
            elif isinstance(done, ToolUse):
                move = self._read(done.name, done.arguments, turn)
                if not isinstance(move.action, Said):
                    break
                if self._agent.take(done):
                    send_all(self._seat, [move.action])
                    done.result.set_result(ToolResult("Sent."))
            else:
                move = Move(error=done.error) if done.error else self._read_answer(done.answer, turn)
                break
        move.replies = await self._access.settle(has_failed=isinstance(done, Returned) and move.action is None)
        # Only now is the move certain to be given, since the turn may have run out while its calls ended.
        if isinstance(done, Returned):
            self._has_answered = True
        elif self._agent.take(done):
            self._played = done
        self._seen = None
        return move

    async def stop(self, outcome: ty.Outcome | None, seconds: float) -> None:
        """Ends the run. An agent whose call has ended the game gets its result, and so many seconds to return."""
        self._access.close()
        played = self._played
        self._played = None
        self._agent.is_over = True
        if played:
            played.result.set_result(self._seating.last_result(self._seen, outcome))
        await self._agent.stop(seconds if played else 0)

    def _show(self, turn: ty.Turn) -> None:
        """Starts the agent with a turn, or gives it that as the result of its last call."""
        if not self._is_started:
            self._is_started = True
            prompt = f"{self.recap}{self._heard()}{self._seating.prompt(turn)}"
            task = HarnessTask(prompt, self._seating.instructions(), self._agent, self._access)
            self._agent.start(lambda: self._run(task))
        elif self._played:
            self._played.result.set_result(self._result(turn))
            self._played = None

    def _result(self, turn: ty.Turn) -> ToolResult:
        result = self._seating.result(turn)
        return result._replace(output=self._heard() + result.output)

    def _heard(self) -> str:
        text = self._inbox.text()
        self._inbox.clear()
        return text

    async def _next(self) -> ToolUse | Returned:
        """Waits for what the agent does next. If the gateway stops the seat first, that counts as the agent's end."""
        doing = asyncio.ensure_future(self._agent.next())
        stopped = self._stopped
        try:
            await first_of(doing, stopped)
            return doing.result() if doing.done() else Returned(error=stopped.result())
        finally:
            doing.cancel()

    @functools.cached_property
    def _stopped(self) -> asyncio.Future[Exception]:
        return asyncio.wrap_future(self._access.stopped)

    def _read(self, name: str, arguments: dict[str, Any], turn: ty.Turn) -> Move:
        try:
            return Move(self._seating.action(name, arguments, turn))
        except ty.InputError as error:
            return Move(written=f"{name}({json.dumps(arguments)})", reason=str(error))

    def _read_answer(self, answer: str, turn: ty.Turn) -> Move:
        if self._is_behind:
            return Move(written=answer, reason="its answer came after its turn had run out")
        try:
            return Move(self._seating.last_action(answer, turn))
        except ty.InputError as error:
            return Move(written=answer, reason=f"its answer is no move: {error}")
