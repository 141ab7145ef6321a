"""What the page asks about reviews. One goes on while nobody looks, until it ends or is stopped."""

import asyncio
import dataclasses
from typing import Any

from trialyard.client.client import DEFAULT_CONCURRENCY, Client
from trialyard.errors import Error, InputError, LimitError
from trialyard.evaluation.review.runner import recorded_review, review, usual_seat
from trialyard.service.external_seat import people_in
from trialyard.ui.catalogue import Catalogue
from trialyard.ui.web.forking import chosen_forks
from trialyard.ui.web.routes import Given, count_in, without_flags

_MOST_RUNNING = 4
_MOST_FAILED = 100


class Reviews:
    def __init__(self, client: Client, catalogue: Catalogue) -> None:
        self._client, self._catalogue = client, catalogue
        self._tasks: dict[str, asyncio.Task[Any]] = {}  # by trial id: those that run, and those that have failed
        self._progress: dict[str, tuple[int, int]] = {}  # of those that run

    def close(self) -> None:
        for task in self._tasks.values():
            task.cancel()

    async def review(self, given: Given) -> Any:
        trial = await self._client.get(str(given.get("id")))
        if trial.id in self._progress:
            return {"progress": self._progress[trial.id]}
        shown: dict[str, Any] = {"usual_seat": usual_seat(trial)}
        try:
            if task := self._tasks.pop(trial.id, None):  # a failure is told once, and hides no later review
                task.result()
            found = await recorded_review(self._client, trial)
        except Error as error:
            return {**shown, "problem": without_flags(error)}
        return {**shown, "review": found and dataclasses.asdict(found)}

    async def start_review(self, given: Given) -> None:
        count, every = (
            _positive(given, "forks", "the number of forks"),
            _positive(given, "every", "the n of every n-th move"),
        )
        forks = await chosen_forks(self._client, self._catalogue, given)
        trial_id, seat = forks.parent.id, str(given.get("seat"))
        for name in people_in(forks.params.actors):
            raise InputError(f"a person would have to play '{name}' in every fork: choose an actor")
        if trial_id in self._progress:
            raise InputError("a review of this trial is running")
        if len(self._progress) >= _MOST_RUNNING:
            raise LimitError(f"{_MOST_RUNNING} reviews are running: wait for one, or stop it")

        def progress(done: int, total: int) -> None:
            self._progress[trial_id] = done, total

        def finish(task: asyncio.Task[Any]) -> None:
            del self._progress[trial_id]
            if task.cancelled() or not task.exception():
                del self._tasks[trial_id]
            for failed in [one for one in self._tasks if one not in self._progress][:-_MOST_FAILED]:
                del self._tasks[failed]

        progress(0, 0)
        work = review(
            self._client, forks, seat,
            count=count, every=every, seed=None, concurrency=DEFAULT_CONCURRENCY, progress=progress,
        )  # fmt: skip
        self._tasks[trial_id] = asyncio.create_task(work)
        self._tasks[trial_id].add_done_callback(finish)

    async def stop_review(self, given: Given) -> None:
        if task := self._tasks.get(str(given.get("id"))):
            task.cancel()
            await asyncio.wait([task])


def _positive(given: Given, name: str, what: str) -> int:
    if not (count := count_in(given, name, what)):
        raise InputError(f"{what} is 1 or more")
    return count
