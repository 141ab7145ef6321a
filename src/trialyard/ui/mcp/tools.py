"""Defines the tools with which an MCP client plays. Its model reads their docstrings."""

import asyncio
import contextlib
import dataclasses
import json
import uuid
from typing import Annotated, Any

from mcp.server.mcpserver import Context
from pydantic import BeforeValidator, Field

from trialyard.agents.human import Human
from trialyard.agents.text.replies import as_listed
from trialyard.agents.text.views import is_text
from trialyard.client.client import Client
from trialyard.client.results import wire_of
from trialyard.core.participants import OPEN_SEAT
from trialyard.errors import AccessError, InputError, LimitError, choose_from
from trialyard.runtime.names.targets import check_simulated_are_named, players
from trialyard.service.actor import Turn
from trialyard.service.external_seat import SeatForwarder
from trialyard.spec.spaces.space import Space
from trialyard.ui.access import token_in
from trialyard.ui.catalogue import OWN, PERSON, Catalogue
from trialyard.ui.seats import UserSeat, UserSeats
from trialyard.wire.security import TICKET_REFUSAL, Security, Ticket, check_same_trial, read_ticket

OPEN = "open"  # as an opponent's name, it leaves the seat for another player to join
MOST_SEATS = 256
_WAIT_SECONDS = 25.0  # clients commonly give a tool call 30 s or 60 s
_MOST_LISTED = 100

Json = dict[str, Any]
Key = Annotated[str, Field(description="From start_game or join_game.")]
# A plain `str`, since the SDK would otherwise read a move such as "[4]" as JSON.
Move = Annotated[str, BeforeValidator(lambda move: move if isinstance(move, str) else json.dumps(move))]
Wait = Annotated[float, Field(ge=0, le=600, description="Seconds to wait for your turn or the end.")]
Raw = Annotated[bool, Field(description="Adds the observation that the text is made from. It may be very long.")]


class McpClient(SeatForwarder):
    """The actor in an MCP client's seat, which passes the seat's events on to its `UserSeat`."""

    uses = ("legal_actions", "text")
    response_timeout = Human.response_timeout


