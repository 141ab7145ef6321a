"""Options that several commands share."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import click

from trialyard.errors import InputError

if TYPE_CHECKING:
    from trialyard.launch.connection import Connection
    from trialyard.spec.params import TrialParams

Decorator = Callable[[Any], Any]

WHO = "[LABEL=]WHAT[?KEY=VALUE&...]"
WHAT_HELP = "WHAT is a bundled name, module:Class, grpc://HOST:PORT/NAME or service:NAME."


def together(*decorators: Decorator) -> Decorator:
    def apply(command: Any) -> Any:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return apply


store = click.option("--store", metavar="PATH", help="The store. Default: TRIALYARD_STORE, or .trialyard/trials.db.")
where = together(
    store, click.option("--orchestrator", metavar="HOST:PORT", help="Use this orchestrator, not an embedded one.")
)
running_orchestrator = click.option("--orchestrator", metavar="HOST:PORT", default="127.0.0.1:9000", show_default=True)
as_json = click.option("--json", "as_json", is_flag=True, help="Print one JSON object a line, and nothing else.")
host = click.option("--host", default="127.0.0.1", show_default=True, help="The address to listen on.")
seed = click.option(
    "--seed", type=click.IntRange(0, 2**53 - 1), metavar="S", help="The first trial's seed. The others' follow from it."
)
properties = click.option(
    "--property", "properties", multiple=True, metavar="KEY=VALUE", help="A property of the trials."
)
game = together(
    click.argument("target"),
    click.option("--actor", "actors", multiple=True, metavar=WHO, help=f"Fills the next seat. {WHAT_HELP}"),
    click.option("--environment", metavar=WHO, help="Replaces the environment."),
    click.option("--config", multiple=True, metavar="KEY=VALUE", help="Sets a field of the environment's config."),
    click.option("--max-steps", type=click.IntRange(0, 2**63), metavar="N", help="Truncate after N steps. 0: never."),
)


def load_game(
    target: str, actors: Sequence[str], environment: str | None, config: Sequence[str], max_steps: int | None
) -> "TrialParams":
    from trialyard.launch.targets import game
    from trialyard.spec.notation import parse_pairs

    params = game(target, **parse_pairs(list(config))).with_actors(*actors)
    if environment:
        params = params.with_environment(environment)
    return params if max_steps is None else params.replace(max_steps=max_steps)


def read_properties(pairs: Sequence[str], run: str | None = None) -> dict[str, str]:
    for pair in pairs:
        if "=" not in pair:
            raise InputError(f"cannot read the property '{pair}': write KEY=VALUE")
    return dict(pair.split("=", 1) for pair in pairs) | ({} if run is None else {"run": run})


def open_client(store: str | None, orchestrator: str | None, *, must_exist: bool = False) -> "Connection":
    import logging

    from trialyard.launch.connection import connection_to
    from trialyard.logs import show_logs

    show_logs(logging.WARNING)
    return connection_to(orchestrator, store, must_exist=must_exist)
