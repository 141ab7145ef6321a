"""`trialyard replay`."""

import contextlib
import sys

import click

from trialyard.cli import options
from trialyard.cli.record_text import heading, tick_lines
from trialyard.cli.running import run_until_signal
from trialyard.cli.terminal import counted, say
from trialyard.cli.trials import full_id


@click.command()
@click.argument("trial_id", metavar="ID")
@click.option(
    "--verify",
    is_flag=True,
    help="Play its seed and actions into the environment again, and name the first tick that differs.",
)
@click.option("--environment", metavar=options.WHO, help="For --verify. Default: the recorded one.")
@options.where
def replay(trial_id: str, verify: bool, environment: str | None, store: str | None, orchestrator: str | None) -> None:
    """Step through a trial's record, or verify it."""
    if verify:
        sys.exit(run_until_signal(_verify(trial_id, environment, store, orchestrator)))
    if environment:
        raise click.UsageError("--environment goes with --verify")

    async def fetch() -> tuple[str, list[str]]:
        async with options.open_client(store, orchestrator, must_exist=True) as client:
            trial = await client.get(await full_id(client, trial_id))
            return heading(trial), ["\n".join(tick_lines(tick)) for tick in await client.trial(trial.id).history()]

    title, pages = run_until_signal(fetch())
    say(title)
    place = 0
    while place < len(pages):
        say(pages[place])
        answer = "" if not (sys.stdin.isatty() and sys.stdout.isatty()) else _ask(len(pages) - 1)
        if answer == "q":
            return
        place = (
            min(int(answer), len(pages) - 1)
            if answer.isdecimal()
            else max(place - 1, 0)
            if answer == "b"
            else place + 1
        )


def _ask(last: int) -> str:
    try:
        return input(f"Enter: next, b: back, 0-{last}: that tick, q: quit > ").strip().lower()
    except EOFError:
        return "q"


async def _verify(trial_id: str, environment: str | None, store: str | None, orchestrator: str | None) -> int:
    from trialyard import pb
    from trialyard.replay.rehearsal import DivergenceError, Rehearsals

    async with (
        options.open_client(store, orchestrator, must_exist=True) as client,
        Rehearsals(client, environment) as rehearsals,
    ):
        trial = await client.get(await full_id(client, trial_id))
        if trial.end is None:
            raise click.UsageError(f"trial '{trial.id}' has not ended")
        try:
            async with contextlib.aclosing(rehearsals.replay(trial, pb.Uses())) as parts:
                async for _ in parts:
                    pass
        except DivergenceError as error:
            say(f"Trial {trial.id} does not replay: {error}")
            return 1
    say(f"Trial {trial.id} replays exactly: {counted(trial.ticks, 'tick')} verified.")
    return 0
