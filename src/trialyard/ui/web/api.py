"""The routes of the page's server. Everything but the seats' needs the token, if there is one."""

import asyncio

from starlette.routing import Route

from trialyard.client.client import Client
from trialyard.ui.catalogue import Catalogue
from trialyard.ui.seats import Person, UserSeats
from trialyard.ui.web.evaluations import Evaluations
from trialyard.ui.web.forking import Forking
from trialyard.ui.web.playing import Playing
from trialyard.ui.web.reviews import Reviews
from trialyard.ui.web.routes import route
from trialyard.ui.web.watching import Watching

SEATS = "/api/seats/"  # a seat's key is all that these need


class Api:
    def __init__(self, client: Client, catalogue: Catalogue, stop: asyncio.Event) -> None:
        self.seats = UserSeats(client, Person, "person")
        self._stopped = asyncio.create_task(stop.wait())
        self._watching = Watching(client, catalogue, self.seats)
        self._playing = Playing(client, catalogue, self.seats)
        self._forking = Forking(client, catalogue, self.seats)
        self._reviews = Reviews(client, catalogue)
        self._evaluations = Evaluations(client)

    def routes(self) -> list[Route]:
        """Each is named after its method. Ids may hold a /, so none is in a path."""
        watching, playing, forking, reviews = self._watching, self._playing, self._forking, self._reviews
        reads = [watching.trials, watching.trial, watching.tick, watching.picture, watching.services]
        reads += [playing.games, playing.game, forking.fork_actors, reviews.review]
        reads += [self._evaluations.evaluations, self._evaluations.evaluation, self._evaluations.evaluation_games]
        writes = [watching.terminate, watching.draw, watching.feedback, playing.start, playing.join]
        writes += [forking.fork, reviews.start_review, reviews.stop_review]
        return [
            *(route(f"/api/{one.__name__}", one, "GET", self._stopped) for one in reads),
            *(route(f"/api/{one.__name__}", one, "POST", self._stopped) for one in writes),
            route(SEATS + "{key}", playing.seat, "GET", self._stopped),
            route(SEATS + "{key}", playing.act, "POST", self._stopped),
        ]

    def close(self) -> None:
        self._stopped.cancel()
        self._watching.close()
        self._reviews.close()
