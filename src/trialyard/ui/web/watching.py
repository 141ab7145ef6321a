"""What the page asks about trials and their records."""

import dataclasses
from typing import Any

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
from trialyard.ui.web.routes import Given, count_in
from trialyard.ui.web.tick_index import TickIndex
from trialyard.ui.web.ticks import attempts_at, describe_tick

PAGE_SIZE = 25
_MOST_INDEXES = 16


class Watching:
    def __init__(self, client: Client, catalogue: Catalogue, user_seats: UserSeats) -> None:
        self._client, self._catalogue, self._user_seats = client, catalogue, user_seats
        self._indexes: dict[tuple[str, object], TickIndex] = {}
        self._renderings = Renderings(client)

    def close(self) -> None:
        self._renderings.close()

    async def trials(self, given: Given) -> Any:
        session = session_of(self._client)
        properties = {RUN: given[RUN]} if given.get(RUN) else {}
        if pair := given.get("property"):
            if "=" not in pair:
                raise InputError(f"cannot read the property '{pair}': write KEY=VALUE")
            properties.update([pair.split("=", 1)])
        by_lineup = {name: given[name] for name in ("game", "actor", "outcome") if given.get(name)}
        state = given.get("state") or None  # a form sends the fields that were left blank too
        wanted = trial_filter(state, given.get("reason") or None, properties, given.get("id", ""), **by_lineup)
        place = count_in(given, "page") or 0
        request = pb.ListTrialsRequest(filter=wanted, page_size=PAGE_SIZE, page=place, with_overview=True)
        if not (given.get("reviews") or pair):  # one review has hundreds
            request.without_property = REVIEW_OF
        reply = await session.api.call("ListTrials", request)
        return {
            "trials": [trial.to_json() for trial in session.trials_in(reply)],
            "next_page": reply.next_page,
            "total": reply.overview.total,
            "games": reply.overview.games[:],
            "labels": reply.overview.labels[:],
        }

    async def trial(self, given: Given) -> Any:
        index = await self._index_of(given)
        await index.catch_up()
        return {**index.trial.to_json(), **index.describe(), "keys": self._user_seats.keys_in(index.trial.id)}

    async def tick(self, given: Given) -> Any:
        return await describe_tick(*await self._tick_in(given))

    async def picture(self, given: Given) -> Any:
        """Draws a tick, if that is known to have no effects. Otherwise it says that the user must ask."""
        index = await self._index_of(given)
        if is_harmless(index.heading.params.environment) or wire_of(index.trial).unreplayable:
            return await self.draw(given)
        return {"must_ask": True}

    async def draw(self, given: Given) -> Any:
        """Draws a tick by playing the trial's actions into its game again."""
        trial = await self._client.get(str(given.get("id")))
        if trial.end is None:
            raise InputError("the trial has not ended")
        seat = trial.actors.index(trial.actor(str(given.get("seat"))))
        environment = self._catalogue.own_environment(trial.environment)
        return await self._renderings.at(trial, environment, count_in(given, "tick") or 0, seat)

    async def services(self, _: Given) -> Any:
        return [dataclasses.asdict(service) for service in await self._client.services()]

    async def terminate(self, given: Given) -> None:
        await self._client.terminate(str(given.get("id")), hard=True)

    async def feedback(self, given: Given) -> None:
        (index, number), name = await self._tick_in(given), str(given.get("to"))
        attempts = (await attempts_at(index, number))[index.trial.actor(name).name]
        if not any(one["tick"] == number and one["is_made"] for one in attempts):
            raise InputError(f"'{name}' has made no move at tick {number}")
        await self._client.trial(index.trial.id).give_feedback(
            name,
            read_number("the value", given.get("value")),
            confidence=read_number("the confidence", given.get("confidence", 1)),
            tick=number,
            comment=str(given.get("comment", "")),
            sender=str(given.get("sender") or "spectator"),
        )

    async def _tick_in(self, given: Given) -> tuple[TickIndex, int]:
        index, number = await self._index_of(given), count_in(given, "tick") or 0
        while number >= index.length - 1:
            await index.catch_up()
            if index.is_whole:
                break
        return index, number

    async def _index_of(self, given: Given) -> TickIndex:
        trial = await self._client.get(str(given.get("id")))
        key = trial.id, trial.started_at  # an id can be deleted and used again
        index = self._indexes[key] = self._indexes.pop(key) if key in self._indexes else TickIndex(self._client, trial)
        index.trial = trial
        if len(self._indexes) > _MOST_INDEXES:
            del self._indexes[next(iter(self._indexes))]
        return index
