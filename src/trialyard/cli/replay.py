"""`trialyard replay`."""

import contextlib
import sys
from collections import deque

import click

from trialyard._util.text import counted
from trialyard.cli import options
from trialyard.cli.interrupts import on_interrupt, raise_interrupt
from trialyard.cli.record_text import heading
from trialyard.cli.running import run_until_signal
from trialyard.cli.terminal import say
from trialyard.cli.trials import full_id

_KEPT_TICKS = 100


@click.command()
@click.argument("trial_id", metavar="ID")
@click.option(
    "--verify",
    is_flag=True,
    help="Play its seed and actions into the environment again, and name the first tick that differs.",
)
@click.option("--environment", metavar=options.WHO, help="For --verify. Default: the recorded one.")
@options.prompts
@options.where
def replay(
    trial_id: str, verify: bool, prompts: bool, environment: str | None, store: str | None, orchestrator: str | None
) -> None:
    """Step through a trial's record, or verify it."""
    if verify:
        sys.exit(run_until_signal(_verify(trial_id, environment, store, orchestrator)))
    if environment:
        raise click.UsageError("--environment goes with --verify")

    run_until_signal(_step_through(trial_id, store, orchestrator, prompts=prompts))


async def _step_through(trial_id: str, store: str | None, orchestrator: str | None, *, prompts: bool) -> None:
    """Only the latest pages are kept. To go further back, it reads the record again."""
    from trialyard.cli.tick_text import tick_text
    from trialyard.client.client import session_of
    from trialyard.client.history import Tick, ticks_with_feedback

    is_interactive = sys.stdin.isatty() and sys.stdout.isatty()
    async with options.open_client(store, orchestrator, must_exist=True) as client:
        trial, wanted = await client.get(await full_id(client, trial_id)), 0
        say(heading(trial))
        while True:
            kept: deque[Tick] = deque(maxlen=_KEPT_TICKS)
            async with contextlib.aclosing(ticks_with_feedback(lambda: session_of(client).record(trial.id))) as ticks:
                while not kept or wanted >= kept[0].tick:
                    if not kept or wanted > kept[-1].tick:
                        if (tick := await anext(ticks, None)) is None:
                            return
                        kept.append(tick)
                        continue
                    say(tick_text(kept[wanted - kept[0].tick], prompts=prompts))
                    answer = _ask(trial.ticks) if is_interactive else ""
                    if answer == "q":
                        return
                    step = max(wanted - 1, 0) if answer == "b" else wanted + 1
                    wanted = min(int(answer), trial.ticks) if answer.isdecimal() else step


def _ask(last: int) -> str:
    try:
        with on_interrupt(raise_interrupt):
            return input(f"Enter: next, b: back, 0-{last}: that tick, q: quit > ").strip().lower()
    except (EOFError, KeyboardInterrupt):
        return "q"


async def _verify(trial_id: str, environment: str | None, store: str | None, orchestrator: str | None) -> int:
    from trialyard import pb
    from trialyard.replay.replayer import DivergenceError, Replayer

    async with (
        options.open_client(store, orchestrator, must_exist=True) as client,
        Replayer(client, environment) as replayer,
    ):
        trial = await client.get(await full_id(client, trial_id))
        if trial.end is None:
            raise click.UsageError(f"trial '{trial.id}' has not ended")
        try:
            async with contextlib.aclosing(replayer.replay(trial, pb.Uses())) as parts:
                async for _ in parts:
                    pass
        except DivergenceError as error:
            say(f"Trial {trial.id} does not replay: {error}")
            return 1
    say(f"Trial {trial.id} replays exactly: {counted(trial.ticks, 'tick')} verified.")
    return 0
