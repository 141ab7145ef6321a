"""`trialyard trials`: what is in a store, or in an orchestrator's."""

import dataclasses
from collections.abc import AsyncIterator
from contextlib import aclosing
from typing import TYPE_CHECKING, Any

import click

from trialyard._util.text import counted, strict_json
from trialyard.cli import options
from trialyard.cli.record_text import heading
from trialyard.cli.running import run_until_signal
from trialyard.cli.terminal import json_output, say, say_json, table
from trialyard.errors import DamagedTrialError, InputError, NotFoundError

if TYPE_CHECKING:
    from trialyard import pb
    from trialyard.client.client import Client
    from trialyard.client.history import Tick
    from trialyard.client.results import TrialInfo

_CHARACTERS_AT_ONCE = 2**16

_filters = options.together(
    click.option("--state", help="Only those that are pending, running or ended."),
    click.option("--reason", help="Only those with this end reason."),
    options.lineup,
    options.run,
    options.properties,
    options.reviews,
)


@click.group()
def trials() -> None:
    """List, show, watch, grade, terminate and delete trials. Except to delete, an ID may be cut to its start."""


@trials.command("list")
@_filters
@options.success
@click.option(
    "--limit", type=click.IntRange(0), metavar="N", help="At most N; 0 is all. Default: 50, or all with --json."
)
@options.records
@options.as_json
def list_trials(
    limit: int | None,
    run: str | None,
    properties: tuple[str, ...],
    store: str | None,
    orchestrator: str | None,
    as_json: bool,
    **wanted: Any,
) -> None:
    """List trials, newest first."""
    most = (None if as_json else 50) if limit is None else limit or None

    async def fetch() -> list["TrialInfo"]:
        async with options.open_client(store, orchestrator, must_exist=True) as client:
            return await client.list(
                properties=options.read_properties(properties, run), limit=most and most + 1, **wanted
            )

    found = run_until_signal(fetch())
    if as_json:
        for trial in found[:most]:
            say_json(trial.to_json())
    else:
        say(
            table(["id", "started", "game", "state", "ticks", "actors"], map(_row, found[:most]))
            if found
            else "No trials."
        )
        if most and len(found) > most:
            say("There are more: see --limit.")


@trials.command()
@click.argument("trial_id", metavar="ID")
@options.prompts
@click.option("--timing", is_flag=True, help="Instead of its ticks, show where its time went.")
@options.records
@options.as_json
def show(
    trial_id: str, prompts: bool, timing: bool, store: str | None, orchestrator: str | None, as_json: bool
) -> None:
    """Show a trial and each of its ticks, decoded."""

    from trialyard.client.client import session_of
    from trialyard.client.history import ticks_with_feedback
    from trialyard.client.results import wire_of

    async def stream() -> None:
        async with options.open_client(store, orchestrator, must_exist=True) as client:
            trial = await client.get(await full_id(client, trial_id))
            if timing:
                return _say_timing(trial, as_json=as_json)
            if wire_of(trial).result_only:
                if as_json:
                    return print(strict_json({**trial.to_json(), "history": None}), file=json_output(), flush=True)
                return say(f"{heading(trial)}\nOnly its result was kept.")
            async with aclosing(ticks_with_feedback(lambda: session_of(client).record(trial.id))) as ticks:
                if as_json:
                    return await _write_json(trial, ticks)
                say(heading(trial))
                await _say_ticks(ticks, prompts=prompts)

    run_until_signal(stream())


async def _say_ticks(ticks: AsyncIterator["Tick"], *, prompts: bool) -> None:
    """Prints many ticks at a time, since printing costs more than a small tick does."""
    from trialyard.cli.tick_text import tick_text

    texts = []
    size = 0
    async for tick in ticks:
        texts.append(tick_text(tick, prompts=prompts))
        size += len(texts[-1])
        if size >= _CHARACTERS_AT_ONCE:
            say("\n".join(texts))
            texts = []
            size = 0
    if texts:
        say("\n".join(texts))


def _say_timing(trial: "TrialInfo", *, as_json: bool) -> None:
    from trialyard.client.results import TrialResult

    if not isinstance(trial, TrialResult):
        raise InputError(f"trial '{trial.id}' has not ended, so its time cannot be added up yet")
    if (timing := trial.timing) is None:
        raise InputError(f"trial '{trial.id}' has no timing: it is from an older store, or was lost with its process")
    if as_json:
        return say_json({**trial.to_json(), "timing": dataclasses.asdict(timing)})
    parts = [
        (f"environment ({trial.environment})", timing.environment),
        *((f"{actor.name} ({actor.label})", timing.actors[actor.name]) for actor in trial.actors),
        ("waiting", timing.waiting),
        ("Trialyard", timing.trialyard),
        ("total", timing.total),
    ]
    rows = [[name, f"{seconds:,.3f}", f"{seconds / (timing.total or 1):.0%}"] for name, seconds in parts]
    return say(f"{heading(trial)}\n\n{table(['time of', 'seconds', 'share'], rows)}")


async def _write_json(trial: "TrialInfo", ticks: AsyncIterator["Tick"]) -> None:
    """One line, written a tick at a time."""
    output, separator = json_output(), ""
    tick = await anext(ticks, None)  # by now the whole record has been read once, so a damaged one prints nothing
    output.write(strict_json({**trial.to_json(), "history": []}).removesuffix("]}"))
    while tick is not None:
        output.write(separator + strict_json(tick.to_json()))
        tick, separator = await anext(ticks, None), ", "
    print("]}", file=output, flush=True)


