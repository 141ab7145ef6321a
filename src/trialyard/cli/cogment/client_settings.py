"""The flags that all the commands of `trialyard cogment client` share."""

import os
import re
from dataclasses import dataclass, field
from typing import Any

import click

from trialyard.cli import options
from trialyard.cli.cogment.flags import flag
from trialyard.cli.terminal import say, say_json
from trialyard.errors import InputError

_SECONDS_PER_UNIT = {"ms": 0.001, "s": 1, "m": 60, "h": 3600}
_DURATION = r"(\d+(?:\.\d+)?)(ms|s|m|h)"


@dataclass
class Settings:
    """The values of the shared flags, collected from every level of the command line in click's context object."""

    console_output: str = "text"
    timeout: str = "30s"
    endpoint: str = "grpc://localhost:9003"
    """The datastore's endpoint."""
    directory_endpoint: str = "grpc://localhost:9005"
    token: str = ""
    """The directory's token."""
    given: set[str] = field(default_factory=set)
    """The names of the fields that a flag or a variable has set."""

    @property
    def seconds(self) -> float:
        """The timeout in seconds. It is written as one of Go's durations, such as 1m30s."""
        if not re.fullmatch(f"({_DURATION})+", self.timeout):
            raise InputError(f"cannot read the timeout '{self.timeout}': write it as 30s, 500ms or 1m30s")
        seconds = sum(float(count) * _SECONDS_PER_UNIT[unit] for count, unit in re.findall(_DURATION, self.timeout))
        return min(seconds, 1e8)  # a deadline too far off overflows in gRPC

    def show(self, text: str, as_json: object) -> None:
        """Prints a command's result in the form that --console_output asks for."""
        if self.console_output == "json":
            say_json(as_json)
        else:
            say(text)


def _store_in_settings(context: click.Context, parameter: click.Parameter, value: str | None) -> None:
    """Stores an option's value in the `Settings`.

    Cogment takes a group's flags after its commands too, so each level declares the same options. A flag counts for
    more than a variable: a value that a later level has only from its variable does not replace an earlier value.
    """
    settings = context.ensure_object(Settings)
    name = str(parameter.name)
    is_from_variable = value == os.environ.get(str(parameter.envvar))
    if value and not (is_from_variable and name in settings.given):
        settings.given.add(name)
        setattr(settings, name, value)


TO_SETTINGS: dict[str, Any] = {"expose_value": False, "callback": _store_in_settings}
"""The arguments that make an option's value go to the `Settings`, and not to its command."""
client_flags = options.together(
    flag(
        "console_output", "CLIENT_CONSOLE_OUTPUT", "Default: text.", type=click.Choice(["text", "json"]), **TO_SETTINGS
    ),
    flag("timeout", "CLIENT_TIMEOUT", "The time limit for each call. Default: 30s.", **TO_SETTINGS),
)
properties_flag = click.option("--properties", default="", metavar="KEY=VALUE,...")
