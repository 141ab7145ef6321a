"""What Cogment's commands share: how flags and variables are spelt, and the logs."""

import os
from typing import Any

import click

from trialyard.cli import options
from trialyard.errors import InputError

PORT = click.IntRange(0, 65535)
_LEVELS = {"off": 100, "error": 40, "warning": 30, "info": 20, "debug": 10, "trace": 10}
_GUIDE = "See docs/cogment.md for what to use instead"


class Commands(click.Group):
    """Knows Cogment's other names for its commands, and refuses by name those that we do not have."""

    def resolve_command(self, ctx: click.Context, args: list[str]) -> Any:
        if args[0] not in self.commands:
            raise InputError(f"Cogment's '{args[0]}' is not offered; there is {', '.join(self.commands)}. {_GUIDE}")
        return super().resolve_command(ctx, args)


def flag(name: str, variable: str, about: str, **details: Any) -> options.Decorator:
    return click.option(f"--{name}", envvar=f"COGMENT_{variable}", show_envvar=True, help=about, **details)


def refused(name: str, variable: str, what: str) -> options.Decorator:
    def refuse(_context: object, _parameter: object, value: str | None) -> None:
        if value and value != "0":
            raise InputError(f"{what} is not offered: leave --{name} and COGMENT_{variable} out. {_GUIDE}")

    return flag(name, variable, "", hidden=True, expose_value=False, callback=refuse)


logging_flags = options.together(
    flag("log_level", "LOG_LEVEL", "How much is logged.", type=click.Choice(list(_LEVELS), False), default="info"),
    flag("log_file", "LOG_FILE", "Log to this file.", metavar="FILE"),
    flag("log_format", "LOG_FORMAT", "How logs are written.", type=click.Choice(["text", "json"])),
)


def start_logging(component: str, flags: dict[str, Any]) -> None:
    """Takes the logging flags out of `flags`."""
    from trialyard.logs import show_logs

    if log_format := flags.pop("log_format"):
        os.environ["TRIALYARD_LOG_FORMAT"] = log_format
    show_logs(_LEVELS[flags.pop("log_level")], flags.pop("log_file"), component)
