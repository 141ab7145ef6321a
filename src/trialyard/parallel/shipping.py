"""Chooses the user's own source files to send to a Ray cluster, and installs them on a node.

The files travel in Ray's object store, and not as its `runtime_env`, which uploads a local folder only in `ray.init`.
That is too late for a program that has called `ray.init` itself, and it is refused in a Ray job that has set the same
field. A `runtime_env` would also give a copy to a node that has the folder already, without the data beside the files.
"""

import importlib.util
import os
import sys
import sysconfig
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from trialyard.errors import InputError
from trialyard.spec.notation import HARNESS
from trialyard.spec.params import TrialParams
from trialyard.spec.participants import is_local, name_of

_SUFFIXES = (".py", ".proto", ".yaml", ".yml")
# The limits for each folder.
_MOST_FILES = 10_000
_MOST_BYTES = 2**26


@dataclass(frozen=True)
class ProjectFiles:
    """The source files that a run's workers need, as they are on the run's own machine."""

    working_folder: str
    files: dict[str, dict[str, bytes]]
    """The files' contents, by a folder that modules are imported from, and then by the path within that folder."""

    def install(self, scratch: Path) -> None:
        """Makes the files importable in this process, and changes to the working folder or to its copy.

        A folder that this node has too, with the same files, is used in place, so that data beside them is found.
        Any other folder is written below `scratch`.
        """
        folders_here = {}  # by the folder's path on the run's machine
        for number, (folder, files) in enumerate(self.files.items()):
            if _has_files(Path(folder), files):
                folders_here[folder] = folder
            else:
                copy = scratch / str(number)
                _write_files(copy, files)
                folders_here[folder] = str(copy)
        if os.path.isdir(self.working_folder):
            os.chdir(self.working_folder)
        else:
            os.chdir(folders_here.get(self.working_folder, scratch))
        # The working folder is listed, last, or `import_object` would put it first with any outdated modules in it.
        sys.path[:0] = [*folders_here.values(), os.getcwd()]


def _has_files(folder: Path, files: dict[str, bytes]) -> bool:
    """Returns whether a folder has all of these files, with the same contents."""
    for name, data in files.items():
        path = folder / name
        if not (path.is_file() and path.read_bytes() == data):
            return False
    return True


def _write_files(folder: Path, files: dict[str, bytes]) -> None:
    for name, data in files.items():
        path = folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(data)


def sources_of(trials: Iterable[TrialParams]) -> ProjectFiles:
    """Reads the source files of each folder that has a participant's module or is in PYTHONPATH. Imports nothing.

    The folders of installed packages and of Trialyard itself are left out, since each node has its own.
    """
    modules: set[str] = set()
    for params in trials:
        for participant in (params.environment, *params.actors):
            if is_local(participant) and name_of(participant.implementation).startswith(HARNESS):
                raise InputError(
                    f"'{participant.implementation}' cannot be played on Ray, since a node may lack its programs or "
                    "have other versions of its files: use --workers, or run it with `trialyard serve`"
                )
            modules.update(_top_modules(participant.implementation))
    with_modules = sorted({folder for name in modules for folder in _folders_of(name)})
    on_path = [Path(entry).resolve() for entry in os.environ.get("PYTHONPATH", "").split(os.pathsep) if entry]
    trialyards_folder = Path(__file__).parents[2]
    files = {}
    for folder in (*with_modules, *on_path):
        if not (_is_installed(folder) or folder == trialyards_folder):
            files[str(folder)] = _files_in(folder)
    return ProjectFiles(os.getcwd(), files)


def _top_modules(implementation: object) -> Iterator[str]:
    """Yields the top-level module or package that an implementation is in. A bundled name or a URL has none."""
    if isinstance(implementation, str):
        if ":" in implementation and "://" not in implementation:  # module:Class, or PREFIX:module:factory
            module = implementation.split(":")[-2].removeprefix("./").replace("/", ".")
            yield module.partition(".")[0]
    elif wrapped := getattr(implementation, "func", None) or getattr(implementation, "source", None):
        yield from _top_modules(wrapped)  # of a partial, or of an adapter around a factory
    else:
        yield implementation.__module__.partition(".")[0]


def _folders_of(module: str) -> list[Path]:
    """Returns the folders that a top-level module is imported from. A namespace package may have several."""
    if module == "__main__":
        return [Path(sys.path[0]).resolve()]
    if not module.isidentifier() or module == "trialyard":
        return []
    if Path(f"{module}.py").is_file() or Path(module).is_dir():
        return [Path.cwd()]
    spec = importlib.util.find_spec(module)
    if spec is None:
        return []
    if spec.submodule_search_locations:
        return [Path(package).resolve().parent for package in spec.submodule_search_locations]
    if spec.has_location:
        return [Path(str(spec.origin)).resolve().parent]
    return []


def _is_installed(folder: Path) -> bool:
    """Returns whether a folder holds the standard library or installed packages."""
    standard = Path(sysconfig.get_path("stdlib")).resolve()
    return folder.is_relative_to(standard) or folder.name in ("site-packages", "dist-packages")


def _files_in(root: Path) -> dict[str, bytes]:
    """Returns the contents of the source files in and below a folder, by their paths within it.

    It leaves out hidden files and folders, `node_modules` and the subfolders of virtual environments. Raises InputError
    if the rest is over the limits.
    """
    files: dict[str, bytes] = {}
    size = 0
    for folder, subfolders, names in os.walk(root):
        # The walk enters only the subfolders that are left in this list.
        if "pyvenv.cfg" in names or "conda-meta" in subfolders:
            subfolders.clear()
        subfolders[:] = [name for name in subfolders if not (name.startswith(".") or name == "node_modules")]
        for name in names:
            if name.startswith(".") or not name.endswith(_SUFFIXES):
                continue
            path = Path(folder, name)
            if not path.is_file():
                continue
            size += path.stat().st_size
            if size > _MOST_BYTES or len(files) >= _MOST_FILES:
                raise InputError(
                    f"{root} has more source files than are sent to a cluster ({_MOST_FILES:,}, or "
                    f"{_MOST_BYTES // 2**20} MiB): give your project its own folder, or install it on the nodes"
                )
            files[str(path.relative_to(root))] = path.read_bytes()
    return files
