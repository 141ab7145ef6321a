"""The client for scripts and notebooks: each method waits for its async counterpart, on a loop in another thread.

The methods are written out, with the same signatures and docstrings as their counterparts, because editors read those
from the source and would not see them through a wrapper.
"""

import asyncio
import builtins
import contextlib
import functools
import os
import sys
import threading
from collections.abc import AsyncGenerator, Coroutine, Generator, Iterable, Mapping
from typing import Any, TypeVar

from trialyard._util.loops import LoopThread
from trialyard._util.text import Duration
from trialyard.client.client import DEFAULT_CONCURRENCY, Client, TrialHandle, session_of
from trialyard.client.forks import Actors
from trialyard.client.history import Tick
from trialyard.client.results import ServiceInfo, TrialInfo, TrialResult
from trialyard.client.session import Factories
from trialyard.client.weights import Data, WeightsClient
from trialyard.errors import ContractError
from trialyard.spec.params import TrialParams
from trialyard.spec.participants import Implementation
from trialyard.spec.spec import Spec
from trialyard.weights import Weights, WeightsInfo

Result = TypeVar("Result")

_THREAD = "trialyard-client"
_CLEAN_UP_SECONDS = 15


@functools.cache
def _loop() -> asyncio.AbstractEventLoop:
    """Returns the event loop that all of this process's blocking clients share, and starts it on first use."""
    return LoopThread(_THREAD).loop


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_loop.cache_clear)  # a fork leaves the loop's thread behind


def wait_for(work: Coroutine[Any, Any, Result]) -> Result:
    """Runs a coroutine on the client's thread, and blocks until it has its result. Ctrl-C cancels the coroutine."""
    if threading.current_thread().name == _THREAD:
        work.close()
        raise ContractError("the trials given to `run` are drawn on the client's own thread, so they cannot call it")
    over = threading.Event()

    async def run() -> Result:
        try:
            return await work
        finally:
            over.set()

    future = asyncio.run_coroutine_threadsafe(run(), _loop())
    try:
        return future.result()
    finally:
        if future.cancel():  # after Ctrl-C, give it time to clean up
            over.wait(_CLEAN_UP_SECONDS)


def iterate(items: AsyncGenerator[Result, None]) -> Generator[Result, None, None]:
    """Yields the items of an async generator that runs on the client's thread, and closes it when this is closed."""

    async def step() -> list[Result]:
        """Returns the next item in a list, which is empty at the end."""
        async for item in items:
            return [item]
        return []

    try:
        while taken := wait_for(step()):
            yield taken[0]
    finally:
        if not sys.is_finalizing():  # by then the loop's thread no longer runs
            wait_for(items.aclose())


class BlockingTrialHandle:
    """A reference to one trial, by which to wait for it, read it and steer it. Its methods block.

    Trialyard makes it: a `BlockingClient`'s `start`, `start_many`, `fork`, `join` and `trial` return handles.

    Attributes:
        id: The trial's id.
    """

    def __init__(self, counterpart: TrialHandle) -> None:
        self.id = counterpart.id
        self._async = counterpart

    def result(self) -> TrialResult:
        """Waits until the trial has ended and its whole record is stored.

        Returns:
            The trial's result. A trial that has failed has one too, whose `end` says why.

        Raises:
            NotFoundError: There is no such trial.
        """
        return wait_for(self._async.result())

    def terminate(self, *, hard: bool = False) -> None:
        """Ends the trial with the reason `terminated`, unless it has already ended.

        Args:
            hard: True to end it at once. By default, it first plays out its present tick.
        """
        wait_for(self._async.terminate(hard=hard))

    def ticket(self, seat: str) -> str:
        """Issues a ticket, which lets someone without the orchestrator's token play one open seat, and do nothing else.

        Args:
            seat: The name of the open seat.

        Returns:
            The ticket, which its holder gives in place of the token.

        Raises:
            InputError: The trial is not running with such an open seat, or the orchestrator has no token.
        """
        return wait_for(self._async.ticket(seat))

    def history(self) -> list[Tick]:
        """Reads the trial's record as it is now, without waiting for its end.

        Returns:
            The ticks so far, from 0, each with the feedback that grades it. The last tick of a finished trial holds the
            final observations.

        Raises:
            NotFoundError: There is no such trial.
            InputError: Only the trial's result was kept.
        """
        return wait_for(self._async.history())

    def follow(self) -> Generator[Tick, None, None]:
        """Reads the trial's record as it grows, until the trial ends.

        Yields:
            Each tick from 0 as soon as it is complete, with the feedback that arrived during it.

        Raises:
            NotFoundError: There is no such trial.
            InputError: Only the trial's result was kept.
        """
        return iterate(self._async.follow())

    def give_feedback(
        self,
        to: str,
        value: float,
        *,
        confidence: float = 1.0,
        tick: int | None = None,
        comment: str = "",
        sender: str = "client",
    ) -> None:
        """Grades what actors did at one tick, during the trial or after it. Feedback changes no return or outcome.

        Args:
            to: An actor's name, `CLASS.*` for the actors of a class, or `*` for all players.
            value: The grade, which is any finite number.
            confidence: The grade's weight when several opinions on one tick are averaged, 0 or more.
            tick: The tick to grade. By default, the latest.
            comment: Remarks to record and deliver with the grade.
            sender: The name to record as the source. It must not be an actor's.

        Raises:
            InputError: The tick is negative, or the sender is an actor's name.
            ContractError: `to` means nobody, the tick is still to come, or a number is out of range.
        """
        work = self._async.give_feedback(to, value, confidence=confidence, tick=tick, comment=comment, sender=sender)
        wait_for(work)


