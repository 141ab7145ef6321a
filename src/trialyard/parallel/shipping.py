"""Takes the user's own source files to a cluster's nodes."""

import importlib.util
import os
import sys
import sysconfig
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from trialyard.errors import InputError
from trialyard.spec.params import TrialParams

_SUFFIXES = (".py", ".proto", ".yaml", ".yml")
_MOST_FILES, _MOST_BYTES = 10_000, 2**26


@dataclass(frozen=True)
class Sources:
    working_folder: str
    files: dict[str, dict[str, bytes]]
    """By a folder that modules are imported from, and then by the path within it."""

    def install(self, scratch: Path) -> None:
        """A folder that the node has too, with the same files, is used in place, so that data beside them is found."""
        folders = {}
        for number, (folder, files) in enumerate(self.files.items()):
            is_here = all(
                (path := Path(folder, name)).is_file() and path.read_bytes() == data for name, data in files.items()
            )
            folders[folder] = folder if is_here else str(scratch / str(number))
            for name, data in () if is_here else files.items():
                (path := Path(folders[folder], name)).parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(data)
        has_same = os.path.isdir(self.working_folder)
        os.chdir(self.working_folder if has_same else folders.get(self.working_folder, scratch))
        sys.path[:0] = [*folders.values(), os.getcwd()]  # or an outdated copy in the working folder would come first


def sources_of(trials: Iterable[TrialParams]) -> Sources:
    """Of each folder that has one of their modules, or is in PYTHONPATH, unless it is installed. Imports nothing."""
    modules = {
        name
        for params in trials
        for one in (params.environment, *params.actors)
        for name in _modules(one.implementation)
    }
    named = sorted({folder for name in modules for folder in _folders_of(name)})
    on_path = [Path(entry).resolve() for entry in os.environ.get("PYTHONPATH", "").split(os.pathsep) if entry]
    folders = [one for one in (*named, *on_path) if not (_is_installed(one) or one == Path(__file__).parents[2])]
    return Sources(os.getcwd(), {str(folder): _files_in(folder) for folder in folders})


def _modules(what: object) -> Iterator[str]:
    if isinstance(what, str):
        if ":" in what and "://" not in what:  # module:Class, or PREFIX:module:factory
            yield what.split(":")[-2].removeprefix("./").replace("/", ".").partition(".")[0]
    elif inner := getattr(what, "func", None) or getattr(what, "source", None):
        yield from _modules(inner)
    else:
        yield what.__module__.partition(".")[0]


def _folders_of(module: str) -> list[Path]:
    if module == "__main__":
        return [Path(sys.path[0]).resolve()]
    if not module.isidentifier() or module == "trialyard":
        return []
    if Path(f"{module}.py").is_file() or Path(module).is_dir():
        return [Path.cwd()]
    if (spec := importlib.util.find_spec(module)) is None:
        return []
    places = spec.submodule_search_locations or [str(spec.origin)] * spec.has_location
    return [Path(place).resolve().parent for place in places]


def _is_installed(folder: Path) -> bool:
    standard = Path(sysconfig.get_path("stdlib")).resolve()
    return folder.is_relative_to(standard) or folder.name in ("site-packages", "dist-packages")


def _files_in(root: Path) -> dict[str, bytes]:
    files, size = dict[str, bytes](), 0
    for folder, below, names in os.walk(root):
        is_environment = "pyvenv.cfg" in names or "conda-meta" in below
        below[:] = [name for name in below if not (is_environment or name.startswith(".") or name == "node_modules")]
        for path in (Path(folder, name) for name in names if name.endswith(_SUFFIXES) and not name.startswith(".")):
            if path.is_file():
                size += path.stat().st_size
                if size > _MOST_BYTES or len(files) >= _MOST_FILES:
                    raise InputError(
                        f"{root} has more source files than are sent to a cluster ({_MOST_FILES:,}, or "
                        f"{_MOST_BYTES // 2**20} MiB): give your project its own folder, or install it on the nodes"
                    )
                files[str(path.relative_to(root))] = path.read_bytes()
    return files
