"""The flags that all of `trialyard cogment client` shares."""

import os
import re
from dataclasses import dataclass, field
from typing import Any

import click

from trialyard.cli import options
from trialyard.cli.cogment.flags import flag
from trialyard.cli.terminal import say, say_json
from trialyard.errors import InputError

_UNITS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600}
_DURATION = r"(\d+(?:\.\d+)?)(ms|s|m|h)"


@dataclass
class Settings:
    console_output: str = "text"
    timeout: str = "30s"
    endpoint: str = "grpc://localhost:9003"
    directory_endpoint: str = "grpc://localhost:9005"
    token: str = ""
    given: set[str] = field(default_factory=set)

    @property
    def seconds(self) -> float:
        if not re.fullmatch(f"({_DURATION})+", self.timeout):
            raise InputError(f"cannot read the timeout '{self.timeout}': write it as 30s, 500ms or 1m30s")
        seconds = sum(float(count) * _UNITS[unit] for count, unit in re.findall(_DURATION, self.timeout))
        return min(seconds, 1e8)  # a deadline too far off overflows in gRPC

    def show(self, text: str, as_json: object) -> None:
        say_json(as_json) if self.console_output == "json" else say(text)


def _note(context: click.Context, parameter: click.Parameter, value: str | None) -> None:
    """Cogment takes a group's flags after its commands too. A flag counts for more than a variable."""
    settings, name = context.ensure_object(Settings), str(parameter.name)
    if value and (name not in settings.given or value != os.environ.get(str(parameter.envvar))):
        settings.given.add(name)
        setattr(settings, name, value)


NOTED: dict[str, Any] = {"expose_value": False, "callback": _note}
client_flags = options.together(
    flag("console_output", "CLIENT_CONSOLE_OUTPUT", "Default: text.", type=click.Choice(["text", "json"]), **NOTED),
    flag("timeout", "CLIENT_TIMEOUT", "For each call. Default: 30s.", **NOTED),
)
properties_flag = click.option("--properties", default="", metavar="KEY=VALUE,...")
