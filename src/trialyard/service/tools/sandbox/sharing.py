"""Lets programs have an open sandbox's folders, and ends them before the sandbox is scored or closed."""

import asyncio
import os
import secrets
import threading

from trialyard.service.actor import Unavailable
from trialyard.service.tools.sandbox.bubblewrap import Launch
from trialyard.service.tools.sandbox.inside import protocol
from trialyard.service.tools.sandbox.keeper_process import KeeperProcess

CLOSED = "the sandbox was closed while the program ran"
_open: dict[str, "Sharing"] = {}


class Sharing:
    """An open sandbox, as its programs know it. They may run on other threads' loops than the sandbox does."""

    def __init__(self, keeper: KeeperProcess, launch: Launch, limits: dict[str, int]) -> None:
        self.keeper = keeper
        self.launch = launch
        self.limits = limits
        self.key = secrets.token_hex(16)
        """The name by which seats find it. A trial's id would not do, since two orchestrators may use the same."""
        self.private_module = ""
        """The module of the game that it belongs to, if any."""
        self._loop = asyncio.get_running_loop()
        self._lock = threading.Lock()
        self._programs: dict[KeeperProcess, str] = {}  # each with the limit at which it was ended, if any
        _open[self.key] = self

    @property
    def is_closed(self) -> bool:
        return self.key not in _open

    async def admit(self, program: KeeperProcess) -> None:
        """Gives a program's keeper the folders. Raises Unavailable if the sandbox takes no more programs."""
        with self._lock:
            if self.is_closed:
                raise Unavailable(CLOSED)
            self._programs[program] = ""
        await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(self._give_folders(program), self._loop))

    async def _give_folders(self, program: KeeperProcess) -> None:
        folders = await self.keeper.fetch(protocol.SHARE)
        try:
            program.give([folders])
        finally:
            os.close(folders)

    def limit_of(self, program: KeeperProcess) -> str:
        """Returns the limit at which `end_programs` has ended a program, or ""."""
        return self._programs.get(program, "")

    def forget(self, program: KeeperProcess) -> None:
        """Forgets a program whose keeper has ended."""
        with self._lock:
            self._programs.pop(program, None)

    async def end_programs(self, limit: str) -> None:
        """Ends the programs that are running, and waits until all their processes are gone."""
        with self._lock:
            self._programs = {program: earlier or limit for program, earlier in self._programs.items()}
            endings = [program.end() for program in self._programs]
        await asyncio.gather(*endings)

    async def close(self) -> None:
        """Ends the programs, and admits no more. The sandbox's own commands can still run."""
        with self._lock:
            _open.pop(self.key, None)
        await self.end_programs("")


def find_sharing(key: str) -> Sharing:
    """Returns the sandbox with a key, or raises Unavailable if it is not open in this process."""
    if sharing := _open.get(key):
        return sharing
    raise Unavailable(
        "the game has a sandbox, and the agent's program may run only in there. But that sandbox is not open in this "
        "process: run the game and the actor in one process, and neither as a service of its own",
        permanent=True,
    )


os.register_at_fork(after_in_child=_open.clear)  # a fork has none of the threads that attend to them
