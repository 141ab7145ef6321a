"""Finds the files behind the actor `harness:COMMAND`, without running anything."""

import functools
import glob
import hashlib
import os
import re
import shutil
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from trialyard._util.shell_words import shell_words
from trialyard._util.sources import code_and_imports
from trialyard.runtime.names.resolve import ACTOR_PREFIXES
from trialyard.spec.notation import HARNESS, command_in

_LARGEST_READ = 2**26  # bytes. A larger file, such as a model's weights, goes by its size and its time of change
_SEPARATORS = re.compile(r"[;&|()]+")
_NOT_COMPARED = ("__pycache__", ".git", ".trialyard")


def command_of(implementation: Any) -> str | None:
    """Returns the command of `harness:COMMAND`, or of the factory that it stands for. Any other actor gives None."""
    if isinstance(implementation, str):
        return command_in(implementation) if implementation.startswith(HARNESS) else None
    if isinstance(implementation, functools.partial) and implementation.args:
        kind = implementation.func
        if f"{kind.__module__}:{getattr(kind, '__name__', '')}" == ACTOR_PREFIXES["harness"]:
            return str(implementation.args[0])
    return None


class CommandFiles:
    """The files that a command or its option `files` names, with the modules beside them that a script imports."""

    def __init__(self, command: str, options: Mapping[str, Any]) -> None:
        self.contents: dict[str, str] = {}
        """What each file is compared by, under its path. Python is compared without its comments or layout."""
        self._folder = Path()
        self._add_command(command)
        files = options.get("files", ())
        names = files if isinstance(files, list | tuple) else [files]
        for name in names:
            for path in _paths(str(name), Path()):
                self._add_tree(path)

    def _add_command(self, command: str) -> None:
        before = ""
        is_program = True
        for word in _words(command):
            if _SEPARATORS.fullmatch(word):
                is_program = True
            elif before == "cd":
                self._folder = next(iter(_paths(word, self._folder)), self._folder)
            elif before == "-m":
                self._add_module(f"{word}.__main__", self._folder)
            elif ">" not in before:  # what the command writes to changes with every trial
                self._add_word(word)
                if is_program and "=" not in word:
                    self._add_program(word)
                    is_program = False
            before = word

    def _add_word(self, word: str) -> None:
        """Adds the file that a word names, as a whole or after its `=`. A word with spaces may be a command itself."""
        for name in dict.fromkeys([word, word.partition("=")[2]]):
            for path in _paths(name, self._folder):
                self._add_file(path / "__main__.py" if os.path.isdir(path) else path)
        if len(_words(word)) > 1:
            self._add_command(word)

    def _add_program(self, word: str) -> None:
        """Adds a program that is found on the PATH, if it is a script. An interpreter is no part of the agent."""
        path = None if "/" in word else shutil.which(word)
        if path and os.access(path, os.R_OK):
            with open(path, "rb") as file:
                if file.read(2) == b"#!":
                    self.contents[word] = _digest(Path(path))

    def _add_tree(self, path: Path) -> None:
        self._add_file(path)
        for folder, subfolders, names in os.walk(path):
            subfolders[:] = sorted(name for name in subfolders if name not in _NOT_COMPARED)
            for name in sorted(names):
                self._add_file(Path(folder, name))

    def _add_module(self, name: str, root: Path) -> None:
        """Adds a module that is below a folder, and its packages."""
        parts = name.split(".")
        if not all(part.isidentifier() for part in parts):
            return
        for count in range(1, len(parts) + 1):
            path = root.joinpath(*parts[:count])
            self._add_file(path / "__init__.py", root)
            self._add_file(path.with_suffix(".py"), root)

    def _add_file(self, path: Path, root: Path | None = None) -> None:
        """Adds a file, if it is one. `root` is the folder that it is imported from, and by default its own."""
        name = os.path.normpath(path)
        if name in self.contents or not (os.path.isfile(path) and os.access(path, os.R_OK)):
            return
        self.contents[name] = _digest(path)
        if path.suffix != ".py":
            return
        root = root or path.parent
        try:
            self.contents[name], imports = code_and_imports(
                path.read_bytes(), ".".join(path.parent.relative_to(root).parts)
            )
        except (SyntaxError, ValueError):  # it may be for another version of Python, and its bytes are compared
            return
        for imported in imports:
            self._add_module(imported, root)


def _words(command: str) -> list[str]:
    """Returns a command's words and operators. Each further line begins with `;`."""
    try:
        return shell_words(command.replace("\\\n", " ").replace("\n", " ; "))
    except ValueError:  # a text with an apostrophe is no command
        return []


def _paths(word: str, folder: Path) -> Iterator[Path]:
    """Yields the paths that a word may stand for, with `~`, variables and wildcards expanded as a shell would."""
    name = os.path.expanduser(os.path.expandvars(word))
    if name and os.path.exists(folder / name):
        yield folder / name
    elif re.search(r"\w", name):  # a bare * is more likely a word of a prompt
        yield from (folder / found for found in sorted(glob.glob(name, root_dir=folder)))


def _digest(path: Path) -> str:
    status = path.stat()
    if status.st_size > _LARGEST_READ:
        return f"{status.st_size} {status.st_mtime_ns}"
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
