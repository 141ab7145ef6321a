"""Plays a shell task: the agent works in a sandbox, and hidden tests then score its files."""

from types import MappingProxyType
from typing import Any

import trialyard as ty
from trialyard.games.shell.task import read_task
from trialyard.games.shell.testing import run_tests


class Shell(ty.ToolGame):
    """Do the task in a Linux sandbox, which has Python and no network. Your working folder has the task's files.

    When you are done, reply without calling a tool. Hidden tests then check the files in that folder.
    """

    uses_sandbox = True
    response_timeout = 0  # each command has its own limit
    settings = MappingProxyType(
        {"timeout": 60.0, "test_timeout": 120.0, "memory_mib": 1024, "processes": 256, "disk_mib": 256}
    )

    @classmethod
    def check_task(cls, task: dict[str, Any]) -> None:
        read_task(task)

    async def start(self, task: dict[str, Any]) -> str:
        config = self.trial.config
        self._task = read_task(task)
        self._info: dict[str, Any] = {}
        ty.Sandbox(timeout=config.test_timeout)  # making one checks the limit, which must not wait for the scoring
        sandbox = ty.Sandbox(
            self._task.files,
            timeout=config.timeout,
            memory_mib=config.memory_mib,
            processes=config.processes,
            disk_mib=config.disk_mib,
        )
        self._sandbox = await self.enter(sandbox)
        if not self._task.submit:
            return self._task.instruction
        return f"{self._task.instruction}\n\nOnly these files of yours are tested: {', '.join(self._task.submit)}"

    @ty.tool
    async def bash(self, command: str) -> str:
        """Runs a command in the working folder, and returns its output.

        Files stay from one command to the next. Variables, `cd` and background processes do not.

        Args:
            command: The command, for bash.
        """
        return str(await self._sandbox.run(command))

    @ty.tool
    async def write_file(self, path: str, content: str) -> str:
        """Creates or replaces a file.

        Args:
            path: Its path from the working folder.
            content: All of its text.
        """
        await self._sandbox.write(path, content)
        return f"Wrote {path}"

    async def score(self, answer: str) -> bool:
        passed, self._info = await run_tests(self._sandbox, self._task, self.trial.config.test_timeout)
        return passed

    async def step(self, actions: dict[str, Any]) -> ty.Step:
        """Adds the tests' output to the last step's info, which no actor sees."""
        step = await super().step(actions)
        if self._info:
            step.info = {**step.info, **self._info}
        return step
