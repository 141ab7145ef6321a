"""The interface of the orchestrator's connection to a service, whichever protocol the service speaks."""

import math
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable

from trialyard import pb
from trialyard.core.catch_up import History
from trialyard.core.participants import AnnouncedImplementation, Participant
from trialyard.core.trial import TrialMachine
from trialyard.spec.spec import CompiledSpec


class ServiceLink(ABC):
    """The orchestrator's connection to one service, with the implementations that the service offers."""

    takes_forks = False
    """Whether its protocol can give a participant a past."""

    def __init__(self, endpoint: str, *, private: bool = False) -> None:
        self.endpoint = endpoint
        self.name = endpoint
        self.private = private
        """Whether it is given only the participants that name its endpoint."""
        self.draining = False
        """Whether it has asked for no new trials."""
        self.max_seats = 0
        """The most actors that it runs at a time, and the most environments. 0 is no limit."""
        self.environments: dict[str, AnnouncedImplementation] = {}
        self.actors: dict[str, AnnouncedImplementation] = {}
        self.specs: dict[str, CompiledSpec] = {}
        """The specs of its implementations, by id."""

    @property
    def implementations(self) -> list[str]:
        return [*self.environments, *self.actors]

    @property
    @abstractmethod
    def load(self) -> int:
        """The number of environments and actors that the service is running."""

    @property
    def stalled(self) -> bool:
        """Whether one piece of code is holding the whole service up."""
        return False

    def room(self, *, is_actor: bool) -> float:
        """Returns how many more actors, or environments, it takes now."""
        return math.inf

    @abstractmethod
    async def run(self) -> str:
        """Serves the connection until the service is gone, and returns the reason."""

    @abstractmethod
    def stop(self, why: str) -> None:
        """Closes the connection, so that `run` returns `why`."""

    @abstractmethod
    def offer(
        self, name: str, game: CompiledSpec | None, trial: pb.TrialParams, *, is_actor: bool
    ) -> AnnouncedImplementation:
        """Returns the actor's or the environment's implementation of this name. Raises InputError if there is none."""

    @abstractmethod
    def bind(
        self,
        trial: TrialMachine,
        participant: Participant,
        offer: AnnouncedImplementation,
        now: float,
        history: History | None,
    ) -> None:
        """Starts an instance for the participant, now or later. It may be called again until then."""

    def validate(self, params: pb.TrialParams) -> None:
        """Raises InputError for a trial that the service cannot take part in."""
        return None

    def lose_all(self, why: str) -> list[TrialMachine]:
        """Tells the service's trials that it is lost, and returns the trials that must be placed anew."""
        return []

    async def flush(self) -> None:
        """Sends the events that are still queued."""
        return None


Dialler = Callable[[str, Callable[[ServiceLink], Awaitable[str]]], Awaitable[str | None]]
"""Connects to an endpoint and has its link run. Returns why that ended, or None for another protocol."""
