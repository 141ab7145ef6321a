"""The parts that Cogment's commands share: the spelling of flags and variables, logging, and registration."""

import json
import logging
import os
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any

import click

from trialyard._util.logs import JsonFormatter, show_logs
from trialyard.cli import options
from trialyard.errors import InputError
from trialyard.limits import TooDeepError

if TYPE_CHECKING:
    from trialyard.cogment.discovery import Registration

PORT = click.IntRange(0, 65535)
SWITCH: dict[str, Any] = {"type": bool, "is_flag": False, "flag_value": True, "default": False}
"""The arguments for a boolean option as Cogment has them: written --NAME alone, or with a value as in --NAME=false."""
_LEVELS = {"off": 100, "error": 40, "warning": 30, "info": 20, "debug": 10, "trace": 10}
_ALIASES = {
    "registry": "model_registry",
    "datastore": "trial_datastore",
    "list": "list_trials",
    "delete": "delete_trials",
}
_GUIDE = "See docs/guides/operations/cogment.md for what to use instead"


class Commands(click.Group):
    """A group that knows Cogment's other names for its commands, and refuses by name a command that we lack."""

    def resolve_command(self, ctx: click.Context, args: list[str]) -> Any:
        if args[0] != "launch":  # its arguments go to other programs, and not into protobuf, which takes only Unicode
            for word in args:
                # Python decodes the bytes of an argument that are not UTF-8 as lone surrogates.
                if any("\ud800" <= letter <= "\udfff" for letter in word):
                    raise InputError(f"{word!a} is not UTF-8")
        name = _ALIASES.get(args[0], args[0])
        if name not in self.commands:
            raise InputError(f"Cogment's '{name}' is not offered; there is {', '.join(self.commands)}. {_GUIDE}")
        return super().resolve_command(ctx, [name, *args[1:]])


def flag(name: str, variable: str, about: str, **details: Any) -> options.Decorator:
    """Returns the option --NAME, which can also be set by the environment variable COGMENT_VARIABLE."""
    return click.option(f"--{name}", envvar=f"COGMENT_{variable}", show_envvar=True, help=about, **details)


logging_flags = options.together(
    flag(
        "log_level",
        "LOG_LEVEL",
        "How much is logged.",
        type=click.Choice(list(_LEVELS), case_sensitive=False),
        default="info",
    ),
    flag("log_file", "LOG_FILE", "Log to this file.", metavar="FILE"),
    flag("log_format", "LOG_FORMAT", "How logs are written.", type=click.Choice(["text", "json"])),
)


class _CogmentsJson(JsonFormatter):
    """A formatter of JSON logs that adds the keys which Cogment's own logs have."""

    def __init__(self, component: str) -> None:
        super().__init__()
        self._component = component

    def fields(self, record: logging.LogRecord) -> dict[str, object]:
        line = super().fields(record)
        when = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
        return line | {"time": when, "msg": line["message"], "component": self._component}


def start_logging(component: str, flags: dict[str, Any]) -> None:
    """Sets up the logs as the logging flags say, and takes those flags out of `flags`."""
    from trialyard.store.outputs import check_output

    if log_format := flags.pop("log_format"):
        os.environ["TRIALYARD_LOG_FORMAT"] = log_format
    log_file = flags.pop("log_file")
    if log_file:
        check_output(log_file)
    show_logs(_LEVELS[flags.pop("log_level")], log_file, _CogmentsJson(component))


def switch(name: str, variable: str, about: str, *, default: bool = False) -> options.Decorator:
    """Returns a `flag` that is true or false."""
    details = SWITCH | {"default": default}
    return flag(name, variable, about, **details)


def read_properties(text: str) -> dict[str, str]:
    """Reads properties that are written KEY=VALUE,... or, as Cogment's variables have them, as a JSON object."""
    if text.lstrip().startswith("{"):
        try:
            parsed = json.loads(text)
            return {key: value if isinstance(value, str) else json.dumps(value) for key, value in parsed.items()}
        except RecursionError:
            raise TooDeepError() from None
        except ValueError as error:
            raise InputError(f"cannot read the properties {text}: {error}") from None
    pairs = [pair.partition("=") for pair in text.split(",") if pair.strip()]
    if not all(key.strip() for key, _, _ in pairs):
        raise InputError(f"cannot read the properties '{text}': write KEY=VALUE,KEY=VALUE")
    return {key.strip(): value.strip() for key, _, value in pairs}


def directory_token(*older_names: str, **details: Any) -> options.Decorator:
    """Returns the option for the directory's token, which also answers to the names that Cogment once gave it."""
    spellings = [f"--{name}" for name in ("directory_authentication_token", *older_names)]
    return click.option(
        *spellings,
        "token",
        envvar="COGMENT_DIRECTORY_AUTHENTICATION_TOKEN",
        show_envvar=True,
        default="",
        help="Entries are seen only under the same token.",
        **details,
    )


def registration_flags(service: str) -> options.Decorator:
    """Returns the options with which a service registers in a directory. `service` is its name in the variables."""
    return options.together(
        flag("directory_endpoint", "DIRECTORY_ENDPOINT", "The directory to register in.", metavar="grpc://HOST:PORT"),
        directory_token("directory_auth_token"),
        flag(
            "directory_registration_host",
            f"{service}_DIRECTORY_REGISTRATION_HOST",
            "The host at which others reach this service. Default: where it listens.",
            metavar="HOST",
        ),
        flag(
            "directory_registration_properties",
            f"{service}_DIRECTORY_REGISTRATION_PROPERTIES",
            "The properties of its entry in the directory.",
            default="",
            metavar="KEY=VALUE,...",
        ),
    )


def take_registration(flags: dict[str, Any]) -> "Registration | None":
    """Takes the registration flags out of `flags`, and returns their registration, or None with no directory."""
    from trialyard.cogment.discovery import DirectoryClient, Registration
    from trialyard.orchestrator.endpoints import Endpoints

    endpoint = flags.pop("directory_endpoint")
    token = flags.pop("token")
    host = flags.pop("directory_registration_host")
    properties = read_properties(flags.pop("directory_registration_properties"))
    if not endpoint:
        return None
    security = Endpoints.load().security_for(endpoint)
    return Registration(DirectoryClient(endpoint, token, security), host, properties)
