"""Defines `View`, which is what one program sees of the user's machine beyond what every command sees."""

import os
from dataclasses import dataclass, field
from pathlib import Path

from trialyard.errors import InputError

_MOST_LINKS = 40  # on the way to one file, as in Linux


@dataclass
class View:
    """Files and folders that are shown read-only, each at the path that it has on the machine."""

    shown: set[Path] = field(default_factory=set)
    hidden: set[Path] = field(default_factory=set)
    """What is covered, if it lies in a folder that is shown."""
    links: dict[Path, str] = field(default_factory=dict)
    """The links on the way to what is shown, each with its target."""
    passed: set[Path] = field(default_factory=set)
    """The folders that a path enters and leaves again. They are there, but empty."""
    search_path: list[str] = field(default_factory=list)
    variables: dict[str, str] = field(default_factory=dict)
    has_python: bool = False

    def show(self, path: Path) -> Path:
        """Shows a file or a folder so that this path leads to it, and returns its real path."""
        real = Path("/")
        ahead = list(path.absolute().parts[1:])
        for _ in range(_MOST_LINKS):
            while ahead and not (real / ahead[0]).is_symlink():
                name = ahead.pop(0)
                if name == os.pardir:
                    self.passed.add(real)
                real = real.parent if name == os.pardir else real / name
            if not ahead:
                self.shown.add(real)
                return real
            link = real / ahead.pop(0)
            self.links[link] = str(link.readlink())
            ahead = [*(real / self.links[link]).parts[1:], *ahead]
            real = Path("/")
        raise InputError(f"the links on the way to {path} go round in a circle")

    def show_parts(self, folder: Path, *names: str) -> None:
        """Shows those of a folder's entries that exist."""
        for name in names:
            if (folder / name).exists():
                self.show(folder / name)
