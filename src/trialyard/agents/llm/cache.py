"""Servers' replies on disk, a file for each, so that a run can be played again for nothing."""

import asyncio
import hashlib
import json
import logging
import os
import tempfile
import weakref
from pathlib import Path
from typing import Any

import trialyard as ty
from trialyard.logs import Throttle

_warn = Throttle(logging.getLogger("trialyard.llm"), logging.WARNING)
_locks = weakref.WeakValueDictionary[str, asyncio.Lock]()  # used on the servers' loop alone

VARIABLE = "TRIALYARD_CACHE"
_USUAL_FOLDER = ".trialyard/cache"


def key_of(url: str, request: dict[str, Any], turn: ty.Turn) -> str:
    """A sampled reply belongs to one turn of one seed. Shared, it would make every game that starts alike the same."""
    draw = None if request.get("temperature") == 0 else turn.sampling_seed
    return hashlib.sha256(json.dumps([url, request, turn.seat.rollout, draw], sort_keys=True).encode()).hexdigest()


def lock_for(key: str) -> asyncio.Lock:
    """So that equal requests at one time are sent once, and all get the reply that a rerun will get."""
    return _locks.setdefault(key, asyncio.Lock())


class Cache:
    def __init__(self, folder: Path) -> None:
        self._folder = folder.expanduser().absolute()
        try:
            self._folder.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise ty.InputError(f"the cache {folder} cannot be made a folder: {error.strerror}") from None

    def get(self, key: str) -> Any:
        try:
            return json.loads((self._folder / f"{key}.json").read_bytes())
        except FileNotFoundError:
            return None
        except (OSError, ValueError) as error:
            self.warn_of_damage(key, error)
            return None

    def warn_of_damage(self, key: str, error: Exception) -> None:
        _warn("%s.json in the cache %s cannot be read, so its request is sent again: %r", key, self._folder, error)

    def put(self, key: str, body: Any) -> None:
        try:
            with tempfile.NamedTemporaryFile("w", dir=self._folder, suffix=".partial", delete=False) as file:
                json.dump(body, file)
            os.replace(file.name, self._folder / f"{key}.json")
        except OSError as error:  # the reply is paid for, and the game can go on with it
            _warn("A reply could not be added to the cache %s: %s", self._folder, error.strerror)


def open_cache(option: str | os.PathLike[str] | bool | None) -> Cache | None:
    folder = os.environ.get(VARIABLE) if option is None else _USUAL_FOLDER if option is True else option
    return Cache(Path(str(folder))) if folder else None
