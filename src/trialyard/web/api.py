"""What the page asks of its server. Everything but the seats' routes needs the token, if there is one."""

import asyncio
import dataclasses
import json
import logging
import uuid
from collections.abc import Awaitable, Callable
from typing import Any

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from trialyard import pb
from trialyard.client.client import Client, session_of
from trialyard.client.filters import trial_filter
from trialyard.core.params import check_seconds
from trialyard.errors import ContractError, Error, InputError, LimitError, NotFoundError
from trialyard.evaluation.recorded import recorded_report, recorded_runs
from trialyard.evaluation.schedule import PLAYERS, RUN
from trialyard.lobby.catalogue import Catalogue, config_of, label_of
from trialyard.lobby.seats import LobbySeats, Person
from trialyard.spec.messages import read_integer, read_number
from trialyard.spec.spec import compiled
from trialyard.strict_json import strict_json
from trialyard.web.forms import form_for
from trialyard.web.tick_index import TickIndex

log = logging.getLogger("trialyard.web")

SEATS = "/api/seats/"  # a seat's key is all that these need
PAGE_SIZE = 25
_MOST_BODY_BYTES = 2**20
_MOST_INDEXES = 16
_STATUSES = ((NotFoundError, 404), (InputError, 400), (ContractError, 400), (LimitError, 429), (Error, 503))

Given = dict[str, Any]


class Api:
    """Each method takes the values of the path, query and body together. Ids may hold a /, so none is in a path."""

    def __init__(self, client: Client, catalogue: Catalogue) -> None:
        self._client = client
        self._catalogue = catalogue
        self._lobby_seats = LobbySeats(client, Person, "person")
        self._indexes: dict[tuple[str, object], TickIndex] = {}

    def routes(self) -> list[Route]:
        reads = (self.trials, self.trial, self.tick, self.picture, self.services, self.games, self.game)
        writes = (self.start, self.terminate, self.feedback, self.join)
        return [
            *(_route(f"/api/{one.__name__}", one, "GET") for one in (*reads, self.evaluations, self.evaluation)),
            *(_route(f"/api/{one.__name__}", one, "POST") for one in writes),
            _route(SEATS + "{key}", self.seat, "GET"),
            _route(SEATS + "{key}", self.act, "POST"),
        ]

    def close(self) -> None:
        for index in self._indexes.values():
            index.close()

    async def trials(self, given: Given) -> Any:
        properties = {key: given[key] for key in (RUN, PLAYERS) if given.get(key)}
        if pair := given.get("property"):
            if "=" not in pair:
                raise InputError(f"cannot read the property '{pair}': write KEY=VALUE")
            properties.update([pair.split("=", 1)])
        wanted = trial_filter(given.get("state"), given.get("reason"), properties, given.get("id", ""))
        request = pb.ListTrialsRequest(filter=wanted, page_size=PAGE_SIZE, page=_count(given, "page") or 0)
        reply = await session_of(self._client).api.call("ListTrials", request)
        return {
            "trials": [trial.to_json() for trial in session_of(self._client).trials_in(reply)],
            "next_page": reply.next_page,
        }

    async def trial(self, given: Given) -> Any:
        index = await self._index_of(given)
        await index.catch_up()
        return {**index.trial.to_json(), **index.describe(), "keys": self._lobby_seats.keys_in(index.trial.id)}

    async def tick(self, given: Given) -> Any:
        index, number = await self._index_of(given), _count(given, "tick") or 0
        while number >= index.length - 1 and not index.is_whole:
            await index.catch_up()
        return await index.tick(number)

    async def picture(self, given: Given) -> Any:
        index = await self._index_of(given)
        if index.trial.end is None:
            return {"problem": "it can be drawn once it has ended"}
        return await index.picture(
            _count(given, "tick") or 0, str(given.get("seat")), self._catalogue.own_environment(index.trial.environment)
        )

    async def services(self, _: Given) -> Any:
        return [dataclasses.asdict(service) for service in await self._client.services()]

    async def games(self, _: Given) -> Any:
        return await self._catalogue.names(self._client)

    async def game(self, given: Given) -> Any:
        params = await self._catalogue.load(self._client, str(given.get("name")))
        config = compiled(params.spec).environment_config
        return {
            "seats": [{"name": actor.name, "own": label_of(actor)} for actor in params.actors],
            "actors": await self._catalogue.actors_for(self._client, params.spec),
            "config_form": config and form_for(config),
            "config": config_of(params),
            "max_steps": str(params.max_steps),
            "seed": params.seed,
        }

    async def evaluations(self, _: Given) -> Any:
        return await recorded_runs(self._client)

    async def evaluation(self, given: Given) -> Any:
        return (await recorded_report(self._client, str(given.get("name")))).to_json()

    async def start(self, given: Given) -> Any:
        params = await self._catalogue.build(self._client, given, Person)
        params = params.replace(id=str(uuid.uuid4()))
        limit = _count(given, "max_steps", "the step limit")
        params = params.replace(seed=_count(given, "seed"), max_steps=params.max_steps if limit is None else limit)
        seconds = read_number("the time for a move", given.get("seconds") or 0)
        check_seconds("the time for a move", seconds)
        trial = await self._lobby_seats.start(params, seconds or None)
        return {"id": trial.id, "keys": self._lobby_seats.keys_in(trial.id)}

    async def terminate(self, given: Given) -> None:
        await self._client.terminate(str(given.get("id")), hard=True)

    async def feedback(self, given: Given) -> None:
        await self._client.trial(str(given.get("id"))).give_feedback(
            str(given.get("to")),
            read_number("the value", given.get("value")),
            confidence=read_number("the confidence", given.get("confidence", 1)),
            tick=_count(given, "tick"),
            comment=str(given.get("comment", "")),
            sender=str(given.get("sender") or "spectator"),
        )

    async def join(self, given: Given) -> Any:
        index, name = await self._index_of(given), str(given.get("seat"))
        await index.catch_up()
        seat = index.heading.params.actors[index.trial.actors.index(index.trial.actor(name))]
        timeout = seat.response_timeout if seat.HasField("response_timeout") else None
        await self._lobby_seats.join(index.trial.id, name, index.trial.environment, timeout)
        return self._lobby_seats.keys_in(index.trial.id)[name]

    async def seat(self, given: Given) -> Any:
        lobby_seat = self._lobby_seats.find(given["key"])
        await lobby_seat.after(_count(given, "after") or 0)
        space = lobby_seat.seat and lobby_seat.seat.action_space
        return {**lobby_seat.describe(), "action_form": space and form_for(space)}

    async def act(self, given: Given) -> None:
        self._lobby_seats.find(given["key"]).act(
            given.get("tick"), given.get("action"), forfeit=bool(given.get("forfeit"))
        )

    async def _index_of(self, given: Given) -> TickIndex:
        trial = await self._client.get(str(given.get("id")))
        key = trial.id, trial.started_at  # an id can be deleted and used again
        index = self._indexes[key] = self._indexes.pop(key) if key in self._indexes else TickIndex(self._client, trial)
        index.trial = trial
        if len(self._indexes) > _MOST_INDEXES:
            self._indexes.pop(next(iter(self._indexes))).close()
        return index


