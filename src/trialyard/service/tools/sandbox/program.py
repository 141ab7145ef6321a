"""Defines `SandboxedProgram`, which is an agent's own program at work in a sandbox's folder."""

import asyncio
import contextlib
import os
import shlex
import socket
import subprocess
from collections.abc import Iterator, Mapping, Sequence
from typing import Self

from trialyard.errors import ContractError, InputError, brief
from trialyard.service.actor import Seat, Unavailable, sandbox_key_of
from trialyard.service.tools.sandbox.bubblewrap import Launch, launch_for_program
from trialyard.service.tools.sandbox.command_words import Plan, name_is_taken, plan_program
from trialyard.service.tools.sandbox.inside import protocol
from trialyard.service.tools.sandbox.keeper_process import KeeperProcess
from trialyard.service.tools.sandbox.paths import as_bytes
from trialyard.service.tools.sandbox.sandbox import CommandResult, Sandbox, sharing_of
from trialyard.service.tools.sandbox.sharing import CLOSED, Sharing, find_sharing

_KILLED = 137
_SECONDS_TO_CHECK = 60.0
_LARGEST_PORT = 65535


class SandboxedProgram:
    """A program of the user's that runs in a sandbox's folder, beside that sandbox's own commands.

    It has a network and processes of its own, the sandbox's limits on memory, processes and disk, and no limit on its
    time. It also sees, read-only, the user's files and programs that its command names. Open it with `async with`.

    Example:
        async with ty.Sandbox() as sandbox, ty.SandboxedProgram("python bot.py", inside=sandbox) as program:
            result = await program.run([stdin, stdout, stderr])

    Args:
        command: The command, for sh.
        inside: An open `Sandbox`, or a `Seat`, which stands for the first sandbox that its game opened in `start`. If
            there is none, or the seat is a judge's or a simulated user's, the program gets an empty one of its own.
        files: The paths of further files and folders to show it. Default: none.

    Raises:
        InputError: An argument has the wrong type.
        Unavailable: On opening it, if the program or a file is missing or cannot be shown, or if the seat's game runs
            in another process. That stops a run of many trials.
    """

    def __init__(self, command: str, *, inside: Sandbox | Seat, files: Sequence[str | os.PathLike[str]] = ()) -> None:
        if not isinstance(command, str) or "\0" in command:
            raise InputError(f"a command is one string with no NUL, not {brief(command)}")
        if not isinstance(inside, Sandbox | Seat):
            raise InputError(f"a program runs inside a ty.Sandbox or a ty.Seat, not {brief(inside)}")
        if isinstance(files, str) or not all(isinstance(file, str | os.PathLike) for file in files):
            raise InputError(f"files is a list of paths, not {brief(files)}")
        self._command = command
        self._inside = inside
        self._files = [os.fspath(file) for file in files]
        self._opened: tuple[Sharing, KeeperProcess] | None = None
        self._stack = contextlib.AsyncExitStack()

    async def __aenter__(self) -> Self:
        if self._opened:
            raise ContractError("this program is open already: make one for each trial")
        async with contextlib.AsyncExitStack() as stack:
            sharing = await self._find_sandbox(stack)
            plan, launch = await asyncio.to_thread(self._plan, sharing)
            keeper = KeeperProcess()
            await keeper.open(launch)
            stack.callback(sharing.forget, keeper)
            stack.push_async_callback(keeper.aclose)
            with _unless_closed(sharing):
                await sharing.admit(keeper)
                await keeper.start(launch, sharing.limits, is_for_program=True)
                await _prepare(keeper, plan)
            self._opened = (sharing, keeper)
            self._stack = stack.pop_all()
        return self

    async def __aexit__(self, *_: object) -> None:
        self._opened = None
        await self._stack.aclose()

    async def _find_sandbox(self, stack: contextlib.AsyncExitStack) -> Sharing:
        if isinstance(self._inside, Sandbox):
            return sharing_of(self._inside)
        if key := sandbox_key_of(self._inside):
            return find_sharing(key)
        return sharing_of(await stack.enter_async_context(Sandbox()))

    def _plan(self, sharing: Sharing) -> tuple[Plan, Launch]:
        is_confined = bool(sharing.launch.bubblewrap)
        try:
            plan = plan_program(self._command, self._files, sharing.private_module, is_confined=is_confined)
            return plan, launch_for_program(sharing.launch, plan.view)
        except (InputError, OSError, subprocess.SubprocessError) as error:  # none of this is the agent's doing
            raise Unavailable(str(error), permanent=isinstance(error, InputError | PermissionError)) from None

    def _parts(self) -> tuple[Sharing, KeeperProcess]:
        if not self._opened:
            raise ContractError("the program is not open: use `async with program`")
        return self._opened

    async def listen(self, port: int) -> socket.socket | None:
        """Opens a port on the program's own loopback, which is its only way out. Call it before `run`.

        Args:
            port: The port that the program is to connect to, at 127.0.0.1.

        Returns:
            A listening socket for the caller to serve and close. None if TRIALYARD_NO_SANDBOX is 1, since the program
            then has the machine's loopback.
        """
        if type(port) is not int or not 0 <= port <= _LARGEST_PORT:
            raise InputError(f"a port is a whole number up to {_LARGEST_PORT}, not {brief(port)}")
        sharing, keeper = self._parts()
        if not sharing.launch.bubblewrap:
            return None
        with _unless_closed(sharing):
            return socket.socket(fileno=await keeper.fetch(protocol.LISTEN, port))

    async def run(self, streams: Sequence[int], variables: Mapping[str, str] | None = None) -> CommandResult:
        """Runs the program to its end. All of its processes end when it does, and when this call is cancelled.

        Args:
            streams: The descriptors of its standard input, output and error, such as pipes. It gets copies of them.
            variables: Its environment variables, beyond the sandbox's few fixed ones. Default: none.

        Returns:
            How it ended, with no output.

        Raises:
            Unavailable: The sandbox was closed meanwhile, or its game has come to be scored.
        """
        if len(streams) != 3:
            raise InputError(f"a program needs three streams, not {len(streams)}")
        variables = dict(variables or {})
        for name, value in variables.items():
            if not (isinstance(name, str) and isinstance(value, str) and name.isidentifier() and "\0" not in value):
                raise InputError(f"the variable {brief(name)} needs a plain name, and text as its value")
        sharing, keeper = self._parts()
        keeper.give(streams)
        try:
            with _unless_closed(sharing):
                kind, status, _ = await keeper.ask(protocol.PROGRAM, as_bytes(self._command), variables)
        except Unavailable:
            if limit := sharing.limit_of(keeper):
                return CommandResult("", _KILLED, limit)
            raise
        except asyncio.CancelledError:
            await keeper.settle()
            raise
        return CommandResult("", status, None if kind == protocol.DONE else kind)