class BlockingWeightsClient:
    """Publishes and reads versioned weights. Trialyard makes it, as a `BlockingClient`'s `weights`. Its methods block.

    The versions of a name count up from 1, and never change. Trialyard never looks into their bytes.
    """

    def __init__(self, counterpart: WeightsClient) -> None:
        self._async = counterpart

    def publish(self, name: str, data: Data, *, properties: Mapping[str, object] | None = None) -> int:
        """Stores weights as the next version of a name. A call that is cut off leaves nothing, and is not tried again.

        Args:
            name: The name to publish under: up to 100 letters, digits and `_ . / -`.
            data: The bytes, the path of a file, or an open binary file, which is read from where it stands.
            properties: Facts to keep with the version, such as `{"step": 300}`. They are kept as text.

        Returns:
            The new version's number.

        Raises:
            InputError: The name is not allowed, or the data is empty, unreadable or of another type.
        """
        return wait_for(self._async.publish(name, data, properties=properties))

    def info(self, reference: str) -> WeightsInfo:
        """Looks up one version, without reading its bytes.

        Args:
            reference: `NAME@7`, `NAME@latest`, or the name alone for the latest.

        Returns:
            The version's description.

        Raises:
            NotFoundError: There is no such name or version.
        """
        return wait_for(self._async.info(reference))

    def get(self, reference: str) -> Weights:
        """Reads one version into memory, and checks its hash.

        Args:
            reference: `NAME@7`, `NAME@latest`, or the name alone for the latest.

        Returns:
            The version, with its bytes in `data`.

        Raises:
            NotFoundError: There is no such name or version.
            StoreError: The stored bytes are damaged.
        """
        return wait_for(self._async.get(reference))

    def download(self, reference: str, path: str | os.PathLike[str]) -> WeightsInfo:
        """Writes one version's bytes to a file. The file appears whole and checked, or not at all.

        Args:
            reference: `NAME@7`, `NAME@latest`, or the name alone for the latest.
            path: The file to write.

        Returns:
            The description of the version that was written.

        Raises:
            NotFoundError: There is no such name or version.
            StoreError: The stored bytes are damaged.
        """
        return wait_for(self._async.download(reference, path))

    def list(self, name: str = "") -> builtins.list[WeightsInfo]:
        """Lists the published versions.

        Args:
            name: The name whose versions to list. By default, all names.

        Returns:
            A description of each version, by name and then oldest first.
        """
        return wait_for(self._async.list(name))

    def watch(self, name: str) -> Generator[WeightsInfo, None, None]:
        """Follows the versions of a name, until the iterator is closed.

        Args:
            name: The name to follow.

        Yields:
            The description of the latest version, if there is one, and then of each new version as it is published.
        """
        return iterate(self._async.watch(name))

    def delete(self, name: str, *versions: int, everything: bool = False) -> int:
        """Removes versions of a name: all that are asked for, or none. Their numbers are not used again.

        Args:
            name: The name whose versions to remove.
            *versions: The numbers of the versions.
            everything: True to remove all of the name's versions, in place of giving their numbers.

        Returns:
            The number of versions that were removed.

        Raises:
            InputError: Neither or both of `versions` and `everything` are given, or a running trial, evaluation or
                review has one of the versions.
        """
        return wait_for(self._async.delete(name, *versions, everything=everything))


