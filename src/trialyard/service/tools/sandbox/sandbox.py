"""Defines `Sandbox`, in which an agent's commands run, and the result of a command."""

import asyncio
import concurrent.futures
import math
import os
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

from trialyard.errors import ContractError, InputError, brief
from trialyard.service.actor import Unavailable
from trialyard.service.tools.functions import ToolError
from trialyard.service.tools.sandbox.bubblewrap import WITHOUT, Launch, plan_launch
from trialyard.service.tools.sandbox.inside import protocol
from trialyard.service.tools.sandbox.keeper_process import Answer, KeeperProcess
from trialyard.service.tools.sandbox.paths import as_bytes, checked_files, checked_path
from trialyard.service.tools.sandbox.sharing import Sharing

_MIB = 2**20
_LARGEST_LIMIT = 2**22
_LARGEST_READ = 16 * _MIB
_LONGEST_COMMAND = 128_000  # bytes: Linux takes no argument of 128 KiB
_CANNOT_RUN = 126  # a shell's status for that
_NAMESPACES = (
    "Bubblewrap must be allowed to make user namespaces, which a container's default profile forbids, and so does "
    "AppArmor on Ubuntu 24.04"
)
_proven: set[tuple[str, ...]] = set()  # the launches in which a command has run


@dataclass(frozen=True)
class CommandResult:
    """The result of a command in a `Sandbox`. Its `str` is the output, and then how the command failed, if it did.

    Attributes:
        output: What it wrote to its standard output and its standard error, in order, read as UTF-8.
        status: Its exit status. That is 128 and the signal's number if it was killed, and so 137 at a limit.
        limit: The limit at which it was stopped: "time", "memory" or "output", or "disk" for a `SandboxedProgram`.
            Otherwise None.
    """

    output: str
    status: int
    limit: str | None = None

    def __str__(self) -> str:
        if not self.status:
            return self.output or "[no output]"
        ending = f"[stopped at the {self.limit} limit]" if self.limit else f"[exit status {self.status}]"
        return f"{self.output.removesuffix(chr(10))}\n{ending}" if self.output else ending


