"""Lists the routes of the page's server. All but those of the seats need the token, if there is one."""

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
    """The JSON API behind the page, whose routes are the methods of several classes."""

    def __init__(self, client: Client, catalogue: Catalogue, stop: asyncio.Event) -> None:
        self.seats = UserSeats(client, Person, "person")
        self._stopped = asyncio.create_task(stop.wait())
        self._watching = Watching(client, catalogue, self.seats)
        self._playing = Playing(client, catalogue, self.seats)
        self._forking = Forking(client, catalogue, self.seats)
        self._reviews = Reviews(client, catalogue)
        self._evaluations = Evaluations(client)

    def routes(self) -> list[Route]:
        """Returns the routes, each of which is named after its method. Ids may hold a /, so none is in a path."""
        reads = [
            self._watching.trials,
            self._watching.trial,
            self._watching.tick,
            self._watching.picture,
            self._watching.services,
            self._playing.games,
            self._playing.game,
            self._forking.fork_actors,
            self._reviews.review,
            self._evaluations.evaluations,
            self._evaluations.evaluation,
            self._evaluations.evaluation_games,
        ]
        writes = [
            self._watching.terminate,
            self._watching.draw,
            self._watching.feedback,
            self._playing.start,
            self._playing.join,
            self._forking.fork,
            self._reviews.start_review,
            self._reviews.stop_review,
        ]
        return [
            *(route(f"/api/{method.__name__}", method, "GET", self._stopped) for method in reads),
            *(route(f"/api/{method.__name__}", method, "POST", self._stopped) for method in writes),
            route(SEATS + "{key}", self._playing.seat, "GET", self._stopped),
            route(SEATS + "{key}", self._playing.act, "POST", self._stopped),
        ]

    def close(self) -> None:
        self._stopped.cancel()
        self._watching.close()
        self._reviews.close()
