"""Decides what a sandbox sees of the machine, and writes the command that starts its keeper."""

import functools
import importlib
import os
import platform
import re
import shutil
import sys
from dataclasses import dataclass, replace
from pathlib import Path

from trialyard.errors import InputError
from trialyard.service.tools.sandbox.inside.protocol import FOLDER
from trialyard.service.tools.sandbox.private_files import users_folders
from trialyard.service.tools.sandbox.seccomp import MACHINES
from trialyard.service.tools.sandbox.view import View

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
    packages: str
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
    return _unconfined(folder) if wish == "1" else _confined(folder, View())


def launch_for_program(launch: Launch, view: View) -> Launch:
    """Returns how to start a program's keeper, given the launch of its sandbox and what else the program is to see."""
    if launch.bubblewrap:
        launch = _confined("" if view.has_python else launch.packages, view)  # they may not suit another Python
    variables = launch.variables | view.variables
    variables["PATH"] = os.pathsep.join([*view.search_path, variables["PATH"]])
    if view.has_python:
        variables.pop("PYTHONPATH", None)
    return replace(launch, variables=variables)


def is_systems(path: Path) -> bool:
    """Returns whether a path lies among the machine's own programs and libraries."""
    return any(map(path.is_relative_to, _SYSTEM))


def _unconfined(packages: str) -> Launch:
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ.get("PATH", os.defpath)])
    variables = {**_VARIABLES, "PATH": path, **({"PYTHONPATH": packages} if packages else {})}
    return Launch(
        [sys.executable, "-I", "-S", "-c", _START_KEEPER, str(_KEEPER_SOURCE.parents[4])], variables, [], packages
    )


def _confined(packages: str, view: View) -> Launch:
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
    options += _mounts(view)
    options += _showing(_KEEPER_SOURCE, f"/run/{_KEEPER_PACKAGE}")
    if packages:
        options += _showing(Path(packages), _PACKAGES_INSIDE)
        variables["PYTHONPATH"] = _PACKAGES_INSIDE
    return Launch([python, "-I", "-S", "-c", _START_KEEPER, "/run"], variables, options, packages, is_root=is_root)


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


def _mounts(view: View) -> list[str]:
    """Returns the options that show the system's programs, Python and a view, and nothing else of the user's."""
    options = []
    shown = {*_python_parts(), *view.shown}
    links = dict(view.links)
    for path in map(Path, _SYSTEM):
        if path.is_symlink():
            links[path] = str(path.readlink())
        elif path.exists():
            shown.add(path)
    private = {*users_folders(), Path(sys.prefix).resolve(), _standard_library() / "site-packages", *view.hidden}
    private.update(path.resolve() for path in Path("/usr/local/lib").glob("python*/*-packages"))
    hidden = {path for path in private - shown if os.path.exists(path)}
    covers = []
    for path in sorted({*shown, *hidden, *links, *view.passed}):  # the outer ones first
        is_visible = next((parent in shown for parent in path.parents if parent in shown or parent in hidden), False)
        if path in hidden and is_visible and path.is_dir():
            options += ["--tmpfs", str(path)]
            covers += ["--remount-ro", str(path)]
        elif path in hidden and is_visible:
            options += _showing(Path(os.devnull), str(path))
        elif is_visible:
            continue
        elif path in shown:
            options += _showing(path, str(path))
        elif path in links:
            options += ["--dir", str(path.parent), "--symlink", links[path], str(path)]
        elif path in view.passed:
            options += ["--dir", str(path)]
    return options + covers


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
