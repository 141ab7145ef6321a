"""Finds what no agent may see, even among the files that it is shown: the user's folders, stores and keys."""

import os
import sys
from collections.abc import Iterator
from pathlib import Path

from trialyard.store.location import default_store

_INSTALLED = ("node_modules", "site-packages")


def users_folders() -> list[Path]:
    """Returns the working folder, the home folder and the default store's."""
    return [Path(os.path.realpath(path)) for path in (".", os.path.expanduser("~"), default_store().parent)]


def holds_users_folder(folder: Path) -> bool:
    """Returns whether a folder is or contains one of the `users_folders`."""
    return any(own.is_relative_to(folder) for own in users_folders())


def private_in(folder: Path) -> Iterator[Path]:
    """Yields the stores in a folder with all that belongs to them, and the `.env` files, in which keys are kept."""
    for parent, folders, files in os.walk(folder):
        stores = tuple(name for name in files if is_store(Path(parent, name)))
        of_stores = tuple(f"{name}-" for name in stores)
        names = [*folders, *files]
        private = [name for name in names if name in (*stores, ".env") or name.startswith((*of_stores, ".env."))]
        yield from (Path(parent, name) for name in private if not Path(parent, name).is_symlink())
        folders[:] = [name for name in folders if name not in (*private, *_INSTALLED)]


def is_store(path: Path) -> bool:
    """Returns whether a file is one of Trialyard's stores. An agent's own SQLite database is none."""
    from trialyard.store import opening  # every service imports this module, and few need a store

    return opening.is_store(path)


def code_of(module: str) -> list[Path]:
    """Returns the package or the file that a game's module is part of. It may hold the game's tasks."""
    name = module.partition(".")[0]
    top = sys.modules.get(name) if name != "trialyard" else None
    paths = getattr(top, "__path__", None) or [getattr(top, "__file__", None)]
    return [Path(path).resolve() for path in paths if path]
