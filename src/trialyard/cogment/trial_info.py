"""Keeps a trial's state as Cogment's lifecycle API shows it."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field

import trialyard.cogment.api_pb2 as cog


@dataclass(eq=False)
class CogmentTrialInfo:
    """A trial in Cogment's terms: its parameters, its state and its latest observations."""

    id: str
    """The id that Cogment's peers know. Cogment reuses ids and the store does not, so the stored id may differ."""
    params: cog.TrialParams
    user_id: str = ""
    on_change: Callable[["CogmentTrialInfo"], None] | None = None
    """The function that is told of each new state. It is None for a trial that was started through our own API."""
    state: cog.TrialState = cog.UNKNOWN
    tick: int = 0
    observations: cog.ObservationSet | None = None
    _began: int = field(default_factory=time.monotonic_ns)
    _ended: int = 0

    def advance(self, state: cog.TrialState) -> None:
        """Moves the trial on to a later state. A state that it has already reached or passed changes nothing."""
        if state > self.state:
            self.state = state
            if state == cog.ENDED:
                self._ended = time.monotonic_ns()
                self.observations = None
            if self.on_change:
                self.on_change(self)

    @property
    def metadata(self) -> tuple[tuple[str, str], ...]:
        """The headers that name the trial and its user in a call to a hook or a datalog."""
        return ("trial-id", self.id), ("user-id", self.user_id.encode("unicode_escape").decode())

    @property
    def actors(self) -> list[cog.TrialActor]:
        return [cog.TrialActor(name=actor.name, actor_class=actor.actor_class) for actor in self.params.actors]

    def describe(self, *, actors: bool = False, observations: bool = False) -> cog.TrialInfo:
        """Returns the trial's `TrialInfo` message, with its actors and its latest observations if asked."""
        return cog.TrialInfo(
            trial_id=self.id,
            state=self.state,
            env_name=self.params.environment.name or "env",
            tick_id=self.tick,
            trial_duration=(self._ended or time.monotonic_ns()) - self._began,
            properties=self.params.properties,
            actors_in_trial=self.actors if actors and self.state >= cog.PENDING else (),
            latest_observation=self.observations if observations else None,
        )

    def receivers(self, pattern: str) -> list[int]:
        """Returns the seats that a receiver's name means: an actor's own name, or else `*`, `CLASS.*` or `CLASS.NAME`.

        Unlike Trialyard's wildcards, Cogment's include the sender.
        """
        actors = self.params.actors
        if named := [seat for seat, actor in enumerate(actors) if actor.name == pattern]:
            return named
        return [
            seat
            for seat, actor in enumerate(actors)
            if pattern in ("*", f"{actor.actor_class}.*", f"{actor.actor_class}.{actor.name}")
        ]
