"""The command `trialyard check`, which tests a game or a service against the contract."""

import sys
from pathlib import Path
from typing import Any

import click

from trialyard._util.text import counted
from trialyard.cli import options
from trialyard.cli.interrupts import run_until_signal
from trialyard.cli.terminal import say

_MAX_STEPS = 1000  # for a game with no limit of its own


@click.command()
@options.game
@click.option(
    "--trials", type=click.IntRange(1), default=10, show_default=True, metavar="N", help="Seeds to play, each twice."
)
@options.seed
@options.endpoints
@click.option(
    "--spec",
    "spec_file",
    default="trial.yaml",
    metavar="FILE",
    help="For an actor service that does not describe its spaces.",
)
def check(trials: int, seed: int | None, spec_file: str, **game: Any) -> None:
    """Play TARGET, and report breaches of the contract and non-determinism.

    TARGET is a trial file or bundled game, played with the given actors and environment, or a service at
    grpc://HOST:PORT[/NAME], whose implementations are checked one by one.
    """
    from trialyard.conformance import checks
    from trialyard.conformance.subjects import service_subjects

    has_game_options = game["actors"] or game["environment"] or game["config"]
    if game["target"].startswith("grpc://") and not has_game_options:
        subjects = service_subjects(game["target"], Path(spec_file))
    else:
        subjects = {game["target"]: options.load_game(**game)}

    async def check_all() -> bool:
        """Checks each subject, prints its report, and returns whether all of them passed."""
        passed = True
        async with options.open_client(":memory:", None) as client:
            for subject, params in subjects.items():
                max_steps = game["max_steps"] or params.max_steps or _MAX_STEPS
                report = await checks.check(client, params.replace(seed=seed or 0, max_steps=max_steps), trials)
                verdict = counted(len(report.problems), "problem") if report.problems else "passed"
                extent = f"{counted(report.trials, 'trial')}, {counted(report.ticks, 'tick')}"
                say(f"Checked {subject}: {verdict} ({extent})")
                for line in [*report.problems.values(), *report.remarks]:
                    say(f"  - {line}")
                if report.problems:
                    passed = False
        return passed

    sys.exit(0 if run_until_signal(check_all()) else 1)
