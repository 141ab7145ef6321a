"""Answers the page's requests about trials and their records."""

import dataclasses
from typing import Any

from cachetools import LRUCache

from trialyard import pb
from trialyard.client.client import Client, session_of
from trialyard.client.filters import trial_filter
from trialyard.client.results import wire_of
from trialyard.errors import InputError
from trialyard.record.run_properties import REVIEW_OF, RUN
from trialyard.runtime.names.recorded import is_harmless
from trialyard.spec.protos.messages import read_number
from trialyard.ui.catalogue import Catalogue
from trialyard.ui.seats import UserSeats
from trialyard.ui.web.renderings import Renderings
from trialyard.ui.web.routes import Arguments, count_in
from trialyard.ui.web.tick_index import TickIndex
from trialyard.ui.web.ticks import attempts_at, describe_tick

PAGE_SIZE = 25
_MOST_INDEXES = 16


class Watching:
    """The routes that list trials and show their ticks, and with which a spectator grades a move or ends a trial."""

    def __init__(self, client: Client, catalogue: Catalogue, user_seats: UserSeats) -> None:
        self._client = client
        self._catalogue = catalogue
        self._user_seats = user_seats
        self._indexes: LRUCache[tuple[str, object], TickIndex] = LRUCache(_MOST_INDEXES)
        self._renderings = Renderings(client)

    def close(self) -> None:
        self._renderings.close()

    async def trials(self, arguments: Arguments) -> Any:
        """Returns a page of the trials that match the request's filters, with the games and labels to filter by."""
        session = session_of(self._client)
        properties = {RUN: arguments[RUN]} if arguments.get(RUN) else {}
        if pair := arguments.get("property"):
            if "=" not in pair:
                raise InputError(f"cannot read the property '{pair}': write KEY=VALUE")
            key, value = pair.split("=", 1)
            properties[key] = value
        by_lineup = {name: arguments[name] for name in ("game", "actor", "outcome") if arguments.get(name)}
        state = arguments.get("state") or None  # a form sends the fields that were left blank too
        wanted = trial_filter(state, arguments.get("reason") or None, properties, arguments.get("id", ""), **by_lineup)
        place = count_in(arguments, "page") or 0
        request = pb.ListTrialsRequest(filter=wanted, page_size=PAGE_SIZE, page=place, with_overview=True)
        if not (arguments.get("reviews") or pair):  # one review has hundreds of forks, which would swamp the list
            request.without_property = REVIEW_OF
        reply = await session.api.call("ListTrials", request)
        return {
            "trials": [trial.to_json() for trial in session.trials_in(reply)],
            "next_page": reply.next_page,
            "total": reply.overview.total,
            "games": reply.overview.games[:],
            "labels": reply.overview.labels[:],
        }

    async def trial(self, arguments: Arguments) -> Any:
        """Returns the state of the trial `id`, an overview of its record, and the keys of its seats on this server."""
        index = await self._index_of(arguments)
        await index.catch_up()
        return {**index.trial.to_json(), **index.describe(), "keys": self._user_seats.keys_in(index.trial.id)}

    async def tick(self, arguments: Arguments) -> Any:
        """Returns one `tick` of the trial `id`."""
        index, number = await self._tick_in(arguments)
        return await describe_tick(index, number)

    async def picture(self, arguments: Arguments) -> Any:
        """Draws a tick, if that is known to have no effects. Otherwise it says that the user must ask."""
        index = await self._index_of(arguments)
        if is_harmless(index.heading.params.environment) or wire_of(index.trial).unreplayable:
            return await self.draw(arguments)
        return {"must_ask": True}

    async def draw(self, arguments: Arguments) -> Any:
        """Draws a tick by playing the trial's actions into its game again."""
        trial = await self._client.get(str(arguments.get("id")))
        if trial.end is None:
            raise InputError("the trial has not ended")
        seat = trial.actors.index(trial.actor(str(arguments.get("seat"))))
        environment = self._catalogue.own_environment(trial.environment)
        return await self._renderings.at(trial, environment, count_in(arguments, "tick") or 0, seat)

    async def services(self, _: Arguments) -> Any:
        """Returns the services that the orchestrator knows."""
        return [dataclasses.asdict(service) for service in await self._client.services()]

    async def terminate(self, arguments: Arguments) -> None:
        """Ends the trial `id` at once."""
        await self._client.terminate(str(arguments.get("id")), hard=True)

    async def feedback(self, arguments: Arguments) -> None:
        """Gives a spectator's feedback on the move that the seat `to` made at a `tick`."""
        index, number = await self._tick_in(arguments)
        name = str(arguments.get("to"))
        attempts = (await attempts_at(index, number))[index.trial.actor(name).name]
        if not any(attempt["tick"] == number and attempt["is_made"] for attempt in attempts):
            raise InputError(f"'{name}' has made no move at tick {number}")
        await self._client.trial(index.trial.id).give_feedback(
            name,
            read_number("the value", arguments.get("value")),
            confidence=read_number("the confidence", arguments.get("confidence", 1)),
            tick=number,
            comment=str(arguments.get("comment", "")),
            sender=str(arguments.get("sender") or "spectator"),
        )

    async def _tick_in(self, arguments: Arguments) -> tuple[TickIndex, int]:
        """Returns the trial's index and the request's tick, after indexing past that tick or to the record's end."""
        index = await self._index_of(arguments)
        number = count_in(arguments, "tick") or 0
        while number >= index.length - 1:
            await index.catch_up()
            if index.is_whole:
                break
        return index, number

    async def _index_of(self, arguments: Arguments) -> TickIndex:
        """Returns the index of the trial `id`, with the trial's latest state. The indexes last used are kept."""
        trial = await self._client.get(str(arguments.get("id")))
        key = trial.id, trial.started_at  # an id can be deleted and used again
        index = self._indexes.get(key)
        if index is None:
            index = TickIndex(self._client, trial)
            self._indexes[key] = index
        index.trial = trial
        return index
