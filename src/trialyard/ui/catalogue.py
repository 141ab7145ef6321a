"""The games and actors on offer. A browser or an MCP client chooses among them, and can name no code of its own."""

import importlib.util
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from trialyard import pb
from trialyard.client.client import Client, session_of
from trialyard.core.params import DIALLED
from trialyard.errors import InputError, choose_from
from trialyard.runtime.names.resolve import ENVIRONMENTS, PLAYS_ONLY, name_of
from trialyard.runtime.names.targets import game, remote_game, spec_of_actor
from trialyard.service.threads import threaded
from trialyard.spec.notation import parse_who
from trialyard.spec.params import TrialParams
from trialyard.spec.participants import ParticipantParams, check_bounds, encode_setting, is_local
from trialyard.spec.spec import Spec, compiled

PERSON, OWN = "person", "own"
BOARD_FILE = "board.js"
_PETTINGZOO = ("chess", "connect_four", "go", "texas_holdem")  # those with boards
# With no options, which could send a model's key to another server.
_TYPED = re.compile(r"((llm|react):|grpc://|service:)[^?=]+")


@dataclass(frozen=True)
class CatalogueOptions:
    targets: Sequence[str] = ()
    actors: Sequence[str] = ()
    boards: Sequence[Path] = ()
    config: Mapping[str, Any] = field(default_factory=dict)
    """For each of the targets."""


class Catalogue:
    def __init__(self, catalogue_options: CatalogueOptions) -> None:
        """Blocks while it loads the targets, so that a mistake in one stops the server from starting."""
        self._games = {target: game(target, **catalogue_options.config) for target in catalogue_options.targets}
        self._games |= {name: game(name) for name in ENVIRONMENTS if name not in self._games}
        self._local = list(self._games)
        if importlib.util.find_spec("pettingzoo"):
            self._local += [name for short in _PETTINGZOO if (name := f"pettingzoo:{short}") not in self._local]
        # Labels go to the browser in place of the text, which may hold a key.
        self._actors = {(who := parse_who(text)).label or who.implementation: text for text in catalogue_options.actors}
        folders = [
            path if path.is_dir() else path.parent for path in map(Path, catalogue_options.targets) if path.exists()
        ]
        self.boards = [
            *catalogue_options.boards,
            *(folder / BOARD_FILE for folder in folders if (folder / BOARD_FILE).is_file()),
        ]

    def own_environment(self, label: str) -> str | None:
        """A target's environment that runs here, as `--environment` would name it."""
        found = (params.environment for params in self._games.values())
        return next((label for one in found if is_local(one) and one.implementation == label and not one.options), None)

    async def names(self, client: Client) -> list[str]:
        return [*self._local, *_served_games(await _services(client))]

    async def load(self, client: Client, name: str) -> TrialParams:
        if name in self._local:
            if name not in self._games:
                self._games[name] = await threaded(game)(name)
            return self._games[name]
        if name not in (served := _served_games(await _services(client))):
            raise InputError(f"there is no game '{name}'; {choose_from(name, [*self._local, *served])}")
        return remote_game(*served[name])

    async def actors_for(self, client: Client, spec: Spec) -> list[str]:
        served = [
            f"{_prefix(one)}{actor}" for one in await _services(client) for actor in one.actors if _is_name(actor)
        ]
        return list(dict.fromkeys(["random", *_specialists(spec), *self._actors, *served]))

    async def build(self, client: Client, request: Mapping[str, Any], person: Any) -> TrialParams:
        params = await self.load(client, str(request.get("game")))
        if (config := request.get("config")) is not None:
            params = _with_whole_config(params, config)
        return params.with_actors(*self.seated([one.name for one in params.actors], request.get("seats"), person))

    def seated(self, names: Sequence[str], chosen: Any, person: Any) -> list[Any]:
        """What `with_actors` takes, from a choice for each seat."""
        if not (isinstance(chosen, list) and len(chosen) == len(names)):
            raise InputError(f"say who sits in each of the game's {len(names)} seats")
        return [
            person if who == PERSON else self.actor(str(who), name) for name, who in zip(names, chosen, strict=True)
        ]

    def actor(self, who: str, seat: str) -> str | None:
        if who == OWN:
            return None
        if who in self._actors:
            return self._actors[who]
        if who in ("random", *PLAYS_ONLY) or _TYPED.fullmatch(who):
            return who
        raise InputError(
            f"'{who}' cannot be chosen for {seat} from the page. Write llm:MODEL, react:MODEL or "
            "grpc://HOST:PORT/NAME, or offer it with `trialyard web --actor`"
        )


def config_of(params: TrialParams) -> Any:
    """The environment's, as JSON. None if the game takes none."""
    space = compiled(params.spec).environment_config
    return space and space.to_json(space.decode(encode_setting(space, params.environment.config, "the config")))


def _with_whole_config(params: TrialParams, given: Any) -> TrialParams:
    """In place of the game's own, since merging could not unset a field or drop a map's row."""
    if (space := compiled(params.spec).environment_config) is None:
        raise InputError("the game takes no config")
    before, after = config_of(params), space.to_json(config := space.from_json(given))
    if isinstance(after, dict):
        check_bounds(space, config, {name: value for name, value in after.items() if before.get(name) != value})
    return params.replace(environment=replace(params.environment, config=config))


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


def _specialists(spec: Spec) -> list[str]:
    return [name for name in PLAYS_ONLY if (own := spec_of_actor(name)) and not compiled(spec).mismatch(compiled(own))]


def label_of(actor: ParticipantParams) -> str:
    return actor.label or name_of(actor.implementation) or actor.endpoint
