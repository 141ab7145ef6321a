"""Runs a harness's program: on this machine, or in its game's sandbox."""

import asyncio
import concurrent.futures
import contextlib
import os
import shlex
import shutil
import socket
import subprocess
import threading
from collections.abc import AsyncIterator, Mapping, Sequence
from typing import Protocol

import trialyard as ty
from trialyard._util.processes import how_it_ended
from trialyard._util.reaper import reaped
from trialyard.agents.harness.sandboxed import InSandbox


class Place(Protocol):
    """Somewhere for a program to run."""

    inherits_variables: bool
    """Whether the program may have this process's environment variables."""

    async def listen(self, port: int) -> socket.socket | None:
        """Returns a socket that listens on this port of the program's loopback, or None if that is the machine's."""

    async def run(self, command: str, variables: Mapping[str, str], streams: Sequence[int]) -> str:
        """Runs a shell command, with these descriptors as its standard input, output and error.

        Returns how it failed, such as "exited with status 1", or "" if it did not. All of its processes are gone when
        this returns, and also when it is cancelled.
        """


@contextlib.asynccontextmanager
async def place_for(seat: ty.Seat, command: str, files: Sequence[str]) -> AsyncIterator[Place]:
    """Opens the place in which a seat's program runs. Raises Unavailable if it has none."""
    if seat.has_sandbox:
        async with ty.SandboxedProgram(command, inside=seat, files=files) as program:
            yield InSandbox(program)
    else:
        yield ThisMachine()


class ThisMachine:
    """The user's own machine and working folder."""

    inherits_variables = True

    async def listen(self, port: int) -> None:
        return None

    async def run(self, command: str, variables: Mapping[str, str], streams: Sequence[int]) -> str:
        lifeline, held = os.pipe()
        ended: concurrent.futures.Future[int] = concurrent.futures.Future()
        ended.set_running_or_notify_cancel()  # so that a waiter's cancellation leaves it alone

        def attend() -> None:
            try:
                _check_program(command, variables)
                process = subprocess.Popen(
                    reaped(["/bin/sh", "-c", command], lifeline),
                    stdin=streams[0],
                    stdout=streams[1],
                    stderr=streams[2],
                    env=variables,
                    pass_fds=[lifeline],
                    start_new_session=True,  # Ctrl-C is for Trialyard, which then ends the program
                )
                ended.set_result(process.wait())
            except OSError as error:
                ended.set_exception(ty.Unavailable(f"the program cannot be started: {error}"))
            except Exception as error:
                ended.set_exception(error)

        # An event loop's own way to start a process forks, which gRPC does not survive.
        threading.Thread(target=attend, name="trialyard-harness", daemon=True).start()
        try:
            status = await asyncio.wrap_future(ended)
        finally:
            os.write(held, b"\n")  # closing alone would not do if a fork of this process holds the pipe too
            os.close(held)
            ended.add_done_callback(lambda _: os.close(lifeline))
            if not ended.done():
                await asyncio.gather(asyncio.wrap_future(ended), return_exceptions=True)
        return how_it_ended(status) if status else ""


def _check_program(command: str, variables: Mapping[str, str]) -> None:
    """Raises Unavailable, which stops the run, if a command begins with the plain name of a program that is missing."""
    program = shlex.split(command)[0]
    is_plain = shlex.quote(program) == program and "=" not in program
    if not is_plain or shutil.which(program, path=variables.get("PATH")):
        return
    # It may be a word of the shell's own, such as `cd`.
    known = subprocess.run(["/bin/sh", "-c", f"command -v {program}"], capture_output=True, env=variables, check=False)
    if known.returncode or "/" in program:
        raise ty.Unavailable(f"there is no program '{program}' that can be run", permanent=True)
