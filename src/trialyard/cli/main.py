"""The `trialyard` command, and what each kind of failure does to its exit status."""

import errno
import io
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import click

from trialyard.cli import (
    check,
    compare,
    curve,
    evaluate,
    export,
    fork,
    games,
    init,
    join,
    mcp,
    replay,
    review,
    run,
    score,
    servers,
    store,
    supervise,
    trials,
    web,
    weights,
)
from trialyard.cli.cogment.commands import cogment
from trialyard.cli.interrupts import handle_interrupts
from trialyard.cli.terminal import warn
from trialyard.errors import Error, InputError, brief


@contextmanager
def _reporting_failures() -> Iterator[None]:
    """Prints an expected failure as a message with no traceback, and exits with that failure's status."""
    try:
        yield
    except click.ClickException as error:
        # Click would print the arguments that it quotes with their control characters.
        shown = io.StringIO()
        error.show(shown)
        warn(shown.getvalue().removesuffix("\n"))
        sys.exit(error.exit_code)
    except Error as error:
        warn(f"error: {error}")
        sys.exit(2 if isinstance(error, InputError) else 1)
    except OSError as error:
        if error.errno != errno.ENAMETOOLONG:
            raise
        # This is caught here because any use of a path can raise it, even asking whether the path exists.
        warn(f"error: the name {brief(error.filename)} is too long for a file")
        sys.exit(2)
    except KeyboardInterrupt:
        sys.exit(130)


class _Commands(click.Group):
    """The top-level group, which reports failures both in reading the arguments and in running a command."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        with _reporting_failures():
            return super().parse_args(ctx, args)

    def invoke(self, ctx: click.Context) -> Any:
        with _reporting_failures():
            return super().invoke(ctx)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(package_name="trialyard")
def main() -> None:
    """Runs trials between environments and actors, and records them."""
    os.environ.setdefault("GRPC_VERBOSITY", "ERROR")
    handle_interrupts()


for command in (
    run.run,
    trials.trials,
    evaluate.evaluate,
    score.score,
    replay.replay,
    fork.fork,
    compare.compare,
    review.review,
    export.export,
    curve.curve,
    weights.weights,
    store.store,
    web.web,
    mcp.mcp,
    games.games,
    servers.orchestrator,
    servers.serve,
    servers.services,
    servers.health,
    join.join,
    check.check,
    cogment,
    init.init,
    supervise.supervise,
):
    main.add_command(command)
