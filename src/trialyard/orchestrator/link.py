"""What placement needs of a service, whichever protocol it speaks."""

import math
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable

from trialyard import pb
from trialyard.core.catch_up import History
from trialyard.core.participants import AnnouncedImplementation, Participant
from trialyard.core.trial import TrialMachine
from trialyard.spec.spec import CompiledSpec


class ServiceLink(ABC):
    takes_forks = False
    """Its protocol can give a participant a past."""

    def __init__(self, endpoint: str, *, private: bool = False) -> None:
        self.endpoint = endpoint
        self.name = endpoint
        self.private = private
        self.draining = False
        self.max_seats = 0
        self.environments: dict[str, AnnouncedImplementation] = {}
        self.actors: dict[str, AnnouncedImplementation] = {}
        self.specs: dict[str, CompiledSpec] = {}

    @property
    def implementations(self) -> list[str]:
        return [*self.environments, *self.actors]

    @property
    @abstractmethod
    def load(self) -> int: ...

    @property
    def stalled(self) -> bool:
        return False

    def room(self, *, is_actor: bool) -> float:
        """Returns how many more actors, or environments, it takes now."""
        return math.inf

    @abstractmethod
    async def run(self) -> str:
        """Returns when the service is gone, with the reason."""

    @abstractmethod
    def stop(self, why: str) -> None: ...

    @abstractmethod
    def offer(
        self, name: str, game: CompiledSpec | None, trial: pb.TrialParams, *, is_actor: bool
    ) -> AnnouncedImplementation:
        """Raises InputError if it has no such implementation."""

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
        """Raises InputError for a trial that it cannot take part in."""
        return None

    def lose_all(self, why: str) -> list[TrialMachine]:
        """Returns the trials that must be placed anew."""
        return []

    async def flush(self) -> None:
        return None


Dialler = Callable[[str, Callable[[ServiceLink], Awaitable[str]]], Awaitable[str | None]]
"""Connects to an endpoint and has its link run. Returns why that ended, or None for another protocol."""
