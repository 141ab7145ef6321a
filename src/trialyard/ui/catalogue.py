"""Lists the games and actors on offer. A browser or MCP client chooses among them, and can name no code of its own."""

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
from trialyard.runtime.names.resolve import ENVIRONMENTS, PLAYS_ONLY, TASK_GAMES
from trialyard.runtime.names.targets import game, remote_game, spec_of_actor
from trialyard.service.threads import threaded
from trialyard.spec.notation import parse_who
from trialyard.spec.params import TrialParams
from trialyard.spec.participants import ParticipantParams, check_bounds, encode_setting, is_local, name_of
from trialyard.spec.spec import Spec, compiled

# Two choices for a seat that name no actor: the user who is choosing, and the actor that the seat already has.
PERSON = "person"
OWN = "own"
BOARD_FILE = "board.js"
_PETTINGZOO = ("chess", "connect_four", "go", "texas_holdem")  # the games that the page has boards for
# The actors that a user may type in. They can have no options, which could send a model's key to another server.
_TYPED = re.compile(r"((llm|react):|grpc://|service:)[^?=]+")


@dataclass(frozen=True)
class CatalogueOptions:
    """The games, actors and boards that the command line adds to the bundled ones."""

    targets: Sequence[str] = ()
    actors: Sequence[str] = ()
    boards: Sequence[Path] = ()
    config: Mapping[str, Any] = field(default_factory=dict)
    """The config that is given to each of the targets."""


class Catalogue:
    """The games and actors that can be chosen: those of the options, the bundled ones, and those of services."""

    def __init__(self, catalogue_options: CatalogueOptions) -> None:
        """Loads the targets at once, and so blocks, so that a mistake in one stops the server from starting."""
        self._games = {target: game(target, **catalogue_options.config) for target in catalogue_options.targets}
        self._games |= {name: game(name) for name in ENVIRONMENTS if name not in (*self._games, *TASK_GAMES)}
        self._local = list(self._games)
        if importlib.util.find_spec("pettingzoo"):
            names = [f"pettingzoo:{short}" for short in _PETTINGZOO]
            self._local += [name for name in names if name not in self._local]
        # Labels go to the browser in place of the text, which may hold a key.
        self._actors: dict[str, str] = {}
        for text in catalogue_options.actors:
            who = parse_who(text)
            self._actors[who.label or who.implementation] = text
        self.boards = list(catalogue_options.boards)
        """The scripts that draw the application's own games: those of the options, and any beside a trial file."""
        for path in map(Path, catalogue_options.targets):
            folder = path if path.is_dir() else path.parent
            if path.exists() and (folder / BOARD_FILE).is_file():
                self.boards.append(folder / BOARD_FILE)

    def own_environment(self, label: str) -> str | None:
        """Returns a recorded label if it names the environment of a game that runs here, as `--environment` would.

        Returns None for any other label, which must not be taken for code to run.
        """
        for params in self._games.values():
            environment = params.environment
            if is_local(environment) and environment.implementation == label and not environment.options:
                return label
        return None

    async def names(self, client: Client) -> list[str]:
        """Returns the names of all the games: the local ones, and then those of the orchestrator's services."""
        return [*self._local, *_served_games(await _services(client))]

    async def load(self, client: Client, name: str) -> TrialParams:
        """Returns the parameters of a game by its name, or raises InputError if it is not on offer."""
        if name in self._local:
            if name not in self._games:
                self._games[name] = await threaded(game)(name)
            return self._games[name]
        served = _served_games(await _services(client))
        if name not in served:
            raise InputError(f"there is no game '{name}'; {choose_from(name, [*self._local, *served])}")
        return remote_game(*served[name])

    async def actors_for(self, client: Client, spec: Spec) -> list[str]:
        """Returns the names of the actors that are on offer for a game with this spec."""
        served = []
        for service in await _services(client):
            served += [f"{_prefix(service)}{actor}" for actor in service.actors if _is_name(actor)]
        return list(dict.fromkeys(["random", *_specialists(spec), *self._actors, *served]))

    async def build(self, client: Client, request: Mapping[str, Any], person: Any) -> TrialParams:
        """Returns the parameters for a request's `game`, `config` and `seats`. `person` plays a user's seat."""
        params = await self.load(client, str(request.get("game")))
        config = request.get("config")
        if config is not None:
            params = _with_whole_config(params, config)
        names = [actor.name for actor in params.actors]
        return params.with_actors(*self.seated(names, request.get("seats"), person))

    def seated(self, names: Sequence[str], chosen: Any, person: Any) -> list[Any]:
        """Returns the actors to give to `with_actors`, from a choice for each of the seats with these names."""
        if not (isinstance(chosen, list) and len(chosen) == len(names)):
            raise InputError(f"say who sits in each of the game's {len(names)} seats")
        return [
            person if who == PERSON else self.actor(str(who), name) for name, who in zip(names, chosen, strict=True)
        ]

    def actor(self, who: str, seat: str) -> str | None:
        """Returns the actor that a choice names, or None to keep the seat's own. Raises InputError if not on offer."""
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
    """Returns the environment's config as JSON, or None if the game takes none."""
    space = compiled(params.spec).environment_config
    if space is None:
        return None
    return space.to_json(space.decode(encode_setting(space, params.environment.config, "the config")))


def _with_whole_config(params: TrialParams, config_json: Any) -> TrialParams:
    """Returns the parameters with a config in place of the game's own. Merging could not unset a field or drop a row.

    Only the fields that the user has changed are checked against their bounds.
    """
    space = compiled(params.spec).environment_config
    if space is None:
        raise InputError("the game takes no config")
    before = config_of(params)
    config = space.from_json(config_json)
    after = space.to_json(config)
    if isinstance(after, dict):
        check_bounds(space, config, {name: value for name, value in after.items() if before.get(name) != value})
    return params.replace(environment=replace(params.environment, config=config))


async def _services(client: Client) -> list[pb.ServiceInfo]:
    return list((await session_of(client).api.call("ListServices", pb.ListServicesRequest(with_specs=True))).services)


def _prefix(service: pb.ServiceInfo) -> str:
    """Returns what stands before an implementation's name to say that this service runs it."""
    return f"{service.endpoint}/" if service.endpoint.startswith(DIALLED) else "service:"


def _is_name(implementation: str) -> bool:
    return not implementation.startswith("(")  # a Cogment service does not say what it has


def _served_games(services: Sequence[pb.ServiceInfo]) -> dict[str, tuple[str, pb.Implementation]]:
    """Returns each served game's endpoint and implementation, by name. A service that dialled in has no endpoint."""
    games = {}
    for service in services:
        endpoint = service.endpoint if service.endpoint.startswith(DIALLED) else ""
        for name, spec in sorted(service.specs.items()):
            if endpoint or ":" not in name:  # otherwise the name would pass for code to run in this process
                games[_prefix(service) + name] = (endpoint, pb.Implementation(name=name, spec=spec))
    return games


def _specialists(spec: Spec) -> list[str]:
    """Returns the bundled actors that play only one game, and whose spec fits this one."""
    names = []
    for name in PLAYS_ONLY:
        own = spec_of_actor(name)
        if own and not compiled(spec).mismatch(compiled(own)):
            names.append(name)
    return names


def label_of(actor: ParticipantParams) -> str:
    """Returns the name under which the page shows a participant."""
    return actor.label or name_of(actor.implementation) or actor.endpoint