@contextlib.contextmanager
def _unless_closed(sharing: Sharing) -> Iterator[None]:
    """Gives the true cause for a keeper's end, if that is its sandbox's."""
    try:
        yield
    except Unavailable:
        if sharing.is_closed:
            raise Unavailable(CLOSED) from None
        raise


async def _prepare(keeper: KeeperProcess, plan: Plan) -> None:
    """Gives the files their names, and checks that the program can start. No agent has run yet that could fake this."""
    for name, path in plan.names.items():
        answer = await keeper.ask(protocol.LINK, name, str(path))
        if answer.kind != protocol.DONE:
            raise Unavailable(f"{name_is_taken(name, path)} ({answer.content.decode()})", permanent=True)
    advice = "If Trialyard runs as root, the program runs as nobody: let all users read it"
    checks = {
        f"test -r {shlex.quote(str(path))}": f"{path} cannot be read in the sandbox. {advice}"
        for path in sorted(plan.view.shown)
    }
    if plan.program:
        check = "test -f {0} -a -x {0}" if "/" in plan.program else "command -v -- {0} > /dev/null"
        checks[check.format(plan.program)] = f"there is no program '{plan.program}' that can be run in the sandbox"
    script = "".join(f"{check} || {{ echo {number}; exit; }}\n" for number, check in enumerate(checks))
    kind, status, output = await keeper.ask(protocol.RUN, os.fsencode(script), _SECONDS_TO_CHECK)
    if failed := output.strip().rpartition(b"\n")[2]:
        refusal = list(checks.values())[int(failed)] if failed.isdigit() else failed.decode(errors="replace")
        raise Unavailable(refusal, permanent=True)
    if kind != protocol.DONE or status:
        raise Unavailable(f"the sandbox has failed: its first command ended with the status {status}")
