"""Decides what a sandbox sees of the machine, and writes the command that starts its keeper."""

import functools
import importlib
import os
import platform
import re
import shutil
import sys
from dataclasses import dataclass
from pathlib import Path

from trialyard.errors import InputError
from trialyard.service.tools.sandbox.inside.protocol import FOLDER
from trialyard.service.tools.sandbox.seccomp import MACHINES

NO_SANDBOX = "TRIALYARD_NO_SANDBOX"
PACKAGES = "TRIALYARD_SANDBOX_PACKAGES"
WITHOUT = f"To run agents' commands on this machine with no sandbox, as yourself, set {NO_SANDBOX}=1"

_OLDEST_KERNEL = (5, 14)  # earlier ones count a user's processes in all namespaces together
_NOBODY = 65534
# /usr is not shown whole, since containers keep their applications in places such as /usr/src.
_PROGRAMS = ("bin", "sbin", "lib", "lib32", "lib64", "libexec")
_SYSTEM = (
    *(f"/{name}" for name in _PROGRAMS),
    *(f"{prefix}/{name}" for prefix in ("/usr", "/usr/local") for name in (*_PROGRAMS, "include", "share")),
    "/etc/alternatives",
    "/etc/ld.so.cache",
)
_PATH = "/run/bin:/usr/local/bin:/usr/bin:/bin:/usr/local/sbin:/usr/sbin:/sbin"
_PACKAGES_INSIDE = "/run/packages"
_KEEPER_RIGHTS = ("SYS_ADMIN", "SETUID", "SETGID", "SETFCAP", "KILL", "CHOWN", "FOWNER", "DAC_OVERRIDE", "SYS_PTRACE")
_KEEPER_SOURCE = Path(__file__).resolve().parent / "inside"
_KEEPER_PACKAGE = "trialyard/service/tools/sandbox/inside"
_START_KEEPER = (
    "import sys; sys.path.append(sys.argv[1]); from trialyard.service.tools.sandbox.inside.keeper import main; main()"
)
_VARIABLES = {"LANG": "C.UTF-8", "TERM": "dumb", "PYTHONNOUSERSITE": "1", "PYTHONUNBUFFERED": "1"}


@dataclass(frozen=True)
class Launch:
    """How a keeper is started."""

    program: list[str]
    """The keeper's own command."""
    variables: dict[str, str]
    bubblewrap: list[str]
    """Bubblewrap and its options, or nothing if the user has asked for no sandbox."""
    is_root: bool = False


def plan_launch(packages: str | os.PathLike[str] | None) -> Launch:
    """Returns how to start a keeper here. Raises InputError if this machine can have no sandbox."""
    wish = os.environ.get(NO_SANDBOX, "")
    if wish not in ("", "0", "1"):
        raise InputError(f"{NO_SANDBOX} is 1 or 0, not '{wish}'")
    packages = packages or os.environ.get(PACKAGES)
    if packages and not Path(packages).is_dir():
        raise InputError(f"there is no folder '{os.fspath(packages)}' with packages for the sandbox")
    if sys.platform == "win32":
        raise InputError("a sandbox needs Linux: on Windows, run Trialyard in WSL 2")
    folder = str(Path(packages).resolve()) if packages else ""
    return _unconfined(folder) if wish == "1" else _confined(folder)


def _unconfined(packages: str) -> Launch:
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ.get("PATH", os.defpath)])
    variables = {**_VARIABLES, "PATH": path, **({"PYTHONPATH": packages} if packages else {})}
    return Launch([sys.executable, "-I", "-S", "-c", _START_KEEPER, str(_KEEPER_SOURCE.parents[4])], variables, [])


