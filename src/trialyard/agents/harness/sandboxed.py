"""Runs a harness's program in its game's sandbox."""

import socket
from collections.abc import Mapping, Sequence

import trialyard as ty
from trialyard._util.processes import how_it_ended


class InSandbox:
    """The game's sandbox, from which a program reaches only the ports that it is given."""

    inherits_variables = False

    def __init__(self, program: ty.SandboxedProgram) -> None:
        self._program = program

    async def listen(self, port: int) -> socket.socket | None:
        return await self._program.listen(port)

    async def run(self, command: str, variables: Mapping[str, str], streams: Sequence[int]) -> str:
        result = await self._program.run(streams, variables)  # it was opened with the command, to find its files
        if result.limit:
            return f"was stopped at the sandbox's {result.limit} limit"
        return how_it_ended(result.status) if result.status else ""
