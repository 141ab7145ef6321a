"""Removes what an agent may not bring to the tests, before they arrive.

The game also runs this file in the sandbox, so it imports only the standard library.
"""

import importlib.util
import json
import os
import re
import stat
import sys
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import PurePosixPath

# A test runner loads these without being asked to.
_RUNNERS_OWN = re.compile(
    r"conftest\..*|\.?pytest\.(ini|toml)|tox\.ini|setup\.cfg|pyproject\.toml|(site|user)customize(\..*)?"
    r"|__pycache__|.*\.(pyc|dist-info|egg-info)|test_.*\.py|.*_test\.py",
    re.IGNORECASE,
)
_MOST_TOLD = 20


@dataclass(frozen=True)
class Rules:
    """The parts of a task that decide which of the agent's files count."""

    instruction: str
    files: list[str]
    tests: list[str]
    submit: list[str]

    def takes(self, path: str) -> bool:
        """Returns whether the agent's version of a file counts, as far as its name tells."""
        if path in self.submit:
            return True
        pure = PurePosixPath(path)
        names = [path, *map(str, pure.parents[:-1])]
        if self.submit and not any(fnmatchcase(name, pattern) for name in names for pattern in self.submit):
            return False
        return not any(map(_RUNNERS_OWN.fullmatch, pure.parts))


class _Pruner:
    def __init__(self, rules: Rules) -> None:
        self._rules = rules
        self._tests = set(rules.tests)
        self._given = {*rules.files, *rules.submit}
        self._above_tests = {str(parent) for test in rules.tests for parent in PurePosixPath(test).parents} | {"."}
        self.removed: list[str] = []

    def prune(self, own_folder: str) -> None:
        """Prunes the working folder, except for the one that holds this file."""
        links = []
        folders = [""]
        while folders:
            folder = folders.pop()
            for name in os.listdir(folder or "."):
                path = os.path.join(folder, name)
                mode = os.lstat(path).st_mode
                if stat.S_ISDIR(mode):
                    os.chmod(path, stat.S_IMODE(mode) | stat.S_IRWXU)
                    folders += [] if path == own_folder else [path]
                elif path in self._tests or path in self._above_tests:
                    os.unlink(path)
                elif not self._rules.takes(path) or self._is_impostor(path):
                    self._remove(path)
                elif stat.S_ISLNK(mode):
                    links.append(path)
        for link in [link for link in links if not self._is_harmless_link(link)]:
            self._remove(link)

    def _remove(self, path: str) -> None:
        os.unlink(path)
        if not path.endswith(".pyc"):
            self.removed.append(path)

    def _is_impostor(self, path: str) -> bool:
        """Returns whether Python would import a new file in place of a test or a library, or on its way to a test."""
        pure = PurePosixPath(path)
        if path in self._given or not (pure.suffix in (".py", ".so") or os.path.isdir(path)):
            return False
        module = pure.with_name(pure.name.partition(".")[0] or pure.name)
        if module.name == "__init__":
            module = module.parent
            if str(module) in self._above_tests:
                return not self._is_asked_for("__init__")
        if f"{module}.py" in self._tests:
            return True
        return (
            str(module.parent) in self._above_tests and _is_library(module.name) and not self._is_asked_for(module.name)
        )

    def _is_asked_for(self, module: str) -> bool:
        return bool(re.search(rf"\b{re.escape(module)}(\.py\b|/)", self._rules.instruction))

    def _is_harmless_link(self, link: str) -> bool:
        """Returns whether a link leads straight to something in the folder, and will not lead to a test later."""
        target = os.path.abspath(os.path.join(os.path.dirname(link), os.readlink(link)))
        relative = os.path.relpath(target)
        is_direct = os.path.exists(link) and os.path.realpath(link) == target
        is_inside = relative.split(os.sep)[0] != os.pardir
        return is_direct and is_inside and relative not in self._above_tests and relative not in self._tests


def _is_library(name: str) -> bool:
    # The standard library of Python 3.11 tries to import Jython's `org`.
    return name in (*sys.stdlib_module_names, "org") or (name.isidentifier() and _is_installed(name))


def _is_installed(name: str) -> bool:
    return name != "__main__" and importlib.util.find_spec(name) is not None


def main() -> None:
    """Prunes by the rules beside this file, and prints the first of the paths that it has removed."""
    here = os.path.dirname(os.path.abspath(__file__))
    os.chdir(os.path.dirname(here))
    with open(os.path.join(here, "rules.json")) as file:
        pruner = _Pruner(Rules(**json.load(file)))
    pruner.prune(os.path.basename(here))
    os.unlink(os.path.join(here, "rules.json"))
    print(json.dumps(sorted(pruner.removed)[:_MOST_TOLD]))


if __name__ == "__main__":
    main()