def _route(path: str, method: Callable[[Given], Awaitable[Any]], verb: str) -> Route:
    async def handle(request: Request) -> Response:
        try:
            body = await _read_body(request) if verb == "POST" else {}
            # Shielded, so that a trial is not left half started by a browser that hangs up.
            return _json(await asyncio.shield(method({**request.query_params, **body, **request.path_params})), 200)
        except Error as error:
            return _json({"error": str(error)}, next(code for kind, code in _STATUSES if isinstance(error, kind)))
        except Exception:
            log.exception("%s %s failed", verb, path)
            raise

    return Route(path, handle, methods=[verb])


async def _read_body(request: Request) -> Given:
    if request.headers.get("content-type") != "application/json":
        raise InputError("the body must be application/json")
    body = b""
    async for chunk in request.stream():
        if len(body := body + chunk) > _MOST_BODY_BYTES:
            raise InputError(f"the body is over {_MOST_BODY_BYTES // 2**20} MiB")
    try:
        given = json.loads(body)
        json.dumps(given, ensure_ascii=False).encode()  # protobuf refuses lone surrogates
    except (ValueError, RecursionError):
        given = None
    if not isinstance(given, dict):
        raise InputError("the body must be a JSON object")
    return given


def _count(given: Given, name: str, what: str = "") -> int | None:
    if given.get(name) in (None, ""):
        return None
    if not 0 <= (count := read_integer(what or name, given[name])) < 2**63:
        raise InputError(f"{what or name} is 0 or more, not {count}")
    return count


def _json(value: Any, status: int) -> Response:
    return Response(strict_json(value), status, media_type="application/json")