@trials.command()
@click.argument("trial_id", metavar="[ID]", required=False)
@_filters
@options.prompts
@options.records
@options.as_json
def watch(
    trial_id: str | None,
    prompts: bool,
    run: str | None,
    properties: tuple[str, ...],
    store: str | None,
    orchestrator: str | None,
    as_json: bool,
    **wanted: Any,
) -> None:
    """Print trials as they start and end, or the ticks of the trial ID as they are played."""
    from trialyard.cli.tick_text import tick_text

    async def follow() -> None:
        async with options.open_client(store, orchestrator, must_exist=True) as client:
            if trial_id is None:
                async for trial in client.watch(properties=options.read_properties(properties, run), **wanted):
                    say_json(trial.to_json()) if as_json else say("  ".join(_row(trial)))
                return
            handle = client.trial(await full_id(client, trial_id))
            async for tick in handle.follow():
                say_json(tick.to_json()) if as_json else say(tick_text(tick, prompts=prompts))
            result = await handle.result()
            say_json(result.to_json()) if as_json else say("\n" + heading(result))

    run_until_signal(follow())


@trials.command()
@click.argument("trial_ids", metavar="ID...", nargs=-1, required=True)
@click.option("--hard", is_flag=True, help="End now, without playing out the present tick.")
@options.records
@options.as_json
def terminate(
    trial_ids: tuple[str, ...], hard: bool, store: str | None, orchestrator: str | None, as_json: bool
) -> None:
    """End trials, and wait until they have ended."""

    async def ask() -> None:
        async with options.open_client(store, orchestrator, must_exist=True) as client:
            ids = [await full_id(client, trial_id) for trial_id in trial_ids]
            await client.terminate(*ids, hard=hard)
            for trial_id in ids:
                result = await client.trial(trial_id).result()
                say_json(result.to_json()) if as_json else say(f"Trial '{result.id}' has ended: {result.end}")

    run_until_signal(ask())


@trials.command(context_settings={"ignore_unknown_options": True})
@click.argument("trial_id", metavar="ID")
@click.argument("to")
@click.argument("value", type=float)
@click.option("--tick", type=click.IntRange(0), help="The tick that is graded. Default: the latest.")
@click.option("--confidence", type=click.FloatRange(0), default=1.0, show_default=True, help="Its weight in the mean.")
@click.option("--comment", default="", help="Recorded with it.")
@click.option("--sender", default="client", show_default=True, help="Whose opinion it is.")
@options.records
def feedback(trial_id: str, to: str, value: float, store: str | None, orchestrator: str | None, **details: Any) -> None:
    """Give feedback TO an actor's name, CLASS.* or *, during a trial or after it."""
    from trialyard.errors import ContractError

    async def give() -> None:
        async with options.open_client(store, orchestrator, must_exist=True) as client:
            await client.trial(await full_id(client, trial_id)).give_feedback(to, value, **details)

    try:
        run_until_signal(give())
    except ContractError as error:
        raise InputError(str(error)) from None
    say("Recorded.")


@trials.command()
@click.argument("trial_ids", metavar="[ID]...", nargs=-1)
@options.run
@click.option("--reason", help="Those with this end reason.")
@options.lineup
@options.properties
@click.option("--older-than", metavar="AGE", help="Those that ended longer ago, such as 30d. An evaluation goes whole.")
@click.option("--all", "everything", is_flag=True, help="Every trial that has ended.")
@options.records
def delete(
    trial_ids: tuple[str, ...],
    run: str | None,
    properties: tuple[str, ...],
    store: str | None,
    orchestrator: str | None,
    older_than: str | None,
    everything: bool,
    **given: Any,
) -> None:
    """Delete trials that have ended, and free their space. An ID must be whole."""
    from trialyard.client.client import session_of
    from trialyard.client.filters import trial_filter

    wanted = trial_filter(state=None, properties=options.read_properties(properties, run), **given)

    async def remove() -> "pb.Deleted":
        async with options.open_client(store, orchestrator, must_exist=True) as client:
            return await session_of(client).delete(wanted, trial_ids, older_than, everything=everything)

    deleted = run_until_signal(remove())
    say(f"Deleted {counted(deleted.count, 'trial')}.")
    for name in (*deleted.runs, *deleted.ids):
        say(f"  {name}")
    if deleted.unnamed:
        say(f"  and {deleted.unnamed:,} more")


@trials.command()
@click.argument("trial_id", metavar="ID")
@click.argument("seat")
@options.running_orchestrator
def ticket(trial_id: str, seat: str, orchestrator: str) -> None:
    """Print a token that lets its holder play the open SEAT, with `trialyard join --token`, and do nothing else."""

    async def issue() -> str:
        async with options.open_client(None, orchestrator) as client:
            return await client.trial(await full_id(client, trial_id)).ticket(seat)

    say(run_until_signal(issue()))


async def full_id(client: "Client", start: str) -> str:
    try:
        return (await client.get(start)).id
    except DamagedTrialError:
        return start
    except NotFoundError:
        found = await client.list(id_prefix=start, limit=2, reviews=True) if start else []
        if not found:
            raise
    if len(found) > 1:
        raise InputError(f"several trials begin with '{start}', such as {found[0].id} and {found[1].id}")
    return found[0].id


def _row(trial: "TrialInfo") -> list[str]:
    actors = ", ".join(
        ("(open)" if a.open else a.label) + (f" ({a.outcome})" if a.outcome else "") for a in trial.actors
    )
    started = f"{trial.started_at.astimezone():%Y-%m-%d %H:%M:%S}"
    return [
        trial.id,
        started,
        trial.environment,
        trial.end.reason if trial.end else trial.state,
        str(trial.ticks),
        actors,
    ]
