"""Fails a Python process that runs tests, if the agent's code ends it before the tests have.

The game installs this file as `sitecustomize` for the test command, so it imports only the standard library. It forks
the process: the child runs the tests and reports their status, and the parent exits with that and with nothing else.
"""

import os
import runpy
import sys
import traceback
from typing import Any, NoReturn

_HERE = os.path.dirname(os.path.abspath(__file__))
_FOLDER = os.path.dirname(_HERE)
_COMMAND = "<test command>"
_EARLY = "The solution ended the process before the tests had finished.\n"
_STARTS = ("cpython.run_file", "cpython.run_module", "cpython.run_command", "cpython.run_stdin")


def _is_agents(filename: str) -> bool:
    """Returns whether code is from a file of the folder that is no hidden test, or from a string."""
    if filename == _COMMAND or filename.startswith("<frozen "):
        return False
    path = os.path.abspath(os.path.join(_FOLDER, filename))
    with open(os.path.join(_HERE, "tests.txt"), encoding="utf-8") as file:
        tests = file.read().split("\n")
    is_inside = path.startswith(_FOLDER + os.sep) and not path.startswith(_HERE + os.sep)
    return is_inside and os.path.relpath(path, _FOLDER) not in tests


def _runs_solution(event: str, target: str) -> bool:
    """Returns whether the main program is the agent's own, which may exit as it likes."""
    if event == "cpython.run_module":
        stem = os.path.abspath(target.replace(".", os.sep))
        return any(os.path.exists(path) and _is_agents(path) for path in (f"{stem}.py", f"{stem}/__main__.py"))
    return event == "cpython.run_file" and _is_agents(os.path.abspath(target))


def _run_main(event: str, target: str) -> int:
    """Runs the main program as Python would, and returns its status."""
    try:
        if event == "cpython.run_file":
            runpy.run_path(os.path.abspath(target), run_name="__main__")
        elif event == "cpython.run_module":
            runpy.run_module(target, run_name="__main__", alter_sys=True)
        else:
            source = sys.stdin.read() if event == "cpython.run_stdin" else target
            exec(compile(source, _COMMAND, "exec"), vars(sys.modules["__main__"]))
    except SystemExit as ending:
        if any(_is_agents(frame.f_code.co_filename) for frame, _ in traceback.walk_tb(ending.__traceback__)):
            sys.stderr.write(_EARLY)
            return 1
        if ending.code is None or isinstance(ending.code, int):
            return (ending.code or 0) % 256
        print(ending.code, file=sys.stderr)
        return 1
    except BaseException:
        traceback.print_exc()
        return 1
    return 0


def _guard(event: str, target: str) -> NoReturn:
    # The processes that the tests start are theirs to judge.
    paths = os.environ.get("PYTHONPATH", "").split(os.pathsep)
    os.environ["PYTHONPATH"] = os.pathsep.join(path for path in paths if path != _HERE)
    reading, writing = os.pipe()
    child = os.fork()
    if not child:
        pid = os.getpid()
        status = _run_main(event, target)
        if os.getpid() == pid:  # a copy that the solution has forked does not speak for the tests
            os.write(writing, bytes([status]))
        raise SystemExit(status)
    os.waitpid(child, 0)
    os.set_blocking(reading, False)
    try:
        os._exit(os.read(reading, 1)[0])
    except BlockingIOError:
        os.write(2, _EARLY.encode())
        os._exit(1)


def _install() -> None:
    starts = list(_STARTS)

    def on_event(event: str, arguments: tuple[Any, ...]) -> None:
        if event in starts:
            starts.clear()
            target = arguments[0] if arguments else ""
            if not _runs_solution(event, target):
                _guard(event, target)

    vars(on_event)["__cantrace__"] = True  # the tests run within the hook, and may measure their coverage
    sys.addaudithook(on_event)


if __name__ == "sitecustomize":
    _install()
