"""The commands of `trialyard trials`, which work on the trials of a store or of a running orchestrator."""

import dataclasses
import functools
from collections.abc import AsyncIterator, Callable
from contextlib import aclosing
from typing import TYPE_CHECKING, Any

import click

from trialyard._util.text import counted, strict_json
from trialyard.cli import options
from trialyard.cli.interrupts import run_until_signal
from trialyard.cli.record_text import heading
from trialyard.cli.terminal import json_output, say, say_json, table
from trialyard.errors import DamagedTrialError, InputError, NotFoundError

if TYPE_CHECKING:
    from trialyard import pb
    from trialyard.client.client import Client
    from trialyard.client.history import Tick
    from trialyard.client.results import TrialInfo

_CHARACTERS_AT_ONCE = 2**16
_DEFAULT_LIMIT = 50

_filters = options.together(
    click.option("--state", help="Only trials in this state: pending, running or ended."),
    click.option("--reason", help="Only trials with this end reason."),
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
@click.option("--grep", metavar="TEXT", help="Only trials whose transcript has this text, in any letter case.")
@click.option(
    "--limit", type=click.IntRange(0), metavar="N", help="At most N; 0 is all. Default: 50, or all with --json."
)
@options.store_or_orchestrator
@options.as_json
def list_trials(
    grep: str | None,
    limit: int | None,
    run: str | None,
    properties: tuple[str, ...],
    store: str | None,
    orchestrator: str | None,
    as_json: bool,
    **filters: Any,
) -> None:
    """List trials, newest first."""
    if limit is None and not as_json:
        limit = _DEFAULT_LIMIT
    # Asking for one trial beyond the limit tells whether there are more.
    fetch_limit = limit + 1 if limit else None

    async def fetch() -> list["TrialInfo"]:
        async with options.open_client(store, orchestrator, must_exist=True) as client:
            return await client.list(properties=options.read_properties(properties, run), limit=fetch_limit, **filters)

    async def search(text: str) -> None:
        async with options.open_client(store, orchestrator, must_exist=True) as client:
            wanted = options.read_properties(properties, run)
            await _say_matches(client, text, limit=limit, as_json=as_json, properties=wanted, **filters)

    if grep is not None:
        run_until_signal(search(grep))
        return
    fetched = run_until_signal(fetch())
    shown = fetched[:limit] if limit else fetched
    if as_json:
        for trial in shown:
            say_json(trial.to_json())
    elif shown:
        say(table(["id", "started", "game", "state", "ticks", "actors"], map(_row, shown)))
        if len(fetched) > len(shown):
            say("There are more: see --limit.")
    else:
        say("No trials.")


async def _say_matches(
    client: "Client",
    text: str,
    *,
    limit: int | None,
    as_json: bool,
    success: bool | None,
    reviews: bool,
    **filters: Any,
) -> None:
    """Prints each trial that has a text as soon as it is found, with the place, and keeps none of them."""
    from trialyard.client.client import session_of
    from trialyard.client.filters import trial_filter
    from trialyard.client.listing import listed_trials

    wanted = trial_filter(**filters)
    listed = listed_trials(session_of(client), wanted, limit=limit, success=success, reviews=reviews, grep=text)
    count = 0
    async with aclosing(listed) as matches:
        async for trial, found in matches:
            assert found
            count += 1
            if as_json:
                say_json({**trial.to_json(), "match": found._asdict()})
                continue
            place = ", ".join(filter(None, [f"tick {found.tick}", found.actor, found.part]))
            say("  ".join(_row(trial)))
            say("  " + " ".join(f"{place}: {found.excerpt}".split()))
    if not (as_json or count):
        say("No trials.")
    elif not as_json and count == limit:  # to find out could mean searching all the rest
        say("There may be more: see --limit.")


@trials.command()
@click.argument("trial_id", metavar="ID")
@click.option("--reasoning", is_flag=True, help="In a conversation, show each reply's reasoning too.")
@options.prompts
@click.option("--timing", is_flag=True, help="Instead of its ticks, show where its time went.")
@options.store_or_orchestrator
@options.as_json
def show(
    trial_id: str,
    reasoning: bool,
    prompts: bool,
    timing: bool,
    store: str | None,
    orchestrator: str | None,
    as_json: bool,
) -> None:
    """Show a trial and each of its ticks, decoded. A task with tools is shown as a conversation."""

    from trialyard.client.client import session_of
    from trialyard.client.history import ticks_with_feedback
    from trialyard.client.results import wire_of

    async def stream() -> None:
        async with options.open_client(store, orchestrator, must_exist=True) as client:
            trial = await client.get(await full_id(client, trial_id))
            if timing:
                _say_timing(trial, as_json=as_json)
            elif wire_of(trial).result_only:
                _say_result_only(trial, as_json=as_json)
            else:
                async with aclosing(ticks_with_feedback(lambda: session_of(client).record(trial.id))) as ticks:
                    if as_json:
                        await _write_json(trial, ticks)
                    else:
                        await _say_record(trial, ticks, prompts=prompts, reasoning=reasoning)

    run_until_signal(stream())


async def _say_record(trial: "TrialInfo", ticks: AsyncIterator["Tick"], *, prompts: bool, reasoning: bool) -> None:
    """Prints a trial's heading, and then its conversation if it is one, or else its ticks."""
    from trialyard.cli.conversation_text import ConversationText
    from trialyard.cli.tick_text import tick_text
    from trialyard.client.conversations import agent_in

    say(heading(trial))
    first = await anext(ticks, None)
    if first is None:
        return
    if agent := agent_in(first):
        conversation = ConversationText(agent, prompts=prompts, reasoning=reasoning)
        await _say_ticks(first, ticks, conversation.of_tick)
        if ending := conversation.ending():
            say(ending)
    elif reasoning and not prompts:
        raise InputError("--reasoning is for a conversation: in this game, --prompts shows the whole reasoning")
    else:
        await _say_ticks(first, ticks, functools.partial(tick_text, prompts=prompts))


async def _say_ticks(first: "Tick", later: AsyncIterator["Tick"], write: Callable[["Tick"], str]) -> None:
    """Prints many ticks at a time, since printing costs more than a small tick does."""
    texts = [write(first)]
    size = 0
    async for tick in later:
        if text := write(tick):
            texts.append(text)
            size += len(text)
        if size >= _CHARACTERS_AT_ONCE:
            say("\n".join(texts))
            texts = []
            size = 0
    if texts:
        say("\n".join(texts))


def _say_result_only(trial: "TrialInfo", *, as_json: bool) -> None:
    """Prints a trial whose ticks were not kept."""
    if as_json:
        print(strict_json({**trial.to_json(), "history": None}), file=json_output(), flush=True)
    else:
        say(f"{heading(trial)}\nOnly its result was kept.")


def _say_timing(trial: "TrialInfo", *, as_json: bool) -> None:
    """Prints how an ended trial's time was shared among its participants, waiting and Trialyard itself."""
    from trialyard.client.results import TrialResult

    if not isinstance(trial, TrialResult):
        raise InputError(f"trial '{trial.id}' has not ended, so its time cannot be added up yet")
    timing = trial.timing
    if timing is None:
        raise InputError(f"trial '{trial.id}' has no timing: it is from an older store, or was lost with its process")
    if as_json:
        say_json({**trial.to_json(), "timing": dataclasses.asdict(timing)})
        return
    parts = [(f"environment ({trial.environment})", timing.environment)]
    parts += [(f"{actor.name} ({actor.label})", timing.actors[actor.name]) for actor in trial.actors]
    parts += [("waiting", timing.waiting), ("Trialyard", timing.trialyard), ("total", timing.total)]
    rows = [[name, f"{seconds:,.3f}", f"{seconds / (timing.total or 1):.0%}"] for name, seconds in parts]
    say(f"{heading(trial)}\n\n{table(['time of', 'seconds', 'share'], rows)}")


async def _write_json(trial: "TrialInfo", ticks: AsyncIterator["Tick"]) -> None:
    """Prints a trial with its history as one line of JSON. It writes a tick at a time, so that any record fits."""
    output = json_output()
    # Getting the first tick reads the whole record once, so a damaged record fails before anything is printed.
    tick = await anext(ticks, None)
    opening = strict_json({**trial.to_json(), "history": []}).removesuffix("]}")
    output.write(opening)
    separator = ""
    while tick is not None:
        output.write(separator + strict_json(tick.to_json()))
        separator = ", "
        tick = await anext(ticks, None)
    print("]}", file=output, flush=True)


@trials.command()
@click.argument("trial_id", metavar="[ID]", required=False)
@_filters
@options.prompts
@options.store_or_orchestrator
@options.as_json
def watch(
    trial_id: str | None,
    prompts: bool,
    run: str | None,
    properties: tuple[str, ...],
    store: str | None,
    orchestrator: str | None,
    as_json: bool,
    **filters: Any,
) -> None:
    """Print trials as they start and end, or the ticks of the trial ID as they are played."""
    from trialyard.cli.tick_text import tick_text

    async def follow_all(client: "Client") -> None:
        async for trial in client.watch(properties=options.read_properties(properties, run), **filters):
            if as_json:
                say_json(trial.to_json())
            else:
                say("  ".join(_row(trial)))

    async def follow_one(client: "Client", whole_id: str) -> None:
        handle = client.trial(whole_id)
        async for tick in handle.follow():
            if as_json:
                say_json(tick.to_json())
            else:
                say(tick_text(tick, prompts=prompts))
        result = await handle.result()
        if as_json:
            say_json(result.to_json())
        else:
            say("\n" + heading(result))

    async def follow() -> None:
        async with options.open_client(store, orchestrator, must_exist=True) as client:
            if trial_id is None:
                await follow_all(client)
            else:
                await follow_one(client, await full_id(client, trial_id))

    run_until_signal(follow())


@trials.command()
@click.argument("trial_ids", metavar="ID...", nargs=-1, required=True)
@click.option("--hard", is_flag=True, help="End now, without playing out the present tick.")
@options.store_or_orchestrator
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
                if as_json:
                    say_json(result.to_json())
                else:
                    say(f"Trial '{result.id}' has ended: {result.end}")

    run_until_signal(ask())


@trials.command(context_settings={"ignore_unknown_options": True})  # so that a VALUE of -1 is not read as an option
@click.argument("trial_id", metavar="ID")
@click.argument("to")
@click.argument("value", type=float)
@click.option("--tick", type=click.IntRange(0), help="The tick that is graded. Default: the latest.")
@click.option("--confidence", type=click.FloatRange(0), default=1.0, show_default=True, help="Its weight in the mean.")
@click.option("--comment", default="", help="A comment to record with the feedback.")
@click.option("--sender", default="client", show_default=True, help="Whose opinion it is.")
@options.store_or_orchestrator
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
@click.option("--reason", help="Only trials with this end reason.")
@options.lineup
@options.properties
@click.option(
    "--older-than",
    metavar="AGE",
    help="Only trials that ended longer ago than this, such as 30d. An evaluation is deleted whole or not at all.",
)
@click.option("--all", "everything", is_flag=True, help="Every trial that has ended.")
@options.store_or_orchestrator
def delete(
    trial_ids: tuple[str, ...],
    run: str | None,
    properties: tuple[str, ...],
    store: str | None,
    orchestrator: str | None,
    older_than: str | None,
    everything: bool,
    **filters: Any,
) -> None:
    """Delete trials that have ended, and free their space. An ID must be whole."""
    from trialyard.client.client import session_of
    from trialyard.client.filters import trial_filter

    wanted = trial_filter(state=None, properties=options.read_properties(properties, run), **filters)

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
    """Returns the id of the trial that is called `start`, or else of the only trial whose id begins with that."""
    try:
        return (await client.get(start)).id
    except DamagedTrialError:  # so there is a trial with exactly this id
        return start
    except NotFoundError:
        matches = await client.list(id_prefix=start, limit=2, reviews=True) if start else []
        if not matches:
            raise
    if len(matches) > 1:
        raise InputError(f"several trials begin with '{start}', such as {matches[0].id} and {matches[1].id}")
    return matches[0].id


def _row(trial: "TrialInfo") -> list[str]:
    """Returns a trial's cells in a list of trials."""
    seats = []
    for actor in trial.actors:
        label = "(open)" if actor.open else actor.label
        seats.append(f"{label} ({actor.outcome})" if actor.outcome else label)
    started = f"{trial.started_at.astimezone():%Y-%m-%d %H:%M:%S}"
    state = trial.end.reason if trial.end else trial.state
    return [trial.id, started, trial.environment, state, str(trial.ticks), ", ".join(seats)]