class Tools:
    """The tools of one MCP server, which are its public methods. A client with a ticket can join only that seat."""

    def __init__(self, client: Client, catalogue: Catalogue, label: str) -> None:
        self._client = client
        self._catalogue = catalogue
        self._own_ticket = read_ticket(Security.from_environment().token or "")
        # The holder of a ticket cannot choose its label.
        self._seats = UserSeats(client, McpClient, "" if self._own_ticket else label)

    async def list_games(self, context: Context) -> Json:
        """Lists the games that you can start, with their seats and opponents, and the open seats that you can join."""
        if ticket := self._ticket(context):
            return {"games": [], "open_seats": [{"trial": ticket[0], "seat": ticket[1]}]}
        games = []
        for name in await self._catalogue.names(self._client):
            seats, opponents = await self._choices(name)
            games.append({"game": name, "seats": seats, "opponents": opponents})
        pending = await self._client.list(state="pending", limit=_MOST_LISTED)
        open_seats = [
            {"trial": trial.id, "seat": actor.name, "game": trial.environment}
            for trial in reversed(pending)
            for actor in trial.actors
            if actor.open and not actor.observer
        ]
        return {"games": games, "open_seats": open_seats}

    async def start_game(
        self,
        context: Context,
        game: str,
        opponents: list[str] | None = None,
        seat: str = "",
        wait: Wait = _WAIT_SECONDS,
    ) -> Json:
        """Starts a game, with you in `seat` or else the first one. Returns your seat_key, the rules and your view.

        `opponents` fill the other seats in order, or one name fills them all; "open" leaves a seat for another player
        to join. Without any, the game's usual opponents play.
        """
        if self._ticket(context):
            raise AccessError(TICKET_REFUSAL)
        seats, offered = await self._choices(game)
        seat = seat or seats[0]
        if seat not in seats:
            raise InputError(f"the game has no seat '{seat}'; {choose_from(seat, seats)}")
        others = [name for name in seats if name != seat]
        chosen = opponents or []
        if unknown := [name for name in chosen if name not in offered]:
            raise InputError(f"there is no opponent '{unknown[0]}'; {choose_from(unknown[0], offered)}")
        if len(chosen) not in (0, len(others)) and not (len(chosen) == 1 and others):
            raise InputError(f"the game has {len(others)} other seats, and you named {len(chosen)} opponents")
        if len(chosen) == 1:
            chosen = chosen * len(others)
        who = dict(zip(others, chosen, strict=False))  # empty, if no opponent was named
        who[seat] = PERSON
        names = [actor.name for actor in (await self._catalogue.load(self._client, game)).actors]
        # The catalogue knows no open seats, so those keep their own actors here and are opened afterwards.
        request = {"game": game, "seats": [OWN if who.get(name, OPEN) == OPEN else who[name] for name in names]}
        params = await self._catalogue.build(self._client, request, McpClient)
        actors = tuple(_left_open(actor) if who.get(actor.name) == OPEN else actor for actor in params.actors)
        check_simulated_are_named(params.replace(actors=actors), "in opponents, as list_games names them")
        self._check_room()
        # Shielded, so that a trial is not left half started by a client that hangs up.
        trial = await asyncio.shield(self._seats.start(params.replace(id=str(uuid.uuid4()), actors=actors), None))
        return await self._first_view(trial.id, seat, wait)

    async def join_game(self, context: Context, trial: str, seat: str, wait: Wait = _WAIT_SECONDS) -> Json:
        """Takes one of the open seats that list_games shows. Returns your seat_key, the rules and your view."""
        ticket = self._ticket(context)
        if ticket and ticket[:2] != (trial, seat):
            raise AccessError(TICKET_REFUSAL)
        game = ""
        # If this server itself has only a ticket, the orchestrator tells it nothing of the trial, and does the checks.
        if not self._own_ticket:
            info = await self._client.get(trial)
            game = info.environment
            if ticket:
                check_same_trial(ticket, wire_of(info).started_at)
            if info.actor(seat).observer:
                raise InputError(f"'{seat}' is an observer's seat, and only a player's can be joined")
        self._check_room()
        await asyncio.shield(self._seats.join(trial, seat, game, None))
        return await self._first_view(trial, seat, wait)

    async def observe(self, seat_key: Key, wait: Wait = _WAIT_SECONDS, raw_observation: Raw = False) -> Json:
        """Returns the rules, what you see now, and your messages. While status is "waiting", call it again."""
        return await _view(self._seats.find(seat_key), wait, raw_observation=raw_observation)

    async def act(self, seat_key: Key, action: Move, tick: int | None = None, wait: Wait = _WAIT_SECONDS) -> Json:
        """Plays a move, and returns what you see next. An error means that no move was made.

        `action` is one of legal_actions, or else JSON that fits action_schema, or in a text game your own words.
        Give the `tick` that you are answering, and a call that is sent twice will not be played twice.
        """
        seat = self._seats.find(seat_key)
        turn, space = _question_of(seat)
        action = as_listed(action, turn)
        is_listed = action in map(space.to_text, turn.legal_actions or ())
        data = action if is_text(space) and not is_listed else space.to_json(space.from_text(action))
        return await _play(seat, data, tick, wait)

    async def call_tool(
        self,
        seat_key: Key,
        name: str,
        arguments: dict[str, Any] | None = None,
        tick: int | None = None,
        wait: Wait = _WAIT_SECONDS,
    ) -> Json:
        """Calls one of the `tools` that your view lists, and returns its result. `arguments` fit its `parameters`.

        Give the `tick` that you are answering, and a call that is sent twice will not be made twice.
        """
        reply = {"calls": [{"name": name, "arguments": arguments or {}}]}
        return await _play(self._in_conversation(seat_key), reply, tick, wait)

    async def reply(self, seat_key: Key, text: str, tick: int | None = None, wait: Wait = _WAIT_SECONDS) -> Json:
        """Sends your words in a game whose view lists `tools`, and returns what you see next.

        They go to the other seat. If there is none, they are your final answer, which ends the game.
        """
        return await _play(self._in_conversation(seat_key), {"text": text}, tick, wait)

    async def talk(self, seat_key: Key, text: str, to: str = "*") -> Json:
        """Sends a message to another seat, or with "*" to everyone. It is not a move."""
        self._seats.find(seat_key).say(text, to)
        return {"sent_to": to}

    async def give_up(self, seat_key: Key) -> Json:
        """Forfeits the game."""
        seat = self._seats.find(seat_key)
        seat.give_up()
        return await _view(seat, _WAIT_SECONDS, since=seat.turn.tick if seat.turn else 0)

    async def get_result(self, seat_key: Key) -> Json:
        """Returns how the game ended for you: your outcome, your return, and why it ended."""
        seat = self._seats.find(seat_key)
        if seat.end is None:
            raise InputError("the game is not over: call observe")
        return _result(seat)

    def _in_conversation(self, seat_key: str) -> UserSeat:
        """Returns a seat that holds a conversation, or raises InputError."""
        seat = self._seats.find(seat_key)
        if seat.seat and seat.tools is None:
            raise InputError("this game is no conversation with tools: call act")
        return seat

    async def _choices(self, game: str) -> tuple[list[str], list[str]]:
        """Returns the names of a game's players' seats, and of the opponents that can fill them."""
        params = await self._catalogue.load(self._client, game)
        return players(params), [*await self._catalogue.actors_for(self._client, params.spec), OPEN]

    def _ticket(self, context: Context) -> Ticket | None:
        """Returns the ticket that limits this call, which is the server's own or the request's, or None.

        A ticket that came over HTTP has been verified by now, unless the server has no token and so nothing to limit.
        """
        return self._own_ticket or read_ticket(token_in(context.headers or {}))

    def _check_room(self) -> None:
        if self._seats.playing >= MOST_SEATS:
            raise LimitError(f"this server has {MOST_SEATS} seats in play, which is its limit: finish a game first")

    async def _first_view(self, trial_id: str, name: str, wait: float) -> Json:
        """Returns the key and the view of a seat that has just been taken."""
        seat = self._seats.find(self._seats.keys_in(trial_id)[name])
        # The key is not held back while another player has yet to join, who may well be the same client.
        has_open_seats = False
        if not self._own_ticket:
            trial = await self._client.get(trial_id)
            has_open_seats = any(actor.open for actor in trial.actors)
        return {"seat_key": seat.key, **await _view(seat, 0 if has_open_seats else wait)}


