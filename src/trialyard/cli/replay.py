"""The command `trialyard replay`, which steps through a record or verifies it."""

import contextlib
import sys
from collections import deque

import click

from trialyard._util.text import counted
from trialyard.cli import options
from trialyard.cli.interrupts import on_interrupt, raise_interrupt, run_until_signal
from trialyard.cli.record_text import heading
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
@click.option(
    "--environment", metavar=options.WHO, help="The environment that --verify plays into. Default: the recorded one."
)
@options.prompts
@options.where_trials_run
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
    """Prints a record tick by tick. On a terminal, it asks after each tick which one to show next.

    Only the latest ticks are kept. To go further back, it reads the record again from its start.
    """
    from trialyard.cli.tick_text import tick_text
    from trialyard.client.client import session_of
    from trialyard.client.history import Tick, ticks_with_feedback

    is_interactive = sys.stdin.isatty() and sys.stdout.isatty()
    async with options.open_client(store, orchestrator, must_exist=True) as client:
        trial = await client.get(await full_id(client, trial_id))
        wanted = 0
        say(heading(trial))
        while True:  # each round reads the record from its start
            kept: deque[Tick] = deque(maxlen=_KEPT_TICKS)
            async with contextlib.aclosing(ticks_with_feedback(lambda: session_of(client).record(trial.id))) as ticks:
                while not kept or wanted >= kept[0].tick:
                    if not kept or wanted > kept[-1].tick:
                        tick = await anext(ticks, None)
                        if tick is None:
                            return
                        kept.append(tick)
                        continue
                    say(tick_text(kept[wanted - kept[0].tick], prompts=prompts))
                    answer = _ask(trial.ticks) if is_interactive else ""
                    if answer == "q":
                        return
                    if answer.isdecimal():
                        wanted = min(int(answer), trial.ticks)
                    elif answer == "b":
                        wanted = max(wanted - 1, 0)
                    else:
                        wanted += 1


def _ask(last: int) -> str:
    """Asks the user where to go next, and returns the answer. Ctrl-C and the end of the input both mean "q"."""
    try:
        with on_interrupt(raise_interrupt):
            return input(f"Enter: next, b: back, 0-{last}: that tick, q: quit > ").strip().lower()
    except (EOFError, KeyboardInterrupt):
        return "q"


async def _verify(trial_id: str, environment: str | None, store: str | None, orchestrator: str | None) -> int:
    """Plays a record into its environment again, prints whether the two agree, and returns the exit status."""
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
