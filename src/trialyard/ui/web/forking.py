"""Answers the page's requests to play a trial on from one of its ticks."""

import uuid
from contextlib import aclosing
from typing import Any

from trialyard.client.client import Client, session_of
from trialyard.client.forks import Forks
from trialyard.client.history import spec_of
from trialyard.errors import InputError
from trialyard.service.external_seat import people_in
from trialyard.ui.catalogue import Catalogue
from trialyard.ui.seats import PersonInFork, UserSeats
from trialyard.ui.web.routes import Arguments, count_in, without_flags
from trialyard.values import EndReason, counted_as


class Forking:
    """The routes that fork a trial."""

    def __init__(self, client: Client, catalogue: Catalogue, user_seats: UserSeats) -> None:
        self._client = client
        self._catalogue = catalogue
        self._user_seats = user_seats

    async def fork_actors(self, arguments: Arguments) -> Any:
        """Returns the actors that can be seated in a fork of the trial `id`."""
        async with aclosing(session_of(self._client).record(str(arguments.get("id")))) as parts:
            spec = spec_of((await anext(parts)).spec.SerializeToString())
        return await self._catalogue.actors_for(self._client, spec.public)

    async def fork(self, arguments: Arguments) -> Any:
        """Starts a fork of the trial `id` at `tick`. Returns the fork's id, and the keys of its people's seats."""
        forks = await chosen_forks(self._client, self._catalogue, arguments)
        tick = count_in(arguments, "tick") or 0
        limit = count_in(arguments, "max_steps", "the step limit")
        params = forks.at(tick, {}, count_in(arguments, "seed"), limit, id=str(uuid.uuid4()))
        _check_playable(forks, tick, params.max_steps)
        trial = await self._user_seats.start(params, None)
        return {"id": trial.id, "keys": self._user_seats.keys_in(trial.id)}


def _check_playable(forks: Forks, tick: int, limit: int) -> None:
    """Refuses a fork that would be over at once, since it would only put the parent's result under other names."""
    parent = forks.parent
    # A parent that was stopped by the trial's step limit can go on. One that its game ended or truncated cannot.
    was_limited = 0 < forks.params.max_steps <= parent.ticks
    games_own_ends = [EndReason.COMPLETED] if was_limited else [EndReason.COMPLETED, EndReason.TRUNCATED]
    if parent.end and counted_as(parent.end) in games_own_ends and tick == parent.ticks:
        raise InputError(f"the game is over at tick {tick}: choose an earlier one")
    if 0 < limit <= tick:
        raise InputError(f"the step limit of {limit} is reached by tick {tick}: give a higher one, or 0 for none")


async def chosen_forks(client: Client, catalogue: Catalogue, arguments: Arguments) -> Forks:
    """Returns the `Forks` of the trial `id`, with the actors that the request has chosen for its `seats`."""
    parent = await client.get(str(arguments.get("id")))
    names = [actor.name for actor in parent.actors]
    seated = catalogue.seated(names, arguments.get("seats"), PersonInFork)
    try:
        forks = await Forks.of(session_of(client), parent.id, seated, catalogue.own_environment(parent.environment))
    except InputError as error:
        raise InputError(without_flags(error)) from error
    for name in (*people_in(forks.params.actors), *forks.open_seats):
        if seated[names.index(name)] is None:
            raise InputError(f"'{name}' was played by a person, or was an open seat: choose who plays it now")
    return forks
