"""Runs one command or program to its end or to a limit, and leaves none of its processes behind."""

import os
import select
import time

from trialyard.service.tools.sandbox.inside import protocol
from trialyard.service.tools.sandbox.inside.places import Place
from trialyard.service.tools.sandbox.inside.system import KILL, reset_signals

CONTROL = 0
"""The descriptor of the connection to Trialyard."""
_CHECK_SECONDS = 0.01
_PROGRAM_CHECK_SECONDS = 0.05  # a program runs for the whole of its trial, and mostly waits
_EXIT_SECONDS = 0.0005  # between looks at a command that has closed its output, and so is about to end
_CHUNK = 2**16
# The outer shell is the first process of the command's namespace. It reaps orphans, and signals do not reach it as they
# do other processes, so the command must not take its place.
_SHELL = [b"/bin/sh", b"-c", b'bash -c "$1"; exit $?', b"sh"]
_PROGRAM_SHELL = [b"/bin/sh", b"-c", b'/bin/sh -c "$1"; exit $?', b"sh"]


def run(place: Place, command: bytes, seconds: float, limits: dict[str, int]) -> tuple[str, int, bytes]:
    """Returns the kind of the reply, the command's exit status and its output."""
    reading, writing = os.pipe()
    pid = _start(place, [*_SHELL, command], {}, [os.open(os.devnull, os.O_RDONLY), writing, os.dup(writing)])
    os.set_blocking(reading, False)
    most = limits[protocol.OUTPUT]
    output = bytearray()
    status = None
    kind = protocol.DONE
    watched = [CONTROL, reading]
    deadline = time.monotonic() + seconds
    next_check = time.monotonic() + _CHECK_SECONDS
    try:
        while kind == protocol.DONE and len(output) <= most:
            ready = select.select(watched, [], [], _CHECK_SECONDS if reading in watched else _EXIT_SECONDS)[0]
            if reading in ready and not _read_into(output, reading):
                watched.remove(reading)
            ended, wait_status = os.waitpid(pid, os.WNOHANG)
            if ended:
                status = os.waitstatus_to_exitcode(wait_status)
            if ended or CONTROL in ready:
                break
            if time.monotonic() > deadline:
                kind = protocol.TIME
            elif time.monotonic() > next_check:
                kind = protocol.MEMORY if place.is_out_of_memory() else kind
                next_check = time.monotonic() + _CHECK_SECONDS
    finally:
        place.end_all(pid, is_reaped=status is not None)
    while len(output) <= most and _read_into(output, reading):
        pass
    os.close(reading)
    if len(output) > most:
        kind = protocol.OUTPUT
    return kind, _as_shell_has_it(status if kind == protocol.DONE else None), bytes(output[:most])


def run_program(place: Place, command: bytes, variables: dict[str, str], streams: list[int]) -> tuple[str, int, bytes]:
    """Returns the reply for a program, which has standard streams of its own and no limit on its time."""
    pid = _start(place, [*_PROGRAM_SHELL, command], variables, streams)
    status = None
    try:
        while not select.select([CONTROL], [], [], _PROGRAM_CHECK_SECONDS)[0]:
            ended, wait_status = os.waitpid(pid, os.WNOHANG)
            if ended:
                status = os.waitstatus_to_exitcode(wait_status)
                break
            if place.is_out_of_memory():
                return protocol.MEMORY, _as_shell_has_it(None), b""
    finally:
        place.end_all(pid, is_reaped=status is not None)
    return protocol.DONE, _as_shell_has_it(status), b""


def _as_shell_has_it(status: int | None) -> int:
    """Returns the exit status for a return code, or for None that of a command which was stopped."""
    if status is None:
        return 128 + KILL
    return status if status >= 0 else 128 - status


def _read_into(output: bytearray, pipe: int) -> bool:
    """Adds a chunk of the pipe to the output, and returns whether there was any."""
    try:
        chunk = os.read(pipe, _CHUNK)
    except BlockingIOError:
        return False
    output += chunk
    return bool(chunk)


def _start(place: Place, words: list[bytes], variables: dict[str, str], streams: list[int]) -> int:
    """Starts a shell, hands it the streams, and returns its process id. Raises OSError if it could not be confined."""
    for stream in streams:
        place.lend(stream)
    errors, error_report = os.pipe()
    pid = place.fork()
    if not pid:
        try:
            os.setsid()
            reset_signals()
            for number, stream in enumerate(streams):  # they replace the connections to Trialyard
                os.dup2(stream, number)
            place.enter()
            os.execve(words[0], words, os.environ | variables)
        except BaseException as error:
            os.write(error_report, str(error).encode())
        finally:
            os._exit(1)
    for descriptor in (error_report, *streams):
        os.close(descriptor)
    with open(errors, "rb") as report:
        if cause := report.read():
            raise OSError(f"a command cannot be started: {cause.decode()}")
    return pid
