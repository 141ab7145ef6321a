"""Starts real Python processes in a tenth of the time, as forks of warm_server.py, which has done their imports.

As a script it stands in for `python`, for a library that starts the process itself: SOCKET ARGUMENTS.
"""

import contextlib
import json
import os
import signal
import socket
import subprocess
import sys
import tempfile

address = None
"""The socket, in a test's own process. It is no variable, or a scenario would leave its namespace by it."""


@contextlib.contextmanager
def serving():
    """Runs the server, and gives its address."""
    with tempfile.TemporaryDirectory() as folder, socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as listener:
        listener.bind(f"{folder}/python")
        listener.listen()
        command = [sys.executable, "-u", f"{os.path.dirname(__file__)}/warm_server.py", str(listener.fileno())]
        env = {**os.environ, "PYTHONPATH": "", "GRPC_VERBOSITY": "ERROR"}
        with subprocess.Popen(command, stdin=subprocess.PIPE, pass_fds=[listener.fileno()], env=env):
            listener.close()
            yield f"{folder}/python"


class Popen:
    """The part of `subprocess.Popen` that the tests use. `streams` are three descriptors."""

    def __init__(self, arguments, streams, *, cwd, env):
        self.args = arguments
        self.returncode = None
        self._server = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        self._server.connect(address)
        request = {"arguments": arguments, "cwd": os.path.abspath(cwd), "env": dict(env)}
        socket.send_fds(self._server, [json.dumps(request).encode()], streams)
        self.pid = int(self._server.recv(32))

    def wait(self, timeout=None):
        if self.returncode is None:
            self._server.settimeout(timeout)
            try:
                self.returncode = int(self._server.recv(32))
            except (TimeoutError, BlockingIOError):
                raise subprocess.TimeoutExpired(self.args, timeout) from None
            self._server.close()
        return self.returncode

    def poll(self):
        with contextlib.suppress(subprocess.TimeoutExpired):
            return self.wait(0)

    def send_signal(self, number):
        if self.poll() is None:
            with contextlib.suppress(ProcessLookupError):  # it has ended since
                os.kill(self.pid, number)

    def terminate(self):
        self.send_signal(signal.SIGTERM)

    def kill(self):
        self.send_signal(signal.SIGKILL)


if __name__ == "__main__":
    address = sys.argv[1]
    child = Popen(sys.argv[2:], [0, 1, 2], cwd=".", env=os.environ)
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda number, _: os.kill(child.pid, number))
    sys.exit(child.wait())
