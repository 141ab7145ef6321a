"""The command `trialyard join`, which plays an open seat of a trial on a running orchestrator."""

import os
import sys
from typing import TYPE_CHECKING

import click

from trialyard.cli import options
from trialyard.cli.interrupts import run_until_signal
from trialyard.cli.terminal import say, warn

if TYPE_CHECKING:
    from trialyard.client.client import Client
    from trialyard.client.results import ActorResult, TrialResult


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
    from trialyard.cli.summary import Summary
    from trialyard.cli.trials import full_id
    from trialyard.errors import InputError
    from trialyard.wire.security import read_ticket

    async def play() -> "TrialResult":
        async with options.open_client(None, orchestrator) as client:
            for chosen in await candidates(client):
                try:
                    handle = await client.join(chosen, actor, seat=name, actor_class=actor_class)
                except InputError:
                    if trial_id or chosen in await candidates(client):
                        raise
                    continue  # somebody else was quicker
                warn(f"Joined trial '{chosen}'")
                return await handle.result()
            raise InputError("no trial has such an open seat: `trialyard run` opens one with --actor client")

    async def candidates(client: "Client") -> list[str]:
        """Returns the ids of the trials to try: the ticket's, or the one named, or all that fit, the oldest first."""
        if ticket := read_ticket(os.environ.get("TRIALYARD_TOKEN", "")):
            return [ticket[0]]
        if trial_id:
            return [await full_id(client, trial_id)]
        pending = await client.list(state="pending")
        return [trial.id for trial in reversed(pending) if any(map(is_wanted, trial.actors))]

    def is_wanted(seat: "ActorResult") -> bool:
        """Returns whether a seat is open, and has the name and the class that were asked for, if any."""
        return seat.open and name in ("", seat.name) and actor_class in ("", seat.actor_class)

    summary = Summary()
    summary.add(run_until_signal(play()))
    say(summary.render(0))
    sys.exit(0 if summary.all_ok else 1)
