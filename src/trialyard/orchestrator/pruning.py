"""Deletes trials, at a client's request or to keep the store to an age and a size, on a thread of its own."""

import asyncio
import functools
import logging
import math
from dataclasses import dataclass
from typing import Self

from trialyard import pb
from trialyard._util.loops import Supervised
from trialyard._util.text import Duration, Size, counted, in_bytes, read_duration, read_size
from trialyard.errors import InputError, StoreError
from trialyard.store import retention
from trialyard.store.base import Upkeep
from trialyard.store.thread import StoreThread

log = logging.getLogger("trialyard.orchestrator")

_SHORTEST_INTERVAL = 1.0
_LONGEST_INTERVAL = 600.0
_BUSY_SHARE = 0.1  # the largest share of the time that pruning may take
_SMALLEST_STORE = 2**20  # bytes


@dataclass(frozen=True)
class Retention:
    """The limits to which an orchestrator keeps its store: the trials' age, and its size in bytes. None is no limit."""

    seconds: float | None = None
    size: int | None = None

    @classmethod
    def read(cls, keep: Duration | None, max_store: Size | None) -> Self:
        """Reads the settings `keep` and `max_store`, and raises InputError if they would keep nothing."""
        seconds = None if keep is None else read_duration(keep, "keep")
        size = None if max_store is None else read_size(max_store, "max_store")
        if seconds == 0:
            raise InputError("a keep of 0 would delete every trial: leave it out to keep them all")
        if size is not None and size < _SMALLEST_STORE:
            raise InputError(f"a max_store of {in_bytes(size)} would delete every trial: give 1M or more")
        return cls(seconds, size)


class Pruner:
    """Deletes the trials that clients ask it to and, in the background, the trials that are beyond the retention."""

    def __init__(self, upkeep: Upkeep, kept: Retention) -> None:
        self._upkeep = upkeep
        self._kept = kept
        self._complaint = ""  # the last warning, which is not repeated
        self._task = Supervised(self._keep_pruning) if kept != Retention() else None

    async def close(self) -> None:
        """Stops pruning. A deletion that is under way ends at its next step, once the store is closed."""
        if self._task:
            await self._task.cancel()
        if "_thread" in vars(self):  # the thread is started on first use
            self._thread.stop()

    async def delete(self, request: pb.DeleteTrialsRequest) -> pb.Deleted:
        """Deletes the ended trials that a request selects. A request that selects nothing in particular is refused."""
        wanted = request.filter
        narrows = (
            wanted.reason or wanted.properties or wanted.id_prefix or wanted.game or wanted.actor or wanted.outcome
        )
        has_age = request.HasField("older_than")
        if not (request.ids or narrows or has_age or request.everything):
            raise InputError("say which trials to delete")
        if has_age and request.ids:
            raise InputError("give ids or an age, and not both")
        if not 0 <= request.older_than < math.inf:
            raise InputError(f"older_than cannot be {request.older_than}")
        return await self._thread.call(self._delete, request)

    def _delete(self, request: pb.DeleteTrialsRequest) -> pb.Deleted:
        if request.HasField("older_than"):
            deleted = pb.Deleted()
            retention.delete_older(self._upkeep, request.filter, request.older_than, deleted)
        else:
            deleted = self._upkeep.remove(request.filter, request.ids)
            self._upkeep.reclaim()
        return deleted

    async def _keep_pruning(self) -> None:
        """Prunes the store at intervals, which grow with the time that pruning takes."""
        loop = asyncio.get_running_loop()
        # Pruning by age takes a search of the store, so it is done only a hundred times within the age that is kept.
        age_interval = min((self._kept.seconds or math.inf) / 100, _LONGEST_INTERVAL)
        next_by_age = 0.0
        pause = _SHORTEST_INTERVAL  # in the first, the runs that outlived the last orchestrator hold their trials again
        while True:
            await asyncio.sleep(pause)
            began = loop.time()
            by_age = began >= next_by_age
            if by_age:
                next_by_age = began + age_interval
            await self._thread.call(self._prune, by_age)
            took = loop.time() - began
            pause = min(max(took / _BUSY_SHARE, _SHORTEST_INTERVAL), _LONGEST_INTERVAL / 10)

    def _prune(self, by_age: bool) -> None:
        """Deletes trials until the store is within its size and, with `by_age`, its age. Logs what it has done."""
        too_old = pb.Deleted()
        too_many = pb.Deleted()
        complaint = ""
        try:
            if by_age and self._kept.seconds:
                retention.delete_older(self._upkeep, pb.TrialFilter(), self._kept.seconds, too_old)
            if self._kept.size and not retention.delete_to_fit(self._upkeep, self._kept.size, too_many):
                complaint = "what is left is running, or has only just ended"
        except StoreError as error:
            complaint = str(error)
        _log_deleted(too_old, "by age")
        _log_deleted(too_many, f"to keep the store under {in_bytes(self._kept.size or 0)}")
        if complaint and complaint != self._complaint:
            log.warning("The store cannot be kept to its limits for now: %s", complaint)
        self._complaint = complaint

    @functools.cached_property
    def _thread(self) -> StoreThread:
        return StoreThread("trialyard-pruning")


def _log_deleted(deleted: pb.Deleted, why: str) -> None:
    if deleted.count:
        names = [*deleted.runs, *deleted.ids]
        if deleted.unnamed:
            names.append(f"and {deleted.unnamed:,} more")
        log.info("Deleted %s %s: %s", counted(deleted.count, "trial"), why, ", ".join(names))