def _confined(packages: str) -> Launch:
    bubblewrap = _find_bubblewrap()
    # The keeper cannot save its own bytecode, and would be compiled for every trial.
    importlib.import_module(f"{_KEEPER_PACKAGE.replace('/', '.')}.keeper")
    python = _interpreter()
    is_root = _can_become_nobody()
    variables = {**_VARIABLES, "PATH": _PATH, "HOME": "/tmp", "TMPDIR": "/tmp", "USER": "agent"}
    options = [bubblewrap, "--die-with-parent", "--new-session", "--as-pid-1", "--hostname", "sandbox"]
    options += ["--unshare-pid", "--unshare-net", "--unshare-ipc", "--unshare-uts", "--unshare-cgroup-try"]
    if not is_root:
        options += ["--unshare-user", "--uid", "0", "--gid", "0"]
    options += ["--cap-drop", "ALL"]
    for right in _KEEPER_RIGHTS:
        options += ["--cap-add", f"CAP_{right}"]
    options += ["--proc", "/proc", "--dev", "/dev", "--dir", "/tmp", "--dir", "/etc", "--dir", FOLDER, "--chdir", "/"]
    options += ["--dir", "/run/bin", "--symlink", python, "/run/bin/python", "--symlink", python, "/run/bin/python3"]
    options += _mounts()
    options += _showing(_KEEPER_SOURCE, f"/run/{_KEEPER_PACKAGE}")
    if packages:
        options += _showing(Path(packages), _PACKAGES_INSIDE)
        variables["PYTHONPATH"] = _PACKAGES_INSIDE
    return Launch([python, "-I", "-S", "-c", _START_KEEPER, "/run"], variables, options, is_root)


def _find_bubblewrap() -> str:
    if sys.platform != "linux" or platform.machine() not in MACHINES:
        raise InputError(f"a sandbox needs Linux on {' or '.join(MACHINES)}. {WITHOUT}")
    if tuple(map(int, re.findall(r"\d+", platform.release())[:2])) < _OLDEST_KERNEL:
        raise InputError(f"a sandbox needs Linux 5.14 or later, and this is {platform.release()}. {WITHOUT}")
    found = shutil.which("bwrap")
    if not found:
        install = "`sudo apt install bubblewrap` or `sudo dnf install bubblewrap`"
        raise InputError(f"a sandbox needs bubblewrap, which is not installed: run {install}. {WITHOUT}")
    return found


def _can_become_nobody() -> bool:
    """Returns whether this process is root, in a user namespace that has other users too."""
    if os.geteuid():
        return False
    ranges = [list(map(int, line.split())) for line in Path("/proc/self/uid_map").read_text().splitlines()]
    return any(first <= _NOBODY < first + count for first, _, count in ranges)


def _mounts() -> list[str]:
    """Returns the options that show the system's programs and Python, without anything of the user's among them."""
    options = []
    system = []
    for path in map(Path, _SYSTEM):
        if path.is_symlink():
            options += ["--symlink", str(path.readlink()), str(path)]
        elif path.exists():
            options += _showing(path, str(path))
            system.append(path)
    store = Path(os.environ.get("TRIALYARD_STORE") or ".trialyard/trials.db").parent
    private = {Path(os.path.realpath(path)) for path in (".", os.path.expanduser("~"), sys.prefix, store)}
    private.update(path.resolve() for path in Path("/usr/local/lib").glob("python*/*-packages"))
    private.add(_standard_library() / "site-packages")
    shown = [path for path in _python_parts() if not _is_below(path, system) or _is_below(path, list(private))]
    hidden = [path for path in private if _is_below(path, [*system, *shown]) and os.path.isdir(path)]
    hidden = [path for path in hidden if path not in _python_parts()]
    for path in sorted([*shown, *hidden]):  # the outer ones first
        options += _showing(path, str(path)) if path in shown else ["--tmpfs", str(path)]
    for path in hidden:
        options += ["--remount-ro", str(path)]
    return options


def _is_below(path: Path, folders: list[Path]) -> bool:
    return str(path).startswith(tuple(f"{folder}/" for folder in folders))


def _showing(path: Path, inside: str) -> list[str]:
    # Bubblewrap would make the parents itself, but for root's eyes only.
    return ["--dir", os.path.dirname(inside), "--ro-bind", str(path), inside]


def _interpreter() -> str:
    """Returns the Python that runs this process, and not its virtual environment's link or copy."""
    return os.path.realpath(getattr(sys, "_base_executable", sys.executable))


@functools.cache
def _standard_library() -> Path:
    return Path(os.__file__).resolve().parent


@functools.cache
def _python_parts() -> list[Path]:
    """Returns what Python needs in order to run. Its whole prefix could be the user's home."""
    libraries = _standard_library().parent
    if (libraries.parent / "conda-meta").is_dir():  # its modules need Conda's other libraries
        return [Path(_interpreter()), libraries]
    return [Path(_interpreter()), _standard_library(), *libraries.glob("libpython3*.so.*")]
