"""Imports the libraries once, and forks a process for each `python ARGUMENTS` that warm_python.py asks for.

It is given the descriptor of its socket, and ends when its standard input is closed.
"""

import atexit
import contextlib
import gc
import importlib
import json
import os
import pkgutil
import runpy
import selectors
import signal
import socket
import sys
import threading
import traceback
import types

LIBRARIES = (
    "gymnasium",
    "httpx2",
    "mcp.server",
    "numpy",
    "openai.resources.chat",
    "pytest",  # a command may import a test's module for its games
    "scipy.special",
    "uvicorn",
    "uvloop",
)


def preload():
    import trialyard

    for module in pkgutil.walk_packages(trialyard.__path__, "trialyard."):
        if not module.name.endswith(("__main__", ".sb3", ".minari", ".parquet", ".columns", ".worker")):
            importlib.import_module(module.name)
    for name in LIBRARIES:
        importlib.import_module(name)
    gc.freeze()  # or each child's first collection would copy every page


def serve(listener):
    """Returns in each child, with its request and its three standard streams."""
    selector = selectors.PollSelector()
    selector.register(listener, selectors.EVENT_READ)
    selector.register(0, selectors.EVENT_READ)
    callers = {}  # by the descriptor that tells of their child's end
    while True:
        for key, _ in selector.select():
            if key.fileobj is listener:
                caller = listener.accept()[0]
                request, streams, *_ = socket.recv_fds(caller, 2**20, 3)
                pid = os.fork()
                if not pid:
                    for other in (listener, caller, *(other for other, _ in callers.values())):
                        other.close()
                    for descriptor in callers:
                        os.close(descriptor)
                    return json.loads(request), streams
                for stream in streams:
                    os.close(stream)
                caller.send(b"%d" % pid)
                ending = os.pidfd_open(pid)
                callers[ending] = caller, pid
                selector.register(ending, selectors.EVENT_READ)
            elif key.fd in callers:
                caller, pid = callers.pop(key.fd)
                selector.unregister(key.fd)
                os.close(key.fd)
                with caller, contextlib.suppress(BrokenPipeError):
                    caller.send(b"%d" % os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
            else:
                for _, pid in callers.values():
                    os.kill(pid, signal.SIGKILL)
                os._exit(0)


def become(request, streams):
    """Gives this child the streams, folder and variables of a new interpreter."""
    for number, stream in enumerate(streams):
        os.dup2(stream, number)
        os.close(stream)
    os.chdir(request["cwd"])
    os.environ.clear()
    os.environ.update(request["env"])
    sys.path[:1] = filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep))
    importlib.invalidate_caches()
    sys.modules["__main__"] = types.ModuleType("__main__")
    sys.modules["numpy"].random.seed()
    sys.modules["trialyard.runtime.sigterm"]._is_forked = False
    signal.signal(signal.SIGINT, signal.default_int_handler)


def run(first, *rest):
    """Does what `python -m MODULE`, `python -c CODE` or `python SCRIPT` does."""
    names = vars(sys.modules["__main__"])
    sys.path.insert(0, os.getcwd() if first in ("-m", "-c") else os.path.dirname(os.path.abspath(first)))
    sys.argv = [first, *rest[1:]] if first in ("-m", "-c") else [first, *rest]
    if first == "-m":
        runpy._run_module_as_main(rest[0])
    elif first == "-c":
        exec(compile(rest[0], "<string>", "exec"), names)
    else:
        names["__file__"] = os.path.abspath(first)
        with open(first, "rb") as script:
            code = compile(script.read(), names["__file__"], "exec")
        exec(code, names)


def run_and_exit(arguments):
    """Ends as Python does, but for freeing the modules, which takes longer than most commands."""
    pid = os.getpid()
    status = 0
    try:
        run(*arguments)
    except SystemExit as leaving:
        if os.getpid() != pid or isinstance(leaving.code, str):
            raise
        status = leaving.code or 0
    except Exception:
        traceback.print_exc()
        status = 1
    threading._shutdown()
    atexit._run_exitfuncs()
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(status)


def main():
    listener = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET, fileno=int(sys.argv[1]))
    preload()
    request, streams = serve(listener)
    become(request, streams)
    run_and_exit(request["arguments"])


if __name__ == "__main__":
    main()
