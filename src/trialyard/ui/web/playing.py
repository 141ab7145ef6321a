"""Answers the page's requests to start trials and to play seats."""

import uuid
from contextlib import aclosing
from typing import Any

from trialyard.client.client import Client, session_of
from trialyard.core.params import check_seconds
from trialyard.runtime.names.targets import check_simulated_are_named, is_named, simulated_actors
from trialyard.spec.protos.messages import read_number
from trialyard.spec.spec import compiled
from trialyard.ui.catalogue import Catalogue, config_of, label_of
from trialyard.ui.seats import Person, UserSeats
from trialyard.ui.web.forms import form_for, read_call, tool_forms
from trialyard.ui.web.routes import Arguments, count_in
from trialyard.ui.web.rules import drawn_rules

_MOST_BUTTONS = 100


class Playing:
    """The routes with which a person chooses a game, starts or joins a trial, and plays a seat."""

    def __init__(self, client: Client, catalogue: Catalogue, user_seats: UserSeats) -> None:
        self._client = client
        self._catalogue = catalogue
        self._user_seats = user_seats

    async def games(self, _: Arguments) -> Any:
        """Returns the names of the games that can be started."""
        return await self._catalogue.names(self._client)

    async def game(self, arguments: Arguments) -> Any:
        """Returns what the form for a new trial needs of the game `name`: its seats, actors and settings."""
        params = await self._catalogue.load(self._client, str(arguments.get("name")))
        config = compiled(params.spec).environment_config
        unfilled = [actor.name for actor in simulated_actors(params) if not is_named(actor)]
        return {
            "seats": [
                {"name": actor.name, "own": None if actor.name in unfilled else label_of(actor)}
                for actor in params.actors
            ],
            "has_task": bool(compiled(params.spec).wire.task_field),
            "actors": await self._catalogue.actors_for(self._client, params.spec),
            "config_form": form_for(config) if config else None,
            "config": config_of(params),
            "max_steps": str(params.max_steps),
            "seed": params.seed,
        }

    async def start(self, arguments: Arguments) -> Any:
        """Starts the trial that the form describes. Returns its id, and the keys of its people's seats."""
        params = await self._catalogue.build(self._client, arguments, Person)
        check_simulated_are_named(params, "such as a person or llm:MODEL")
        params = params.replace(id=str(uuid.uuid4()))
        limit = count_in(arguments, "max_steps", "the step limit")
        params = params.replace(
            seed=count_in(arguments, "seed"), max_steps=params.max_steps if limit is None else limit
        )
        seconds = read_number("the time for a move", arguments.get("seconds") or 0)
        check_seconds("the time for a move", seconds)
        trial = await self._user_seats.start(params, seconds or None)
        return {"id": trial.id, "keys": self._user_seats.keys_in(trial.id)}

    async def join(self, arguments: Arguments) -> Any:
        """Takes the open `seat` of the trial `id` for a person, and returns the seat's key."""
        trial = await self._client.get(str(arguments.get("id")))
        name = str(arguments.get("seat"))
        async with aclosing(session_of(self._client).record(trial.id)) as parts:
            heading = await anext(parts)
            seat = heading.params.actors[trial.actors.index(trial.actor(name))]
        timeout = seat.response_timeout if seat.HasField("response_timeout") else None
        await self._user_seats.join(trial.id, name, trial.environment, timeout)
        return self._user_seats.keys_in(trial.id)[name]

    async def seat(self, arguments: Arguments) -> Any:
        """Returns what a seat is shown, once it has changed from the version `after` or some time has passed."""
        user_seat = self._user_seats.find(arguments["key"])
        await user_seat.after(count_in(arguments, "after") or 0)
        space = user_seat.seat.action_space if user_seat.seat else None
        shown = user_seat.describe()
        if user_seat.tools is None:
            shown["action_form"] = form_for(space) if space else None
        else:
            shown["tool_forms"] = tool_forms(user_seat.tools)
        shown["action_names"] = space.names[:_MOST_BUTTONS] if space else []
        shown["rules"] = drawn_rules(shown.get("rules", ""))
        return shown

    async def act(self, arguments: Arguments) -> None:
        """Does what a seat's player asks: it forfeits, sends a message, calls a tool, or plays an action."""
        user_seat = self._user_seats.find(arguments["key"])
        if arguments.get("forfeit"):
            user_seat.give_up()
        elif "say" in arguments:
            user_seat.say(str(arguments["say"]), str(arguments.get("to")))
        elif "tool" in arguments:
            call = read_call(user_seat.tools or [], str(arguments["tool"]), arguments.get("arguments", {}))
            user_seat.act(arguments.get("tick"), {"calls": [call]})
        else:
            user_seat.act(arguments.get("tick"), arguments.get("action"))
