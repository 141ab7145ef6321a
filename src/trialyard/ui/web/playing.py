"""What the page asks in order to start trials and to play seats."""

import uuid
from contextlib import aclosing
from typing import Any

from trialyard.client.client import Client, session_of
from trialyard.core.params import check_seconds
from trialyard.spec.protos.messages import read_number
from trialyard.spec.spec import compiled
from trialyard.ui.catalogue import Catalogue, config_of, label_of
from trialyard.ui.seats import Person, UserSeats
from trialyard.ui.web.forms import form_for
from trialyard.ui.web.routes import Given, count_in
from trialyard.ui.web.rules import drawn_rules

_MOST_BUTTONS = 100


class Playing:
    def __init__(self, client: Client, catalogue: Catalogue, user_seats: UserSeats) -> None:
        self._client, self._catalogue, self._user_seats = client, catalogue, user_seats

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

    async def start(self, given: Given) -> Any:
        params = await self._catalogue.build(self._client, given, Person)
        params = params.replace(id=str(uuid.uuid4()))
        limit = count_in(given, "max_steps", "the step limit")
        params = params.replace(seed=count_in(given, "seed"), max_steps=params.max_steps if limit is None else limit)
        seconds = read_number("the time for a move", given.get("seconds") or 0)
        check_seconds("the time for a move", seconds)
        trial = await self._user_seats.start(params, seconds or None)
        return {"id": trial.id, "keys": self._user_seats.keys_in(trial.id)}

    async def join(self, given: Given) -> Any:
        trial, name = await self._client.get(str(given.get("id"))), str(given.get("seat"))
        async with aclosing(session_of(self._client).record(trial.id)) as parts:
            seat = (await anext(parts)).params.actors[trial.actors.index(trial.actor(name))]
        timeout = seat.response_timeout if seat.HasField("response_timeout") else None
        await self._user_seats.join(trial.id, name, trial.environment, timeout)
        return self._user_seats.keys_in(trial.id)[name]

    async def seat(self, given: Given) -> Any:
        user_seat = self._user_seats.find(given["key"])
        await user_seat.after(count_in(given, "after") or 0)
        space = user_seat.seat and user_seat.seat.action_space
        names = space.names[:_MOST_BUTTONS] if space else []
        shown = {**user_seat.describe(), "action_form": space and form_for(space), "action_names": names}
        return {**shown, "rules": drawn_rules(shown.get("rules", ""))}

    async def act(self, given: Given) -> None:
        user_seat = self._user_seats.find(given["key"])
        if given.get("forfeit"):
            user_seat.give_up()
        elif "say" in given:
            user_seat.say(str(given["say"]), str(given.get("to")))
        else:
            user_seat.act(given.get("tick"), given.get("action"))
