"""Defines the actor `harness:COMMAND`, whose agent is a program."""

import asyncio
import contextlib
import shlex
from collections.abc import Mapping, Sequence
from typing import Any

import trialyard as ty
from trialyard._util.command_secrets import with_secrets
from trialyard.agents.backends.redaction import Secrets
from trialyard.agents.gateway.options import require_gateway
from trialyard.agents.harness.harness import Harness

require_gateway()

from trialyard.agents.harness.pipes import Input, Output
from trialyard.agents.harness.places import place_for
from trialyard.agents.harness.play import Move
from trialyard.agents.harness.task import HarnessTask, access_of
from trialyard.agents.harness.variables import gateway_variables, inherited_variables

_LONGEST_ANSWER = 2**22  # characters
_MOST_RECORDED_ERRORS = 2**22  # characters of a trial's standard error
_LAST_WORDS = 2000  # characters at its end, which are kept in any case
_SECONDS_BETWEEN_NOTES = 1.0


class CommandHarness(Harness):
    """Runs a shell command for each trial. It reads its task on standard input, and writes its answer."""

    _seconds_to_return = 0.0  # no program outlives its trial
    _errors: "_ErrorLog | None" = None

    def __init__(
        self, command: str, *, files: str | Sequence[str] = (), hidden: Mapping[str, str] | None = None, **options: Any
    ) -> None:
        super().__init__(**options)
        self._recorded_command = command  # `hidden` has the secrets that are left out of it
        self._secrets = Secrets(text.strip("'\"") for text in (hidden or {}).values())
        command = with_secrets(command, hidden or {})
        try:
            words = shlex.split(command)
        except ValueError as error:
            raise ty.InputError(f"the command cannot be read: {error}") from None
        if not words:
            raise ty.InputError("name a command, as in 'harness:python agent.py'")
        self._command = command
        self._files = [str(file) for file in files] if isinstance(files, list | tuple) else [str(files)]

    async def run(self, task: HarnessTask) -> str:
        access = access_of(task)
        answer = _Answer()
        async with contextlib.AsyncExitStack() as stack:
            place = await stack.enter_async_context(place_for(self.seat, self._command, self._files))
            if listening := await place.listen(access.port):
                await stack.enter_async_context(access.also_on(listening))
            variables = inherited_variables(self._model_options.key) if place.inherits_variables else {}
            text = "\n\n".join(filter(None, [task.instructions, task.prompt]))
            stdin = stack.enter_context(contextlib.closing(Input(text)))
            stdout = stack.enter_context(contextlib.closing(Output(answer.add)))
            errors = stack.enter_context(contextlib.closing(_ErrorLog(self.seat, self._secrets)))
            self._errors = errors
            streams = [stdin.theirs, stdout.theirs, errors.pipe.theirs]
            try:
                async with answer.limit:
                    failure = await place.run(self._command, variables | gateway_variables(access), streams)
                stdout.read()
            except TimeoutError:
                failure = ""
        if answer.is_too_long:
            failure = f"wrote more than {_LONGEST_ANSWER:,} characters to its standard output"
        if failure:
            raise ty.Error(f"the program {failure}{errors.last_line}")
        return "".join(answer.pieces).strip()

    @property
    def _name(self) -> str:
        return f"harness:{self._recorded_command}"

    async def _move(self, turn: ty.Turn, recorded: str | None = None) -> Move:
        try:
            return await super()._move(turn, recorded)
        finally:
            if self._errors:  # the move may end the trial, after which nothing can be recorded
                self._errors.record()


class _Answer:
    """Collects a standard output. Once that is too long, `limit` ends the block that runs the program."""

    def __init__(self) -> None:
        self.pieces: list[str] = []
        self.limit = asyncio.timeout(None)
        self.is_too_long = False
        self._length = 0

    def add(self, text: str) -> None:
        self._length += len(text)
        if self._length <= _LONGEST_ANSWER:
            self.pieces.append(text)
        elif not self.is_too_long:
            self.is_too_long = True
            with contextlib.suppress(RuntimeError):  # the program has ended already
                self.limit.reschedule(0)


class _ErrorLog:
    """Records a standard error in notes as it comes, so that a trial which is cut short has it too."""

    def __init__(self, seat: ty.Seat, secrets: Secrets) -> None:
        self._seat = seat
        self._secrets = secrets
        self._unrecorded: list[str] = []
        self._length = 0
        self._end = ""
        self._timer: asyncio.TimerHandle | None = None
        self.pipe = Output(self._add)

    @property
    def last_line(self) -> str:
        """The last line with a colon before it, or "" if there is none."""
        line = self._secrets.hide_in_error(self._end).strip().rpartition("\n")[2]
        return f": {line}" if line else ""

    def record(self) -> None:
        """Adds a note with what has been written since the last one."""
        self.pipe.read()
        if self._timer:
            self._timer.cancel()
            self._timer = None
        text = "".join(self._unrecorded)
        self._unrecorded = []
        if text:
            with contextlib.suppress(ty.ContractError):  # the trial is over
                self._seat.add_note({"stderr": self._secrets.hide_in_error(text)})

    def close(self) -> None:
        self.pipe.read()
        self.pipe.close()
        if (beyond := self._length - _MOST_RECORDED_ERRORS) > 0:
            end = self._end[-beyond:]
            self._unrecorded.append(f"\n[{beyond - len(end):,} characters are left out]\n{end}")
        self.record()

    def _add(self, text: str) -> None:
        if (room := _MOST_RECORDED_ERRORS - self._length) > 0:
            self._unrecorded.append(text[:room])
            self._timer = self._timer or asyncio.get_running_loop().call_later(_SECONDS_BETWEEN_NOTES, self.record)
        self._length += len(text)
        self._end = (self._end + text)[-_LAST_WORDS:]
