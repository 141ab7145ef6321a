"""Shows an installed program with what it needs in order to run: its interpreter, its packages and its libraries."""

import functools
import json
import os
import re
import shutil
import subprocess
from pathlib import Path

from trialyard.errors import InputError
from trialyard.service.tools.sandbox.bubblewrap import is_systems
from trialyard.service.tools.sandbox.private_files import holds_users_folder
from trialyard.service.tools.sandbox.view import View

VENV_PARTS = ("pyvenv.cfg", "bin", "lib", "lib64")  # not its whole folder, which may be the user's project
_PYTHON = re.compile(r"(python|pypy)[\d.]*t?")
_NODE_SUFFIXES = (".js", ".mjs", ".cjs", ".ts", ".mts")
_SECONDS_TO_ANSWER = 60
_DESCRIBE_PYTHON = """import json, os, site, sys
print(json.dumps({
    "library": os.path.dirname(os.__file__),
    "parts": [getattr(sys, "_base_executable", sys.executable), *(p for p in sys.path if p.endswith("lib-dynload"))],
    "packages": site.getsitepackages(),
    "user_packages": site.getusersitepackages() if sys.prefix == sys.base_prefix else "",
    "base": sys.base_prefix,
}))"""


def show_from_path(view: View, name: str) -> bool:
    """Shows the program that has a name on the user's PATH, and puts it on the view's. Returns whether there is one."""
    found = shutil.which(name)
    if not found:
        return False
    program = _behind_shim(Path(found).absolute())
    if is_systems(program) and is_systems(program.resolve()) and not _PYTHON.fullmatch(name):
        _show_interpreter(view, program.resolve())
        return True
    if str(program.parent) not in view.search_path:
        view.search_path.append(str(program.parent))
        view.search_path.sort(key=lambda folder: is_systems(Path(folder)))  # those have many other programs too
    show_program(view, program)
    return True


def show_program(view: View, program: Path) -> None:
    """Shows a file that can be executed."""
    real = view.show(program)
    if _PYTHON.fullmatch(program.name):
        _show_python(view, program)
    elif real.parent.name == "bin" and not (is_systems(real) or _is_shared_prefix(real.parent.parent)):
        view.show_parts(real.parent.parent, "lib", "lib64", "libexec", "share")
    show_node_packages(view, real)
    if not (_show_interpreter(view, real) or is_systems(real)):
        for library in _libraries(real, real.stat().st_mtime_ns):
            view.show(library)


def show_node_packages(view: View, file: Path) -> None:
    """Shows the packages that a file can import, if it is a script for Node.js or part of a package."""
    among = [parent for parent in file.parents if parent.name == "node_modules"]
    if among:
        view.show(among[-1])
    elif file.suffix in _NODE_SUFFIXES:
        for name in ("node_modules", "package.json"):
            if folder := next((parent for parent in file.parents if (parent / name).exists()), None):
                view.show(folder / name)


def is_venv(folder: Path) -> bool:
    """Returns whether a folder is a virtual environment of Python's."""
    return (folder / "pyvenv.cfg").is_file()


def _is_shared_prefix(prefix: Path) -> bool:
    """Returns whether the folder above a `bin` has more than one program's files, as a project or ~/.local has."""
    return prefix.name == ".local" or holds_users_folder(prefix) or is_venv(prefix)


def _show_interpreter(view: View, script: Path) -> bool:
    """Shows the program that a script's first line names. Returns False for a file that is no script."""
    if not os.access(script, os.R_OK):
        return False
    with script.open("rb") as file:
        first = os.fsdecode(file.readline(256))
        second = os.fsdecode(file.readline(4096)) if first.startswith("#!") else ""
    if not first.startswith("#!"):
        return False
    # pip and uv write this where the interpreter's path is long or has a space.
    wrapped = re.match(r"""'''exec' (["']?)(/.*?)\1 "\$0\"""", second)
    interpreter, *arguments = [wrapped[2]] if wrapped else first[2:].split() or ["/bin/sh"]
    names = [word for word in arguments if not word.startswith("-") and "=" not in word]
    if Path(interpreter).name == "env" and names and "/" not in names[0]:
        is_there = names[0] == script.name or show_from_path(view, names[0]) or names[0] in ("python", "python3")
        interpreter = names[0]
    else:
        is_there = os.path.isfile(interpreter)
        if is_there and os.path.realpath(interpreter) != str(script):
            show_program(view, Path(interpreter))
    if not is_there:
        raise InputError(f"there is no program '{interpreter}', which {script} is to be run with")
    return True


def _show_python(view: View, python: Path) -> None:
    described = json.loads(_answer_of(str(python), "-I", "-c", _DESCRIBE_PYTHON).splitlines()[-1])
    view.has_python = True
    library = view.show(Path(described["library"]))
    view.hidden.add(library / "site-packages")  # unless it is among those below, as it is outside a venv
    for path in map(Path, [*described["parts"], *described["packages"]]):
        view.show_parts(path.parent, path.name)
    if os.path.isdir(described["user_packages"]):
        view.show(Path(described["user_packages"]))
        view.variables |= {"PYTHONUSERBASE": str(Path(described["user_packages"]).parents[2]), "PYTHONNOUSERSITE": ""}
    if Path(described["base"], "conda-meta").is_dir():  # its modules need Conda's other libraries
        view.show_parts(Path(described["base"]), "lib")
    if is_venv(venv := python.absolute().parent.parent):
        view.show_parts(venv, *VENV_PARTS)
        view.hidden.update(path.resolve() for path in venv.glob("bin/*[aA]ctivate*"))  # people export keys in these


def _behind_shim(program: Path) -> Path:
    """Returns the program that a shim of a tool such as pyenv, asdf or mise would start here."""
    if program.parent.name != "shims":
        return program
    root = program.parent.parent
    name = root.name.lstrip(".")
    manager = shutil.which(name) or shutil.which(name, path=root / "bin")
    if not manager:
        raise InputError(f"{program} is a shim, which cannot run in a sandbox: name the program by its own path")
    return Path(_answer_of(manager, "which", program.name).strip())


def _answer_of(*command: str) -> str:
    """Returns the output of one of the user's own tools. Raises InputError if it fails."""
    return _remembered_answer(command, Path.cwd(), os.lstat(command[0]).st_mtime_ns)


@functools.lru_cache(maxsize=64)
def _remembered_answer(command: tuple[str, ...], folder: Path, changed_at: int) -> str:
    try:
        done = _run(*command)
    except subprocess.TimeoutExpired:
        raise InputError(f"{command[0]} has not answered in {_SECONDS_TO_ANSWER} s") from None
    if done.returncode or not done.stdout.strip():
        raise InputError(f"{command[0]} does not run: {os.fsdecode(done.stderr).strip()}")
    return os.fsdecode(done.stdout)


@functools.lru_cache(maxsize=64)
def _libraries(program: Path, changed_at: int) -> list[Path]:
    """Returns the shared libraries that a program is linked with. A static one has none."""
    ldd = shutil.which("ldd", path=os.defpath)
    listed = os.fsdecode(_run(ldd, str(program)).stdout) if ldd else ""
    return [Path(path) for path in re.findall(r"(?m)(?:^\s+|=> )(/.*) \(0x\w+\)$", listed)]


def _run(*command: str) -> subprocess.CompletedProcess[bytes]:
    return subprocess.run(
        command, stdin=subprocess.DEVNULL, capture_output=True, timeout=_SECONDS_TO_ANSWER, check=False
    )
