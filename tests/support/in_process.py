"""Runs the `trialyard` command in the test's own process, which saves the imports that take most of its time.

The command gets a folder, variables and standard streams of its own, and what it changes of the process is put back.
"""

import contextlib
import logging
import os
import subprocess
import sys
import tempfile
import threading
import traceback
from pathlib import Path
from unittest import mock

from trialyard._util import processes
from trialyard._util.imports import is_users_module
from trialyard._util.logs import Throttle
from trialyard.cli.main import main
from trialyard.cli.terminal import json_output

_one_at_a_time = threading.Lock()


def run(arguments, *, cwd, stdin, env):
    """Returns what `subprocess.run` would."""
    statuses = []
    with (
        _one_at_a_time,
        _streams(stdin) as printed,
        contextlib.chdir(cwd),
        mock.patch.dict(os.environ, env),
        _own_imports(env["PYTHONPATH"]),
        _fresh_logs(),
        mock.patch("signal.signal"),  # only the main thread may set a handler, and no signal is sent here
        mock.patch.object(processes, "is_command_line"),
    ):
        # The test's own thread may be running an event loop.
        thread = threading.Thread(target=lambda: statuses.append(_status_of(arguments)), daemon=True)
        thread.start()
        thread.join(150)
    assert statuses, f"{arguments} did not end. Does it wait for this process, and so need a new one?"
    return subprocess.CompletedProcess(arguments, *statuses, *printed)


def _status_of(arguments):
    try:
        main(arguments, prog_name="trialyard")
    except SystemExit as leaving:
        if isinstance(leaving.code, str):
            print(leaving.code, file=sys.stderr)
            return 1
        return leaving.code or 0
    except BaseException:
        traceback.print_exc()
        return 1


@contextlib.contextmanager
def _streams(stdin):
    """Replaces the descriptors too, which children and native code write to. Gives a list for the two outputs."""
    printed = []
    with contextlib.ExitStack() as stack:
        files = [stack.enter_context(tempfile.TemporaryFile("w+")) for _ in range(3)]
        files[0].write(stdin)
        files[0].seek(0)
        with contextlib.ExitStack() as replaced:
            for number, name in enumerate(("stdin", "stdout", "stderr")):
                saved = os.dup(number)
                replaced.callback(os.close, saved)
                replaced.callback(os.dup2, saved, number)
                os.dup2(files[number].fileno(), number)
                errors = "backslashreplace" if name == "stderr" else "strict"
                stream = open(number, "w" if number else "r", buffering=1, errors=errors, closefd=False)  # noqa: SIM115
                replaced.callback(stream.flush)
                replaced.enter_context(mock.patch.object(sys, name, stream))
            replaced.callback(_close_json_output)
            yield printed
        for file in files[1:]:
            file.seek(0)
            printed.append(file.read())


def _close_json_output():
    if json_output.cache_info().currsize:
        json_output().close()
        json_output.cache_clear()


@contextlib.contextmanager
def _own_imports(python_path):
    """Has the command import the modules of a test's temporary folder afresh, and forgets them afterwards."""
    here = Path.cwd()
    own_names = {path.stem for path in here.iterdir()} if not _is_in_repository(here) else set()
    hidden = {name: sys.modules.pop(name) for name in list(sys.modules) if _is_shadowed(name, own_names)}
    before = set(sys.modules)
    try:
        with mock.patch.object(sys, "path", [str(here), *python_path.split(os.pathsep), *sys.path]):
            yield
    finally:
        for name in set(sys.modules) - before:
            if _is_shadowed(name, own_names):
                del sys.modules[name]
        sys.modules.update(hidden)
        sys.path_importer_cache.pop(str(here), None)


def _is_in_repository(path):
    return path.is_relative_to(Path(__file__).resolve().parents[2])


def _is_shadowed(name, own_names):
    if name.partition(".")[0] not in own_names:
        return False
    module = sys.modules[name]
    return is_users_module(module) or (hasattr(module, "__path__") and not getattr(module, "__file__", None))


@contextlib.contextmanager
def _fresh_logs():
    """Leaves the command no handler but its own, and no memory of the lines that were logged before."""
    logger = logging.getLogger("trialyard")
    level = logger.level
    for name, module in list(sys.modules.items()):
        if name.startswith("trialyard."):
            for throttle in vars(module).values():
                if type(throttle) is Throttle:
                    throttle.__init__(throttle._logger, throttle._level, throttle._burst)
    try:
        with mock.patch.object(logging.root, "handlers", []), mock.patch.object(logger, "handlers", []):
            logger.setLevel(logging.NOTSET)
            yield
    finally:
        logger.setLevel(level)
