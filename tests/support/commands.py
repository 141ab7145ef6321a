"""Runs the command line, and other programs."""

import json
import os
import queue
import subprocess
import sys
import threading
import time
from pathlib import Path

import in_process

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
        command = [sys.executable, "-m", "trialyard", *arguments]
        variables = {**os.environ, **env}
        done = subprocess.run(command, cwd=cwd, input=stdin, capture_output=True, text=True, timeout=150, env=variables)
    else:
        done = in_process.run(arguments, cwd=cwd, stdin=stdin, env=env)
    assert done.returncode == status, done.stdout + done.stderr
    return done


def json_lines(done):
    return [json.loads(line) for line in done.stdout.splitlines()]


class Process:
    """A child whose output can be waited for."""

    def __init__(self, *command, cwd=ROOT, env=None):
        env = {**os.environ, "PYTHONPATH": TEST_PATH, "PYTHONUNBUFFERED": "1", **(env or {})}
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        self.popen = subprocess.Popen(list(map(str, command)), cwd=cwd, env=env, text=True, **pipes)
        self.lines = []
        self._unread = queue.SimpleQueue()
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()

    def _read(self):
        with self.popen.stdout as output:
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
