"""The command `trialyard run`, which plays trials and prints a summary of them."""

import contextlib
import sys
import time
from collections import deque
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import click

from trialyard._util.identifiers import new_ids
from trialyard.cli import options
from trialyard.cli.interrupts import run_until_signal
from trialyard.cli.terminal import say, say_json, warn
from trialyard.cost.budgets import Budget

if TYPE_CHECKING:
    from trialyard.cli.summary import Summary
    from trialyard.client.results import TrialResult
    from trialyard.client.session import Play
    from trialyard.spec.params import TrialParams


@click.command()
@options.game
@click.option("--trials", type=click.IntRange(1), default=1, metavar="N", help="How many trials to run. Default: 1.")
@click.option(
    "--rollouts", type=click.IntRange(1, 2**31), metavar="N", help="Play each trial's seed N times, as a group."
)
@options.forfeit_reward
@click.option(
    "--concurrency", type=click.IntRange(1), metavar="N", help="Trials at a time. Default: 16, or 1 with a person."
)
@options.seed
@click.option(
    "--id", "trial_id", help="The trial's id, or with --trials their stem. An id that exists is not run again."
)
@options.allow_changes
@click.option(
    "--reconnect-timeout",
    type=click.FloatRange(0),
    metavar="SECONDS",
    help="Let a trial wait this long for a lost participant.",
)
@options.parallelism
@options.run_cost_limit
@options.cache
@options.properties
@options.where_trials_run
@options.as_json
def run(
    trials: int,
    rollouts: int | None,
    forfeit_reward: float | None,
    concurrency: int | None,
    seed: int | None,
    trial_id: str | None,
    allow_changes: bool,
    reconnect_timeout: float | None,
    workers: int | str | None,
    ray: str | None,
    max_cost: float | None,
    properties: tuple[str, ...],
    store: str | None,
    orchestrator: str | None,
    as_json: bool,
    **game: Any,
) -> None:
    """Run trials of TARGET.

    That is a trial file or its folder, a bundled game, a ty.TextGame or ty.ToolGame as module:Class, pettingzoo:NAME,
    gymnasium:NAME, textarena:NAME, openenv:ws://HOST:PORT, or grpc://HOST:PORT/NAME.
    """
    import logging

    from trialyard._util.logs import show_logs
    from trialyard.cli.summary import Summary
    from trialyard.client.client import DEFAULT_CONCURRENCY
    from trialyard.client.coverage import Coverage
    from trialyard.client.results import was_stopped
    from trialyard.client.spending import earlier_trials, resumed, within
    from trialyard.parallel.running import playing
    from trialyard.runtime.names.targets import check_simulated_are_named
    from trialyard.runtime.resuming.series import check_unchanged, keeping, reused, with_fingerprints

    summary = Summary()
    budget = None if max_cost is None else Budget(max_cost)
    if budget and not trial_id:  # a run that the limit stops can be resumed only by its id
        trial_id = f"run-{next(new_ids(1))[:13]}"
    params = options.load_game(**game)
    if game["actors"]:  # with none, every seat is random, and the run only tries the game out
        check_simulated_are_named(params, "with a second --actor, such as llm:MODEL or human")
    params = params.replace(
        seed=params.seed if seed is None else seed,
        id=trial_id,
        properties={**params.properties, **options.read_properties(properties)},
    )
    if reconnect_timeout is not None:
        params = params.replace(reconnect_timeout=reconnect_timeout)
    if forfeit_reward is not None:
        params = params.replace(forfeit_reward=forfeit_reward)
    show_logs(logging.WARNING)
    coverage = Coverage([params], has_cost_limit=budget is not None)
    has_person = any(actor.implementation == "human" for actor in params.actors)
    if open_seats := [actor.name for actor in params.actors if actor.endpoint == "client"]:
        if not orchestrator:
            raise click.UsageError(
                f"nobody can join the seat '{open_seats[0]}' of an embedded orchestrator: give --orchestrator"
            )
        warn(f"Waiting for {', '.join(open_seats)}. Join with: trialyard join --orchestrator {orchestrator}")

    async def play() -> None:
        at_once = concurrency or (1 if has_person else DEFAULT_CONCURRENCY)
        if game["teams"]:
            from trialyard.evaluation.planning.setup import refuse_dealt_teams

            await refuse_dealt_teams(params, orchestrator)
        async with (
            options.open_client(store, orchestrator) as client,
            playing(client, [params], concurrency=at_once, workers=workers, ray=ray) as (play_all, _),
        ):
            # A run with an id may have stored trials. Fingerprints tell whether its options or code have changed since.
            first = await with_fingerprints(client, params) if trial_id else params
            series = first.series(trials, rollouts=rollouts)
            total = trials * (rollouts or 1)
            earlier = await earlier_trials(client, trial_id) if trial_id else []
            stored = reused(earlier, trial_id or "", trials, rollouts)
            summary.stored_ids = {trial.id for trial in stored if trial.end}
            if allow_changes:
                play_all = keeping(stored, play_all)
            else:
                check_unchanged(first, stored)
            for trial in filter(
                was_stopped, earlier
            ):  # the cost limit stopped it: it is played again, but was paid for
                summary.add_usage(trial)
            if budget:
                play_all = within(budget, earlier, play_all)
            play_all = coverage.watching(play_all, earlier)
            await _play(play_all, resumed(series, earlier), total, summary, as_json=as_json, quiet=has_person)

    began = time.monotonic()
    try:
        run_until_signal(play())
    finally:
        if summary.trials and not as_json:
            say(summary.render(time.monotonic() - began))
        if summary.stopped_by:
            warn(f"error: the run was stopped: {summary.stopped_by}")
        elif budget and budget.stopped_by:
            warn(f"error: the run was stopped: {budget.stopped_by}. To go on, raise --max-cost and add --id {trial_id}")
    if budget and budget.stopped_by:
        sys.exit(1)
    sys.exit(0 if summary.all_ok else 1)


async def _play(
    play: "Play",
    series: Iterator["TrialParams"],
    total: int,
    summary: "Summary",
    *,
    as_json: bool,
    quiet: bool,
) -> None:
    """Plays a series of `total` trials, and adds each result to the summary. `quiet` hides the progress bar.

    With `as_json`, the results are printed in the order in which their trials started, so that one seed gives one
    output at any concurrency.
    """
    from tqdm import tqdm

    # Both know a trial by its seed and rollout.
    start_order: deque[object] = deque()
    unprinted: dict[object, TrialResult] = {}

    def noting_order() -> Iterator["TrialParams"]:
        for params in series:
            if as_json:
                start_order.append((params.seed, params.rollout))
            yield params

    hides_bar = quiet or total == 1
    try:
        # With disable=None, tqdm shows the bar only on a terminal.
        with tqdm(total=total, unit="trial", leave=False, disable=True if hides_bar else None) as bar:
            async with contextlib.aclosing(play(noting_order())) as results:
                async for result in results:
                    summary.add(result)
                    bar.update()
                    if as_json:
                        unprinted[result.seed, result.rollout] = result
                        while start_order and start_order[0] in unprinted:
                            say_json(unprinted.pop(start_order.popleft()).to_json())
    finally:
        for result in unprinted.values():  # they were waiting for an earlier trial, whose result never came
            say_json(result.to_json())