class BlockingClient:
    """Starts trials, and reads their results and records. Its methods block, which suits scripts and notebooks.

    Trialyard makes it: a plain `with` on `ty.connect(...)` or `ty.embedded()` gives one. `async with` gives a `Client`,
    which has the same methods. Trials go on between calls, on another thread.

    A trial that fails raises nothing: read its result's `end`. Any request may raise `UnreachableError` if the
    orchestrator is lost, `AccessError` if the token is wrong, or `StoreError` if the store fails.

    Example:
        params = ty.game("tictactoe").with_actors("random", "minimax")

        with ty.embedded() as client:
            print(client.start(params).result().end)

            for result in client.run(params.series(100)):
                print(result.actor("x").outcome)
    """

    def __init__(self, counterpart: Client) -> None:
        self._async = counterpart

    @property
    def weights(self) -> BlockingWeightsClient:
        """The methods that publish and read versioned weights, as in `client.weights.publish(...)`."""
        return BlockingWeightsClient(self._async.weights)

    def start(self, params: TrialParams) -> BlockingTrialHandle:
        """Starts one trial, without waiting for its end. The trial is stored by the time this returns.

        Args:
            params: The trial's parameters. If they have an `id`, it is safe to start them again: that starts nothing
                new.

        Returns:
            A handle on the trial, whose `result` waits for the end.

        Raises:
            InputError: The parameters have a mistake.
            LimitError: The orchestrator has as many trials as it may.
        """
        return BlockingTrialHandle(wait_for(self._async.start(params)))

    def start_many(self, trials: Iterable[TrialParams]) -> builtins.list[BlockingTrialHandle]:
        """Starts several trials in one call: all of them, or none.

        Args:
            trials: The parameters of each trial. They must all have the same spec.

        Returns:
            A handle on each trial, in the same order.

        Raises:
            InputError: Some parameters have a mistake, or their specs differ.
            LimitError: The orchestrator would have more trials than it may.
        """
        return [BlockingTrialHandle(handle) for handle in wait_for(self._async.start_many(trials))]

    def run(
        self, trials: Iterable[TrialParams], *, concurrency: int = DEFAULT_CONCURRENCY, workers: int | str = 1
    ) -> Generator[TrialResult, None, None]:
        """Plays many trials, a number of them at a time.

        A permanent outage terminates the running trials, and starts no more. So does closing the iterator.

        Args:
            trials: The parameters of each trial, such as `params.series(1000)`. They are drawn only as they are needed,
                so there may be no end of them.
            concurrency: How many trials to keep running at a time, in each worker.
            workers: How many processes to play in, or "auto" for one on each core. With 1, this process plays.

        Yields:
            Each trial's result as it ends. With workers, the results keep the order of `trials`.

        Raises:
            InputError: An argument, or some trial's parameters, have a mistake.
        """
        # Results that came together cross between the threads together.
        with contextlib.closing(iterate(session_of(self._async).run(trials, concurrency, workers))) as groups:
            for results in groups:
                yield from results

    def fork(
        self,
        trial_id: str,
        *,
        tick: int,
        actors: Actors = (),
        actions: Mapping[str, Any] | None = None,
        seed: int | None = None,
        environment: Implementation | None = None,
        max_steps: int | None = None,
        id: str | None = None,
        properties: Mapping[str, str] | None = None,
        max_cost: float | None = None,
    ) -> BlockingTrialHandle:
        """Starts a trial that has another's past up to a tick, and goes on from there by itself.

        The parent's moves are replayed in a new environment, so its game must be deterministic. It may still be
        running.

        Args:
            trial_id: The id of the trial to fork.
            tick: The tick to branch at. The actors see the parent's observations of that tick, and choose again.
            actors: The actors that replace the parent's, by seat name or in seat order. The other seats keep theirs.
            actions: The moves to play at `tick` in place of asking the actors, by seat name.
            seed: A new seed for the chance from `tick` on. By default, chance goes on as it did in the parent.
            environment: The environment to use, for a game that cannot be found from its record. It keeps the recorded
                config.
            max_steps: The fork's step limit. By default, the parent's.
            id: The fork's id. By default, a new one.
            properties: Properties to give the fork, beside `parent` and `group`.
            max_cost: The most that the fork itself may cost. Once it has, its models are sent no more requests. By
                default there is no limit.

        Returns:
            A handle on the fork.

        Raises:
            NotFoundError: There is no such trial.
            InputError: The trial cannot be forked, or an argument does not fit it.
        """
        work = self._async.fork(
            trial_id,
            tick=tick,
            actors=actors,
            actions=actions,
            seed=seed,
            environment=environment,
            max_steps=max_steps,
            id=id,
            properties=properties,
            max_cost=max_cost,
        )
        return BlockingTrialHandle(wait_for(work))

    def trial(self, trial_id: str) -> BlockingTrialHandle:
        """Returns a handle on a trial that was started earlier, or by someone else.

        Args:
            trial_id: The trial's id. It is not looked up until the handle is used.
        """
        return BlockingTrialHandle(self._async.trial(trial_id))

    def get(self, trial_id: str) -> TrialInfo:
        """Reads a trial as it is now, without waiting for its end.

        Args:
            trial_id: The trial's id.

        Returns:
            The trial's description, which is a `TrialResult` if it has ended.

        Raises:
            NotFoundError: There is no such trial.
        """
        return wait_for(self._async.get(trial_id))

    def list(
        self,
        *,
        state: str | None = None,
        reason: str | None = None,
        properties: Mapping[str, str] | None = None,
        id_prefix: str = "",
        limit: int | None = None,
        game: str | None = None,
        actor: str | None = None,
        outcome: str | None = None,
        success: bool | None = None,
        reviews: bool = False,
        grep: str | None = None,
    ) -> builtins.list[TrialInfo]:
        """Lists the stored trials that match all of the filters that are given.

        Args:
            state: "pending", "running" or "ended".
            reason: An end reason, such as "completed".
            properties: Properties that a trial must have, with their values.
            id_prefix: The text that a trial's id must begin with.
            limit: The most trials to return. None or 0 is no limit.
            game: The game's name, as a result's `environment` has it.
            actor: A seat's label. A text that was never a label in the store means an implementation or a seat's name.
            outcome: "win", "draw" or "loss", for the seat that `actor` means, or else for any seat.
            success: True for the games in which that seat succeeded, as an evaluation counts them, and False for those
                in which it failed.
            reviews: True to include the forks that reviews have played. Otherwise they come only with a filter on their
                `properties`.
            grep: A text that a trial's transcript must have, in any letter case: in an observation, an action, a call
                or its result, a message, or a model's reply or reasoning. It is no pattern.

        Returns:
            The trials, newest first. Each that has ended is a `TrialResult`.

        Raises:
            InputError: A filter is an empty text, or an unknown state, reason or outcome.
        """
        work = self._async.list(
            state=state,
            reason=reason,
            properties=properties,
            id_prefix=id_prefix,
            limit=limit,
            game=game,
            actor=actor,
            outcome=outcome,
            success=success,
            reviews=reviews,
            grep=grep,
        )
        return wait_for(work)

    def results(
        self,
        *,
        reason: str | None = None,
        properties: Mapping[str, str] | None = None,
        live: bool = False,
        game: str | None = None,
        actor: str | None = None,
        outcome: str | None = None,
        success: bool | None = None,
        cursor: str | None = None,
        reviews: bool = False,
    ) -> Generator[TrialResult, None, None]:
        """Reads the results of the ended trials that match all of the filters that are given.

        Args:
            reason: An end reason, such as "completed".
            properties: Properties that a trial must have, with their values.
            live: True to wait for the trials that end from now on, in place of reading the stored ones. The iterator
                then never ends by itself.
            game: The game's name, as a result's `environment` has it.
            actor: A seat's label. A text that was never a label in the store means an implementation or a seat's name.
            outcome: "win", "draw" or "loss", for the seat that `actor` means, or else for any seat.
            success: True for the games in which that seat succeeded, as an evaluation counts them, and False for those
                in which it failed.
            cursor: For a live reading: the `cursor` of an earlier live result, to go on after it, or "start" to begin
                with the first stored trial.
            reviews: True to include the forks that reviews have played. Otherwise they come only with a filter on their
                `properties`.

        Yields:
            Each result, oldest first. Live results come in the order that their trials ended.

        Raises:
            InputError: A filter is empty or unknown, or a cursor is given without `live`.
        """
        items = self._async.results(
            reason=reason,
            properties=properties,
            live=live,
            game=game,
            actor=actor,
            outcome=outcome,
            success=success,
            cursor=cursor,
            reviews=reviews,
        )
        return iterate(items)

    def delete(
        self,
        *trial_ids: str,
        reason: str | None = None,
        properties: Mapping[str, str] | None = None,
        everything: bool = False,
        game: str | None = None,
        actor: str | None = None,
        outcome: str | None = None,
        older_than: Duration | None = None,
    ) -> int:
        """Removes ended trials from the store: those that have one of the ids, if any are given, and match all filters.

        Args:
            *trial_ids: The ids of the trials to remove.
            reason: An end reason, such as "completed".
            properties: Properties that a trial must have, with their values.
            everything: True to remove all ended trials. Without it, a call that narrows nothing is refused.
            game: The game's name, as a result's `environment` has it.
            actor: A seat's label. A text that was never a label in the store means an implementation or a seat's name.
            outcome: "win", "draw" or "loss", for the seat that `actor` means, or else for any seat.
            older_than: How long ago a trial must have ended, as a timedelta or a text such as "30d". With it, an
                evaluation or a review is removed whole, or stays.

        Returns:
            The number of trials that were removed.

        Raises:
            NotFoundError: An id is not in the store.
            InputError: A trial that is named has not ended, a filter is empty or unknown, or nothing is narrowed.
        """
        work = self._async.delete(
            *trial_ids,
            reason=reason,
            properties=properties,
            everything=everything,
            game=game,
            actor=actor,
            outcome=outcome,
            older_than=older_than,
        )
        return wait_for(work)

    def watch(
        self,
        *,
        state: str | None = None,
        reason: str | None = None,
        properties: Mapping[str, str] | None = None,
        game: str | None = None,
        actor: str | None = None,
        outcome: str | None = None,
        reviews: bool = False,
    ) -> Generator[TrialInfo, None, None]:
        """Follows the trials that match all of the filters that are given, until the iterator is closed.

        Args:
            state: "pending", "running" or "ended".
            reason: An end reason, such as "completed".
            properties: Properties that a trial must have, with their values.
            game: The game's name, as a result's `environment` has it.
            actor: A seat's label. A text that was never a label in the store means an implementation or a seat's name.
            outcome: "win", "draw" or "loss", for the seat that `actor` means, or else for any seat.
            reviews: True to include the forks that reviews have played. Otherwise they come only with a filter on their
                `properties`.

        Yields:
            The trials that have not ended, and then each trial whose state changes. A short trial may show only its
            end.

        Raises:
            InputError: A filter is an empty text, or an unknown state, reason or outcome.
        """
        items = self._async.watch(
            state=state, reason=reason, properties=properties, game=game, actor=actor, outcome=outcome, reviews=reviews
        )
        return iterate(items)

    def terminate(self, *trial_ids: str, hard: bool = False) -> None:
        """Ends trials with the reason `terminated`. A trial that has already ended is left as it is.

        Args:
            *trial_ids: The ids of the trials to end.
            hard: True to end them at once. By default, each first plays out its present tick.

        Raises:
            NotFoundError: An id is not in the store.
        """
        wait_for(self._async.terminate(*trial_ids, hard=hard))

    def join(
        self, trial_id: str, actor: Implementation, *, seat: str = "", actor_class: str = "", label: str = ""
    ) -> BlockingTrialHandle:
        """Takes an open seat of a trial, with an actor that runs in this process.

        Args:
            trial_id: The trial's id.
            actor: The actor's class or factory, a bundled actor's name, or "module:Class".
            seat: The name of the seat to take. By default, the first open seat.
            actor_class: The actor class of the seat to take, as another way to choose it.
            label: What reports call the actor, unless the seat has a label of its own. By default, the actor's own
                name.

        Returns:
            A handle on the trial.

        Raises:
            InputError: The trial does not exist, has ended or has no such open seat, or the actor cannot be made.
        """
        work = self._async.join(trial_id, actor, seat=seat, actor_class=actor_class, label=label)
        return BlockingTrialHandle(wait_for(work))

    def serve(self, spec: Spec | None = None, *, environments: Factories = None, actors: Factories = None) -> None:
        """Offers implementations from this process, for as long as the client is open.

        It returns once they are offered. Any trial that names one of them with no endpoint may then be given it.

        Args:
            spec: The game's spec, which environments need. Actors that are given one refuse games whose spaces differ.
            environments: The class or factory of each environment, by the name that trials use.
            actors: The class or factory of each actor, by the name that trials use.

        Raises:
            InputError: An implementation is not of the right class, or cannot be made.
        """
        wait_for(self._async.serve(spec, environments=environments, actors=actors))

    def services(self) -> builtins.list[ServiceInfo]:
        """Returns a description of each service that is connected to the orchestrator, except the private ones."""
        return wait_for(self._async.services())


def async_client_of(client: BlockingClient) -> Client:
    """Returns the async client behind a blocking one. Its coroutines must be run with `wait_for`."""
    return client._async
