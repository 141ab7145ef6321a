"""Keeps servers' replies on disk, a file for each, so that a run can be played again at no cost."""

import asyncio
import contextlib
import hashlib
import json
import logging
import os
import weakref
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import trialyard as ty
from trialyard._util.files import whole_file
from trialyard._util.logs import Throttle
from trialyard.agents.backends.base import Backend, Fields, Request, Wrapper
from trialyard.agents.backends.completion import Completion
from trialyard.agents.backends.outages import LONGEST_QUEUE
from trialyard.agents.backends.providers.apis.values import MalformedBodyError
from trialyard.cost.caching import CACHE_VARIABLE

_warn = Throttle(logging.getLogger("trialyard.llm"), logging.WARNING)
_locks = weakref.WeakValueDictionary[str, asyncio.Lock]()  # by a request's key; used only on the servers' loop

_REDACTED = "trialyard_redacted"  # a key that we add to a cached body from which a credential was taken out
_USUAL_FOLDER = ".trialyard/cache"

ReadReply = Callable[[str, Fields, Any], Completion]
"""A function that makes the completion of a cached body, given the form and the fields of its request."""


def _key_of(url: str, fields: Fields, request: Request) -> str:
    """Returns the digest under which the reply to a request is cached.

    A sampled reply belongs to one turn of one seed. If it were shared, all games that start alike would be the same.
    """
    turn = request.turn
    draw: object = [turn.sampling_seed, request.repeat] if request.repeat else turn.sampling_seed
    if fields.get("temperature") == 0:
        draw = None
    return hashlib.sha256(json.dumps([url, fields, turn.seat.rollout, draw], sort_keys=True).encode()).hexdigest()


class Cache:
    """A folder of replies, each in a JSON file that is named by its key. Its methods block on the disk."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder.expanduser().absolute()
        try:
            self._folder.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise ty.InputError(f"the cache {folder} cannot be made a folder: {error.strerror}") from None

    def get(self, key: str) -> Any:
        """Returns the body of a cached reply, or None if it is missing or cannot be read."""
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
        """Adds the body of a reply to the cache. A failure is only a warning.

        It waits for the disk to sync the file, so it must not be called on an event loop.
        """
        try:
            with whole_file(self._folder / f"{key}.json", mode=0o600) as file:
                file.write(json.dumps(body).encode())
        except (ty.InputError, OSError) as error:  # the reply is paid for, and the game can go on with it
            _warn("A reply could not be added to the cache %s: %s", self._folder, error)


class Cached(Wrapper):
    """Answers a request from the cache if it can, and otherwise adds the server's reply to the cache."""

    def __init__(self, inner: Backend, cache: Cache, url: str, read: ReadReply) -> None:
        super().__init__(inner)
        self._cache = cache
        self._url = url
        self._read = read

    async def complete(self, request: Request) -> Completion:
        keys = {form: _key_of(self._url, fields, request) for form, fields in request.forms.items()}
        # Equal requests at one time are sent once, so that all get the reply that a rerun will get.
        lock = _locks.setdefault(keys[request.form], asyncio.Lock())
        waiting = request.clock.pause_clock(LONGEST_QUEUE) if lock.locked() else contextlib.nullcontext()
        with waiting:
            await lock.acquire()
        try:
            if hit := await asyncio.to_thread(self._find, request, keys):
                request.received.append(hit)
                return hit
            completion = await self._inner.complete(request)
            if not completion.is_empty:
                body = completion.body | ({_REDACTED: True} if completion.redacted else {})
                await asyncio.to_thread(self._cache.put, keys[completion.form], body)
            return completion
        finally:
            lock.release()
            for received in request.received:
                received.has_asked_cache = True

    def _find(self, request: Request, keys: dict[str, str]) -> Completion | None:
        """Returns the cached reply to any of the request's forms, or None.

        All forms are looked for, since the form that was sent depended on what was known of the server at that time.
        """
        for form, key in keys.items():
            try:
                body = self._cache.get(key)
                if body is not None:
                    completion = self._read(form, request.forms[form], body)
                    return replace(completion, cache_hit=True, cost=0.0, redacted=_REDACTED in body)
            except MalformedBodyError as error:
                self._cache.warn_of_damage(key, error)
        return None


def open_cache(option: str | os.PathLike[str] | bool | None) -> Cache | None:
    """Returns the cache that the option `cache` names, or None for no cache.

    The option is a folder, True for the usual folder, False for no cache, or None to go by TRIALYARD_CACHE.
    """
    if option is None:
        option = os.environ.get(CACHE_VARIABLE)
    elif option is True:
        option = _USUAL_FOLDER
    return Cache(Path(str(option))) if option else None