class Sandbox:
    """A fresh folder in which commands run with limits, no network, and none of the user's files or variables.

    Open it with `await self.enter(...)` in a `ToolGame`, or with `async with`. It needs Linux and bubblewrap. If the
    variable TRIALYARD_NO_SANDBOX is 1, commands run as the user in a temporary folder, limited only in time and output.

    Example:
        async with ty.Sandbox(files={"hello.py": "print('Hello')"}) as sandbox:
            result = await sandbox.run("python hello.py")

    Args:
        files: The text or the bytes of each file, by its path in the folder. Default: none.
        timeout: The seconds that a command may take. Default: 60.
        memory_mib: The memory of all of a command's processes together. Default: 1,024.
        processes: The number of a command's processes and threads at one time. Default: 256.
        disk_mib: The room for files, beyond that of `files` and `add`. They are kept in memory. Default: 256.
        output_mib: The output at which a command is stopped. Default: 4.
        packages: A folder of Python packages that commands may import, as `pip install --target` makes it. Default:
            the variable TRIALYARD_SANDBOX_PACKAGES, or else none.

    Raises:
        InputError: A path leaves the folder, or a limit is not a positive number.
        Unavailable: On opening it, if this machine can have no sandbox. That stops a run of many trials.
    """

    def __init__(
        self,
        files: Mapping[str, str | bytes] | None = None,
        *,
        timeout: float = 60,
        memory_mib: int = 1024,
        processes: int = 256,
        disk_mib: int = 256,
        output_mib: int = 4,
        packages: str | os.PathLike[str] | None = None,
    ) -> None:
        self._files = checked_files({} if files is None else files)
        self._timeout = _checked_seconds(timeout)
        self._limits = {
            protocol.MEMORY: _checked_count("memory_mib", memory_mib) * _MIB,
            protocol.OUTPUT: _checked_count("output_mib", output_mib) * _MIB,
            protocol.DISK: _checked_count("disk_mib", disk_mib) * _MIB,
            "processes": _checked_count("processes", processes),
        }
        self._packages = packages
        self._sharing: Sharing | None = None  # it has the keeper, while the sandbox is open

    async def __aenter__(self) -> Self:
        if self._sharing:
            raise ContractError("this sandbox is open already: make one for each trial")
        await self._open(await self._proven_launch())
        return self

    async def _proven_launch(self) -> Launch:
        try:
            launch = await asyncio.to_thread(plan_launch, self._packages)
        except InputError as error:
            raise Unavailable(str(error), permanent=True) from None
        key = (*launch.bubblewrap, *launch.program)
        if key not in _proven:
            await Sandbox()._prove(launch)
            _proven.add(key)
        return launch

    async def __aexit__(self, *_: object) -> None:
        sharing = self._sharing
        self._sharing = None
        if sharing:
            try:
                await sharing.close()
            finally:
                await sharing.keeper.aclose()

    async def _open(self, launch: Launch) -> None:
        keeper = KeeperProcess()
        await keeper.open(launch)
        self._sharing = Sharing(keeper, launch, self._limits)
        try:
            await keeper.start(launch, self._limits, is_for_program=False)
            await self._add(self._files)
        except BaseException:
            await self.__aexit__()
            raise

    async def _prove(self, launch: Launch) -> None:
        """Runs a first command, so that a machine on which none can run is found out before an agent is asked."""
        try:
            await self._open(launch)
            result = await self.run("python -S -c pass")
        except Unavailable as error:
            advice = f". {_NAMESPACES}. {WITHOUT}" if launch.bubblewrap else ""
            raise Unavailable(f"{str(error).rstrip('.')}{advice}", permanent=True) from None
        finally:
            await self.__aexit__()
        if result.status:
            raise Unavailable(f"bash or Python does not run in the sandbox: {result.output.strip()}", permanent=True)

    async def _ask(self, *request: object) -> Answer:
        return await sharing_of(self).keeper.ask(*request)

    async def run(self, command: str, *, timeout: float | None = None) -> CommandResult:
        """Runs a command with bash, in the folder and with no input. All of its processes end when it does.

        Args:
            command: The command. Commands that are given at the same time run one after the other.
            timeout: The seconds that it may take. Default: the sandbox's own.

        Returns:
            Its output and how it ended. Nothing that a command does raises an exception, or spoils the sandbox.
        """
        if not isinstance(command, str):
            raise InputError(f"a command is one string, not {brief(command)}")
        seconds = self._timeout if timeout is None else _checked_seconds(timeout)
        encoded = as_bytes(command)
        if b"\0" in encoded or len(encoded) > _LONGEST_COMMAND:
            return CommandResult(f"A command has at most {_LONGEST_COMMAND:,} bytes, and no NUL.\n", _CANNOT_RUN)
        kind, status, output = await self._ask(protocol.RUN, encoded, seconds)
        return CommandResult(output.decode(errors="replace"), status, None if kind == protocol.DONE else kind)

    async def read(self, path: str) -> str | None:
        """Reads a file as UTF-8.

        Args:
            path: Its path in the folder.

        Returns:
            Its text, or None where `read_bytes` gives None.
        """
        content = await self.read_bytes(path)
        return None if content is None else content.decode(errors="replace")

    async def read_bytes(self, path: str) -> bytes | None:
        """Reads a file. It follows no link.

        Args:
            path: Its path in the folder.

        Returns:
            Its content, or None if the folder has no plain file of at most 16 MiB at that path.
        """
        try:
            checked = checked_path(path)
        except InputError:  # the path may be the agent's, which must not be able to make the game fail
            return None
        answer = await self._ask(protocol.READ, checked, _LARGEST_READ)
        return answer.content if answer.kind == protocol.DONE else None

    async def write(self, path: str, content: str | bytes) -> None:
        """Writes a file for the agent, within the disk's limit. It makes the folders on its way, and follows no link.

        Args:
            path: Its path in the folder.
            content: Its text or its bytes.

        Raises:
            ToolError: The path leaves the folder, something is in the way, or the disk is full.
        """
        try:
            checked = checked_path(path)
        except InputError as error:
            raise ToolError(str(error)) from None
        answer = await self._ask(protocol.WRITE, checked, as_bytes(content))
        if answer.kind != protocol.DONE:
            raise ToolError(f"'{checked}' cannot be written: {answer.content.decode()}")

    async def add(self, files: Mapping[str, str | bytes]) -> None:
        """Adds files of the game's own, such as hidden tests. They replace whatever is in their way, and always fit.

        Args:
            files: The text or the bytes of each file, by its path in the folder.

        Raises:
            InputError: A path leaves the folder.
        """
        await self._add(checked_files(files))

    async def _add(self, files: dict[str, bytes]) -> None:
        answer = await self._ask(protocol.ADD, files)
        if answer.kind != protocol.DONE:  # a running program has taken their room, or has changed their folders
            await sharing_of(self).end_programs(protocol.DISK)
            answer = await self._ask(protocol.ADD, files)
        if answer.kind != protocol.DONE:
            raise Unavailable(f"the sandbox has failed to add files: {answer.content.decode()}")


def sharing_of(sandbox: Sandbox) -> Sharing:
    """Returns what programs need of an open sandbox. Raises ContractError if it is not open."""
    if not sandbox._sharing:
        raise ContractError("the sandbox is not open: use `await self.enter(sandbox)` or `async with sandbox`")
    return sandbox._sharing


def require_sandbox() -> None:
    """Raises InputError if no sandbox can be opened here. It blocks, also on a thread that runs an event loop."""
    with concurrent.futures.ThreadPoolExecutor(1) as thread:
        try:
            thread.submit(asyncio.run, Sandbox()._proven_launch()).result()
        except Unavailable as error:
            raise InputError(str(error)) from None


def _checked_seconds(seconds: object) -> float:
    if isinstance(seconds, bool) or not isinstance(seconds, int | float) or not 0 < seconds < math.inf:
        raise InputError(f"a timeout is a number of seconds above 0, not {brief(seconds)}")
    return float(seconds)


def _checked_count(name: str, count: object) -> int:
    if type(count) is not int or not 1 <= count <= _LARGEST_LIMIT:
        raise InputError(f"{name} is a whole number from 1 to {_LARGEST_LIMIT:,}, not {brief(count)}")
    return count
