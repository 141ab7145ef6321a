"""What Cogment's commands share: how flags and variables are spelt, the logs and the directory."""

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
SWITCH: dict[str, Any] = {"type": bool, "is_flag": False, "flag_value": True, "default": False}  # or --NAME=false
_LEVELS = {"off": 100, "error": 40, "warning": 30, "info": 20, "debug": 10, "trace": 10}
_ALIASES = {
    "registry": "model_registry",
    "datastore": "trial_datastore",
    "list": "list_trials",
    "delete": "delete_trials",
}
_GUIDE = "See docs/guides/operations/cogment.md for what to use instead"


class Commands(click.Group):
    """Knows Cogment's other names for its commands, and refuses by name those that we do not have."""

    def resolve_command(self, ctx: click.Context, args: list[str]) -> Any:
        for word in args if args[0] != "launch" else ():
            if any("\ud800" <= letter <= "\udfff" for letter in word):  # protobuf takes only Unicode
                raise InputError(f"{word!a} is not UTF-8")
        args = [_ALIASES.get(args[0], args[0]), *args[1:]]
        if args[0] not in self.commands:
            raise InputError(f"Cogment's '{args[0]}' is not offered; there is {', '.join(self.commands)}. {_GUIDE}")
        return super().resolve_command(ctx, args)


def flag(name: str, variable: str, about: str, **details: Any) -> options.Decorator:
    return click.option(f"--{name}", envvar=f"COGMENT_{variable}", show_envvar=True, help=about, **details)


logging_flags = options.together(
    flag("log_level", "LOG_LEVEL", "How much is logged.", type=click.Choice(list(_LEVELS), False), default="info"),
    flag("log_file", "LOG_FILE", "Log to this file.", metavar="FILE"),
    flag("log_format", "LOG_FORMAT", "How logs are written.", type=click.Choice(["text", "json"])),
)


class _CogmentsJson(JsonFormatter):
    """Adds the keys that Cogment's own logs have."""

    def __init__(self, component: str) -> None:
        super().__init__()
        self._component = component

    def fields(self, record: logging.LogRecord) -> dict[str, object]:
        line = super().fields(record)
        when = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
        return line | {"time": when, "msg": line["message"], "component": self._component}


def start_logging(component: str, flags: dict[str, Any]) -> None:
    """Takes the logging flags out of `flags`."""
    from trialyard.store.outputs import check_output

    if log_format := flags.pop("log_format"):
        os.environ["TRIALYARD_LOG_FORMAT"] = log_format
    if flags["log_file"]:
        check_output(flags["log_file"])
    show_logs(_LEVELS[flags.pop("log_level")], flags.pop("log_file"), _CogmentsJson(component))


def switch(name: str, variable: str, about: str, *, default: bool = False) -> options.Decorator:
    return flag(name, variable, about, **SWITCH | {"default": default})


def read_properties(text: str) -> dict[str, str]:
    """KEY=VALUE,... and, as Cogment's variables have them, JSON."""
    if text.lstrip().startswith("{"):
        try:
            return {key: one if isinstance(one, str) else json.dumps(one) for key, one in json.loads(text).items()}
        except RecursionError:
            raise TooDeepError() from None
        except ValueError as error:
            raise InputError(f"cannot read the properties {text}: {error}") from None
    pairs = [pair.partition("=") for pair in text.split(",") if pair.strip()]
    if not all(key.strip() for key, _, _ in pairs):
        raise InputError(f"cannot read the properties '{text}': write KEY=VALUE,KEY=VALUE")
    return {key.strip(): value.strip() for key, _, value in pairs}


def directory_token(*older_names: str, **details: Any) -> options.Decorator:
    names = (f"--{name}" for name in ("directory_authentication_token", *older_names))
    variable, about = "COGMENT_DIRECTORY_AUTHENTICATION_TOKEN", "Entries are seen only under the same token."
    return click.option(*names, "token", envvar=variable, show_envvar=True, default="", help=about, **details)


def registration_flags(service: str) -> options.Decorator:
    host, properties = (f"directory_registration_{what}" for what in ("host", "properties"))
    return options.together(
        flag("directory_endpoint", "DIRECTORY_ENDPOINT", "The directory to register in.", metavar="grpc://HOST:PORT"),
        directory_token("directory_auth_token"),
        flag(host, f"{service}_{host.upper()}", "Where others reach this. Default: where it listens.", metavar="HOST"),
        flag(properties, f"{service}_{properties.upper()}", "Of its entry.", default="", metavar="KEY=VALUE,..."),
    )


def take_registration(flags: dict[str, Any]) -> "Registration | None":
    """Takes the registration flags out of `flags`."""
    from trialyard.cogment.discovery import DirectoryClient, Registration
    from trialyard.orchestrator.endpoints import Endpoints

    endpoint, token, host = (flags.pop(name) for name in ("directory_endpoint", "token", "directory_registration_host"))
    properties = read_properties(flags.pop("directory_registration_properties"))
    if not endpoint:
        return None
    return Registration(DirectoryClient(endpoint, token, Endpoints.load().security_for(endpoint)), host, properties)