def _left_open(actor: Any) -> Any:
    """Returns an actor's parameters as those of an open seat, which waits as long as a person may take."""
    nobody: Json = {"implementation": "", "label": "", "options": {}, "weights": None}
    return dataclasses.replace(actor, endpoint=OPEN_SEAT, initial_connection_timeout=Human.response_timeout, **nobody)


def _question_of(seat: UserSeat) -> tuple[Turn, Space]:
    """Returns the turn that a seat is to answer, and its action space. Raises InputError if it is not asked."""
    space = seat.turn.seat.action_space if seat.turn else None
    if not (seat.is_asked and seat.turn and space):
        raise InputError("the game is over" if seat.end else "it is not your turn: call observe")
    return seat.turn, space


async def _play(seat: UserSeat, data: Any, tick: int | None, wait: float) -> Json:
    """Plays an action that is given as JSON, and returns the seat's next view."""
    turn, _ = _question_of(seat)
    played_at = turn.tick if tick is None else tick
    seat.act(played_at, data)
    return await _view(seat, wait, since=played_at)


async def _view(seat: UserSeat, wait: float, since: int | None = None, *, raw_observation: bool = False) -> Json:
    """Waits up to `wait` seconds for the seat's turn or the end, and describes what the seat sees.

    With `since`, it leaves out the rules and the other things that were shown before that tick.
    """
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(wait):
            while not (seat.is_asked or seat.end):
                await seat.after(seat.version)
    state = seat.describe()
    view: Json = {"status": _status_of(seat)}
    if since is None:
        view |= {name: state.get(name) for name in ("trial", "seat", "seats", "rules")}
    view |= {name: state.get(name) for name in ("tick", "text", "rejection", "seconds_left", "return")}
    heard = (line for line in state["log"] if line["tick"] >= (since or 0) and line["sender"] != seat.name)
    view["messages"] = list(heard) or None
    if seat.tools is not None:
        view |= _of_conversation(seat, state, since)
    elif legal := state.get("legal"):
        view["legal_actions"] = [action["text"] for action in legal]
    elif seat.is_asked:
        view["action_schema"] = state["action_schema"]
    view["result"] = _result(seat) if seat.end else None
    # An array can be a hundred times as long as its text view. It comes last, as clients cut a long result short.
    if raw_observation or (view["text"] is None and seat.tools is None):
        view["observation"] = state.get("observation")
    return {name: value for name, value in view.items() if value is not None}


def _of_conversation(seat: UserSeat, state: Json, since: int | None) -> Json:
    """Returns what the view of a seat in a conversation has in place of its actions."""
    if since is not None:
        # An earlier text would pass for the answer to the reply that has just been sent.
        return {"text": state.get("text") if state.get("tick") != since else None}
    return {"tools": seat.tools, "conversation": state["conversation"]}


def _status_of(seat: UserSeat) -> str:
    if seat.end:
        return "over"
    return "your_turn" if seat.is_asked else "waiting"


def _result(seat: UserSeat) -> Json:
    return {**(seat.end or {}), "return": seat.total_reward}
