"""`trialyard run` and `trialyard join`."""

import contextlib
import os
import sys
import time
from collections import deque
from collections.abc import Coroutine, Iterator
from typing import IO, TYPE_CHECKING, Any, TypeVar

import click

from trialyard.cli import options
from trialyard.cli.summary import Summary
from trialyard.cli.terminal import say, say_json, warn

if TYPE_CHECKING:
    from trialyard.client.client import Client
    from trialyard.client.results import TrialResult
    from trialyard.spec.params import TrialParams

Result = TypeVar("Result")


@click.command()
@options.game
@click.option("--trials", type=click.IntRange(1), default=1, metavar="N", help="How many trials to run. Default: 1.")
@click.option(
    "--concurrency", type=click.IntRange(1), metavar="N", help="How many at a time. Default: 16, or 1 with a person."
)
@options.seed
@click.option(
    "--id", "trial_id", help="The trial's id, or with --trials their stem. An id that exists is not run again."
)
@click.option(
    "--reconnect-timeout", type=click.FloatRange(0), metavar="SECONDS", help="Let trials survive a loss for this long."
)
@options.properties
@options.where
@options.as_json
def run(
    trials: int,
    concurrency: int | None,
    seed: int | None,
    trial_id: str | None,
    reconnect_timeout: float | None,
    properties: tuple[str, ...],
    store: str | None,
    orchestrator: str | None,
    as_json: bool,
    **game: Any,
) -> None:
    """Run trials of TARGET: a trial file, a bundled game, or an environment at grpc://HOST:PORT/NAME."""
    from trialyard.client.client import DEFAULT_CONCURRENCY

    summary, output = Summary(), sys.stdout
    # What users' code prints must not get among the JSON.
    with contextlib.redirect_stdout(sys.stderr if as_json else output):
        params = options.load_game(**game)
        params = params.replace(
            seed=params.seed if seed is None else seed,
            id=trial_id,
            properties={**params.properties, **options.read_properties(properties)},
        )
        if reconnect_timeout is not None:
            params = params.replace(reconnect_timeout=reconnect_timeout)
        has_person = any(actor.implementation == "human" for actor in params.actors)
        if open_seats := [actor.name for actor in params.actors if actor.endpoint == "client"]:
            if not orchestrator:
                raise click.UsageError(
                    f"nobody can join the seat '{open_seats[0]}' of an embedded orchestrator: give --orchestrator"
                )
            warn(f"Waiting for {', '.join(open_seats)}. Join with: trialyard join --orchestrator {orchestrator}")

        async def play() -> None:
            async with options.open_client(store, orchestrator) as client:
                at_once = concurrency or (1 if has_person else DEFAULT_CONCURRENCY)
                await _play(client, params, trials, at_once, summary, output if as_json else None, quiet=has_person)

        began = time.monotonic()
        try:
            run_until_signal(play())
        finally:
            if summary.trials and not as_json:
                say(summary.render(time.monotonic() - began))
            if summary.stopped_by:
                warn(f"error: the run was stopped: {summary.stopped_by}")
    sys.exit(0 if summary.all_ok else 1)


async def _play(
    client: "Client",
    params: "TrialParams",
    trials: int,
    concurrency: int,
    summary: Summary,
    json_output: IO[str] | None,
    *,
    quiet: bool,
) -> None:
    from tqdm import tqdm

    order: deque[int | None] = deque()
    held: dict[int | None, TrialResult] = {}

    def series() -> Iterator["TrialParams"]:
        for one in params.series(trials):
            if json_output:
                order.append(one.seed)
            yield one

    try:
        with tqdm(total=trials, unit="trial", leave=False, disable=quiet or trials == 1 or None) as bar:
            async with contextlib.aclosing(client.run(series(), concurrency=concurrency)) as results:
                async for result in results:
                    summary.add(result)
                    bar.update()
                    if json_output:
                        # In the order of starting, so that one seed gives one output at any concurrency.
                        held[result.seed] = result
                        while order and order[0] in held:
                            say_json(held.pop(order.popleft()).to_json(), json_output)
    finally:
        for result in held.values():
            say_json(result.to_json(), json_output)


def run_until_signal(work: Coroutine[Any, Any, Result]) -> Result:
    """Like asyncio.run, but SIGTERM winds up in good order too."""
    import asyncio
    import signal

    async def guarded() -> Result:
        task = asyncio.current_task()
        if task and sys.platform != "win32":
            asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, task.cancel)
        return await work

    try:
        return asyncio.run(guarded())
    except asyncio.CancelledError:
        sys.exit(128 + signal.SIGTERM)


@click.command()
@click.argument("trial_id", metavar="[ID]", required=False)
@click.option("--seat", "name", default="", help="The seat's name. Default: the first open one.")
@click.option("--class", "actor_class", default="", help="Take an open seat of this actor class.")
@click.option(
    "--actor", default="human", metavar="WHAT", help="Who plays: a bundled name or module:Class. Default: you."
)
@options.running_orchestrator
def join(trial_id: str | None, name: str, actor_class: str, actor: str, orchestrator: str) -> None:
    """Take an open seat in the trial ID, or in the oldest trial that has one."""
    from trialyard.cli.trials import full_id
    from trialyard.errors import InputError
    from trialyard.wire.security import read_ticket

    async def play() -> "TrialResult":
        async with options.open_client(None, orchestrator) as client:
            for chosen in await candidates(client):
                try:
                    handle = await client.join(chosen, actor, name=name, actor_class=actor_class)
                except InputError:
                    if trial_id or chosen in await candidates(client):
                        raise
                    continue  # somebody else was quicker
                warn(f"Joined trial '{chosen}'")
                return await handle.result()
            raise InputError("no trial has such an open seat: `trialyard run` opens one with --actor client")

    async def candidates(client: "Client") -> list[str]:
        if ticket := read_ticket(os.environ.get("TRIALYARD_TOKEN", "")):
            return [ticket[0]]
        if trial_id:
            return [await full_id(client, trial_id)]
        return [
            trial.id
            for trial in reversed(await client.list(state="pending"))
            if any(s.open and name in ("", s.name) and actor_class in ("", s.actor_class) for s in trial.actors)
        ]

    summary = Summary()
    summary.add(run_until_signal(play()))
    say(summary.render(0))
    sys.exit(0 if summary.all_ok else 1)
