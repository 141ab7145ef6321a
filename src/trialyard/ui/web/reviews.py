"""Answers the page's requests about reviews. A review goes on while nobody looks, until it ends or is stopped."""

import asyncio
import dataclasses
from typing import Any

from trialyard.client.client import DEFAULT_CONCURRENCY, Client
from trialyard.errors import Error, InputError, LimitError
from trialyard.evaluation.review.runner import recorded_review, review, usual_seat
from trialyard.service.external_seat import people_in
from trialyard.ui.catalogue import Catalogue
from trialyard.ui.web.forking import chosen_forks
from trialyard.ui.web.routes import Arguments, count_in, without_flags

_MOST_RUNNING = 4
_MOST_FAILED = 100


class Reviews:
    """The routes that start, show and stop the review of a trial's moves."""

    def __init__(self, client: Client, catalogue: Catalogue) -> None:
        self._client = client
        self._catalogue = catalogue
        self._tasks: dict[str, asyncio.Task[Any]] = {}  # by trial id: the reviews that are running or have failed
        self._progress: dict[str, tuple[int, int]] = {}  # by trial id: a running review's forks, done and in all

    def close(self) -> None:
        for task in self._tasks.values():
            task.cancel()

    async def review(self, arguments: Arguments) -> Any:
        """Returns the review of the trial `id`: its progress while it runs, its problem, or its stored result."""
        trial = await self._client.get(str(arguments.get("id")))
        if trial.id in self._progress:
            return {"progress": self._progress[trial.id]}
        shown: dict[str, Any] = {"usual_seat": usual_seat(trial)}
        try:
            if task := self._tasks.pop(trial.id, None):  # a failure is told once, and hides no later review
                task.result()
            stored = await recorded_review(self._client, trial)
        except Error as error:
            return {**shown, "problem": without_flags(error)}
        return {**shown, "review": dataclasses.asdict(stored) if stored else None}

    async def start_review(self, arguments: Arguments) -> None:
        """Starts to review a `seat` of the trial `id` in the background, with so many `forks` at `every` n-th move."""
        count = _positive(arguments, "forks", "the number of forks")
        every = _positive(arguments, "every", "the n of every n-th move")
        forks = await chosen_forks(self._client, self._catalogue, arguments)
        trial_id = forks.parent.id
        seat = str(arguments.get("seat"))
        if people := people_in(forks.params.actors):
            raise InputError(f"a person would have to play '{people[0]}' in every fork: choose an actor")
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
            # A failed review is kept until the page has been told of it, but only the latest so many are.
            failed_ids = [reviewed_id for reviewed_id in self._tasks if reviewed_id not in self._progress]
            for failed_id in failed_ids[:-_MOST_FAILED]:
                del self._tasks[failed_id]

        progress(0, 0)
        work = review(
            self._client,
            forks,
            seat,
            count=count,
            every=every,
            seed=None,
            concurrency=DEFAULT_CONCURRENCY,
            progress=progress,
        )
        self._tasks[trial_id] = asyncio.create_task(work)
        self._tasks[trial_id].add_done_callback(finish)

    async def stop_review(self, arguments: Arguments) -> None:
        """Cancels the review of the trial `id`, and waits until it has stopped."""
        if task := self._tasks.get(str(arguments.get("id"))):
            task.cancel()
            await asyncio.wait([task])


def _positive(arguments: Arguments, name: str, what: str) -> int:
    """Returns an argument that must be a whole number of 1 or more. `what` is its name in an error."""
    count = count_in(arguments, name, what)
    if not count:
        raise InputError(f"{what} is 1 or more")
    return count
