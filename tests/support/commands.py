"""Runs the command line, and other programs."""

import contextlib
import json
import os
import queue
import shlex
import shutil
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

import in_process
import warm_python

ROOT = Path(__file__).resolve().parents[2]
SUPPORT = ROOT / "tests/support"
TEST_FOLDERS = sorted({str(path.parent) for path in (ROOT / "tests").glob("*/**/test_*.py")})
TEST_PATH = os.pathsep.join([str(SUPPORT), *TEST_FOLDERS])
"""A PYTHONPATH with which a command finds the tests' own games and actors."""


def trialyard(*arguments, status=0, cwd=ROOT, stdin="", env=None, new_process=False):
    """Runs the command, and checks its exit status. Ask for a `new_process` where the process itself matters."""
    arguments = list(map(str, arguments))
    env = {"PYTHONPATH": TEST_PATH, **(env or {})}
    if new_process:
        done = python("-m", "trialyard", *arguments, cwd=cwd, stdin=stdin, env=env)
    else:
        _forget_bytecode(cwd)
        done = in_process.run(arguments, cwd=cwd, stdin=stdin, env=env)
    assert done.returncode == status, done.stdout + done.stderr
    return done


def python(*arguments, cwd=ROOT, stdin="", env=None):
    """Runs Python in a new process that has done its imports, and returns what `subprocess.run` would."""
    with contextlib.ExitStack() as stack:
        files = [stack.enter_context(tempfile.TemporaryFile("w+")) for _ in range(3)]
        files[0].write(stdin)
        files[0].seek(0)
        child = _start([sys.executable, *map(str, arguments)], [file.fileno() for file in files], cwd, env)
        stack.callback(child.kill)
        child.wait(150)
        for file in files:
            file.seek(0)
        return subprocess.CompletedProcess(arguments, child.returncode, files[1].read(), files[2].read())


def warm_command():
    """Returns a command that stands in for `python`."""
    return [sys.executable, "-I", "-S", warm_python.__file__, warm_python.address]


def warm_programs(folder):
    """Writes stand-ins for `python` and `trialyard` into a folder, and returns that for a PATH."""
    for name, arguments in (("python", ""), ("trialyard", "-m trialyard")):
        (folder / name).write_text(f'#!/bin/sh\nexec {shlex.join(warm_command())} {arguments} "$@"\n')
        (folder / name).chmod(0o755)
    return folder


def _forget_bytecode(folder):
    """Python would take a module that a test has rewritten within the second, at the same size, for unchanged."""
    if not Path(folder).resolve().is_relative_to(ROOT):
        shutil.rmtree(Path(folder, "__pycache__"), ignore_errors=True)


def _start(command, streams, cwd, env):
    _forget_bytecode(cwd)
    env = {**os.environ, "PYTHONPATH": TEST_PATH, "PYTHONUNBUFFERED": "1", **(env or {})}
    if command[0] == sys.executable and warm_python.address:
        return warm_python.Popen(command[1:], streams, cwd=cwd, env=env)
    return subprocess.Popen(command, stdin=streams[0], stdout=streams[1], stderr=streams[2], cwd=cwd, env=env)


def json_lines(done):
    return [json.loads(line) for line in done.stdout.splitlines()]


class Process:
    """A child whose output can be waited for."""

    def __init__(self, *command, cwd=ROOT, env=None):
        self._output, writing = os.pipe()
        with open(os.devnull) as nothing, open(writing, "w"):
            self.popen = _start(list(map(str, command)), [nothing.fileno(), writing, writing], cwd, env)
        self.lines = []
        self._unread = queue.SimpleQueue()
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()

    def _read(self):
        with open(self._output) as output:
            for line in output:
                self.lines.append(line)
                self._unread.put(line)
        self._unread.put(None)

    def wait_for(self, text, seconds=60):
        deadline = time.monotonic() + seconds
        while (line := self._unread.get(timeout=max(deadline - time.monotonic(), 0))) is not None:
            if text in line:
                return line.strip()
        raise AssertionError(f"it ended without printing {text!r}:\n{''.join(self.lines)}")

    def finish(self):
        status = self.popen.wait(60)
        self._reader.join(10)
        return status, "".join(self.lines)

    def close(self):
        self.popen.terminate()
        try:
            self.popen.wait(10)
        except subprocess.TimeoutExpired:
            self.popen.kill()


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().split()[2] != "Z"
    except (FileNotFoundError, ProcessLookupError):
        return False
