"""The games and actors on offer. A browser or an MCP client chooses among them, and can name no code of its own."""

import importlib.util
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from trialyard import pb
from trialyard.client.client import Client, session_of
from trialyard.core.params import DIALLED
from trialyard.errors import InputError, choose_from
from trialyard.launch.resolve import ENVIRONMENTS, PLAYS_ONLY, name_of
from trialyard.launch.targets import game, remote_game, spec_of_actor
from trialyard.service.threads import threaded
from trialyard.spec.notation import parse_who
from trialyard.spec.params import TrialParams
from trialyard.spec.participants import ParticipantParams, is_local
from trialyard.spec.spec import compiled

PERSON, OWN = "person", "own"
BOARD_FILE = "board.js"
_PETTINGZOO = ("connect_four", "texas_holdem")  # those with boards
# With no options, which could send a model's key to another server.
_TYPED = re.compile(r"((llm|react):|grpc://|service:)[^?=]+")


@dataclass(frozen=True)
class Offering:
    targets: Sequence[str] = ()
    actors: Sequence[str] = ()
    boards: Sequence[Path] = ()
    config: Mapping[str, Any] = field(default_factory=dict)
    """For each of the targets."""


class Catalogue:
    def __init__(self, offering: Offering) -> None:
        """Blocks while it loads the targets, so that a mistake in one stops the server from starting."""
        self._games = {target: game(target, **offering.config) for target in offering.targets}
        self._games |= {name: game(name) for name in ENVIRONMENTS if name not in self._games}
        self._local = list(self._games)
        if importlib.util.find_spec("pettingzoo"):
            self._local += [name for short in _PETTINGZOO if (name := f"pettingzoo:{short}") not in self._local]
        # Labels go to the browser in place of the text, which may hold a key.
        self._actors = {(who := parse_who(text)).label or who.implementation: text for text in offering.actors}
        folders = [path if path.is_dir() else path.parent for path in map(Path, offering.targets) if path.exists()]
        self.boards = [
            *offering.boards,
            *(folder / BOARD_FILE for folder in folders if (folder / BOARD_FILE).is_file()),
        ]

    def own_environment(self, label: str) -> str | None:
        """A target's environment that runs here, as `--environment` would name it."""
        found = (params.environment for params in self._games.values())
        return next((label for one in found if is_local(one) and one.implementation == label and not one.options), None)

    async def names(self, client: Client) -> list[str]:
        return [*self._local, *_served_games(await _services(client))]

    async def load(self, client: Client, name: str) -> TrialParams:
        return await self._load(name, await _services(client))

    async def describe(self, client: Client, name: str) -> dict[str, Any]:
        services = await _services(client)
        params = await self._load(name, services)
        config = compiled(params.spec).environment_config
        chosen = params.environment.config
        served = [f"{_prefix(one)}{actor}" for one in services for actor in one.actors if _is_name(actor)]
        return {
            "seats": [
                {"name": actor.name, "actor_class": actor.actor_class, "own": _label(actor)} for actor in params.actors
            ],
            "actors": list(dict.fromkeys(["random", *_specialists(params), *self._actors, *served])),
            "config_schema": config.schema() if config else None,
            "config": config.to_json(chosen) if config and chosen is not None else None,
        }

    async def build(self, client: Client, request: Mapping[str, Any], person: Any) -> TrialParams:
        params = await self.load(client, str(request.get("game")))
        seats = request.get("seats")
        if not (isinstance(seats, list) and len(seats) == len(params.actors)):
            raise InputError(f"say who sits in each of the game's {len(params.actors)} seats")
        if (config := request.get("config")) and compiled(params.spec).environment_config:
            if not isinstance(config, dict):
                raise InputError("the config is a mapping of its fields")
            params = params.with_config(**config)
        return params.with_actors(*(person if who == PERSON else self._actor(str(who)) for who in seats))

    def _actor(self, who: str) -> str | None:
        if who == OWN:
            return None
        if who in self._actors:
            return self._actors[who]
        if who in ("random", *PLAYS_ONLY) or _TYPED.fullmatch(who):
            return who
        raise InputError(
            f"'{who}' cannot be chosen from the page. Write llm:MODEL, react:MODEL or grpc://HOST:PORT/NAME, "
            "or offer it with `trialyard web --actor`"
        )

    async def _load(self, name: str, services: Sequence[pb.ServiceInfo]) -> TrialParams:
        if name in self._local:
            if name not in self._games:
                self._games[name] = await threaded(game)(name)
            return self._games[name]
        if name not in (served := _served_games(services)):
            raise InputError(f"there is no game '{name}'; {choose_from(name, [*self._local, *served])}")
        return remote_game(*served[name])


async def _services(client: Client) -> list[pb.ServiceInfo]:
    return list((await session_of(client).api.call("ListServices", pb.ListServicesRequest(with_specs=True))).services)


def _prefix(service: pb.ServiceInfo) -> str:
    return f"{service.endpoint}/" if service.endpoint.startswith(DIALLED) else "service:"


def _is_name(implementation: str) -> bool:
    return not implementation.startswith("(")  # a Cogment service does not say what it has


def _served_games(services: Sequence[pb.ServiceInfo]) -> dict[str, tuple[str, pb.Implementation]]:
    return {
        _prefix(service) + name: (
            service.endpoint if service.endpoint.startswith(DIALLED) else "",
            pb.Implementation(name=name, spec=spec),
        )
        for service in services
        for name, spec in sorted(service.specs.items())
    }


def _specialists(params: TrialParams) -> list[str]:
    return [
        name
        for name in PLAYS_ONLY
        if (spec := spec_of_actor(name)) and not compiled(params.spec).mismatch(compiled(spec))
    ]


def _label(actor: ParticipantParams) -> str:
    return actor.label or name_of(actor.implementation) or actor.endpoint
