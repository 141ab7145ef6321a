"""What a client is told about trials and services."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any

from trialyard import pb
from trialyard.cost.budgets import MAX_COST
from trialyard.errors import InputError, choose_from
from trialyard.record.run_properties import FINGERPRINTS
from trialyard.values import ORPHANED, OUTCOMES, OWN_FAULTS, STATES, End, EndReason, Outcome, TrialState, read_end


@dataclass(frozen=True, slots=True)
class ActorResult:
    name: str
    actor_class: str
    implementation: str
    label: str
    total_reward: float
    """The return: the sum of its rewards."""
    outcome: Outcome | None
    feedback: float | None
    """The mean of all the feedback that it got, weighted by confidence."""
    answers: int
    rejected: int
    unreadable: int
    timeouts: int
    seconds: float
    usage: Mapping[str, float]
    dropped: End | None
    """Why the trial went on without it."""
    observer: bool
    open: bool
    """Nobody has joined this seat yet."""
    team: str | None = None
    role: str | None = None
    weights: str | None = None
    """The version that played, as `NAME@7`."""
    paused_seconds: float = 0.0
    """For how long it had been asked while its clock stood still. That is not part of `seconds`."""

    def to_json(self) -> dict[str, Any]:
        fields = {"return" if name == "total_reward" else name: getattr(self, name) for name in self.__slots__}
        return {**fields, "dropped": end_to_json(self.dropped)}


@dataclass(frozen=True, slots=True)
class Timing:
    """Where a trial's time went, in seconds."""

    total: float
    environment: float
    actors: Mapping[str, float]
    """Each seat's own work, by its name. Seats that work at the same time overlap."""
    waiting: float
    """For participants to connect, for a model's provider, or behind a service's other work."""
    trialyard: float
    """The rest: routing, encoding, the network, the store, and other trials' share of the orchestrator."""


@dataclass(frozen=True, slots=True)
class TrialInfo:
    """A trial in any state. One that has ended is a `TrialResult`."""

    id: str
    state: TrialState
    seed: int
    ticks: int
    end: End | None
    info: Mapping[str, Any]
    environment: str
    actors: tuple[ActorResult, ...]
    properties: Mapping[str, str]
    started_at: datetime
    ended_at: datetime | None
    _wire: pb.TrialInfo = field(compare=False, repr=False)

    if not TYPE_CHECKING:  # which would take any name for an attribute

        def __getattr__(self, name: str) -> tuple[ActorResult, ...]:
            """Decodes the seats on first use. They are most of the cost of a long list, and are often not read."""
            if name != "actors":
                return object.__getattribute__(self, name)
            object.__setattr__(self, name, actors := tuple(map(_read_actor, self._wire.actors[:])))
            return actors

    @property
    def config(self) -> dict[str, Any]:
        """The environment's config and its class's options, as plain data."""
        return json.loads(self._wire.config) if self._wire.config else {}

    @property
    def trial_config(self) -> dict[str, Any]:
        return json.loads(self._wire.trial_config) if self._wire.trial_config else {}

    @property
    def rollout(self) -> int | None:
        return self._wire.rollout if self._wire.HasField("rollout") else None

    @property
    def parent(self) -> str | None:
        """The id of the trial that it was forked from."""
        return self._wire.parent or None

    @property
    def fork_tick(self) -> int | None:
        """The first tick whose actions are its own, and not its parent's."""
        return self._wire.fork_tick if self._wire.parent else None

    @property
    def fork_seed(self) -> int | None:
        return self._wire.fork_seed if self._wire.HasField("fork_seed") else None

    @property
    def retry_of(self) -> str | None:
        """The id of the earlier try of its game, in an evaluation."""
        return self._wire.retry_of or None

    @property
    def cursor(self) -> str | None:
        """Where a live reading goes on after this trial. None unless it came from one."""
        return self._wire.cursor or None

    def actor(self, name: str) -> ActorResult:
        for actor in self.actors:
            if actor.name == name:
                return actor
        raise InputError(f"the trial has no actor '{name}'; {choose_from(name, (actor.name for actor in self.actors))}")

    def to_json(self) -> dict[str, Any]:
        return {
            "id": self.id,
            "state": self.state,
            "seed": self.seed,
            **({} if self.rollout is None else {"rollout": self.rollout}),
            **(
                {"parent": self.parent, "fork_tick": self.fork_tick, "fork_seed": self.fork_seed} if self.parent else {}
            ),
            **({"retry_of": self.retry_of} if self.retry_of else {}),
            "ticks": self.ticks,
            "info": self.info,
            "end": end_to_json(self.end),
            "environment": self.environment,
            "config": self.config,
            "trial_config": self.trial_config,
            "actors": [actor.to_json() for actor in self.actors],
            "properties": self.properties,
            "started_at": self.started_at.isoformat(),
            "ended_at": self.ended_at and self.ended_at.isoformat(),
        }


@dataclass(frozen=True, slots=True)
class TrialResult(TrialInfo):
    end: End
    ended_at: datetime

    @property
    def timing(self) -> Timing | None:
        """Where its time went. None for a trial that an older format recorded, or that was lost with its process."""
        wire = self._wire
        if not wire.HasField("timing") or wire.end.detail == ORPHANED:
            return None
        total = wire.ended_at - wire.started_at
        return Timing(
            total=total,
            environment=wire.timing.environment,
            actors={actor.name: actor.own_seconds for actor in wire.actors},
            waiting=wire.timing.waiting,
            trialyard=max(total - wire.timing.environment - wire.timing.actors - wire.timing.waiting, 0.0),
        )


@dataclass(frozen=True, slots=True)
class ServiceInfo:
    name: str
    endpoint: str
    environments: tuple[str, ...]
    actors: tuple[str, ...]
    load: int
    """How many environment and actor instances it is running."""
    draining: bool
    stalled: bool


def end_to_json(end: End | None) -> dict[str, Any] | None:
    if end is None:
        return None
    cause = {"cause": end.cause} if end.cause else {}
    return {"reason": end.reason, "actor": end.actor, "detail": end.detail, **cause}


def _read_actor(actor: pb.ActorInfo) -> ActorResult:
    return ActorResult(
        actor.name, actor.actor_class, actor.implementation, actor.label, actor.total_reward,
        OUTCOMES.get(actor.outcome), actor.feedback if actor.feedback_confidence else None,
        actor.answers, actor.rejected, actor.unreadable, actor.timeouts, actor.seconds,
        dict(sorted(actor.usage.items())) if actor.usage else {},
        read_end(actor.dropped) if actor.HasField("dropped") else None, actor.observer, actor.open,
        actor.team or None, actor.role or None, actor.weights or None, actor.paused_seconds,
    )  # fmt: skip


def read_trial(trial: pb.TrialInfo) -> TrialInfo:
    ended = trial.state == pb.TRIAL_STATE_ENDED
    made: Any = TrialResult if ended else TrialInfo
    result: TrialInfo = made(
        trial.id, STATES[trial.state], trial.seed, trial.ticks, read_end(trial.end) if ended else None,
        json.loads(trial.info) if trial.info else {}, trial.environment,
        (), _shown(trial.properties) if trial.properties else {},
        datetime.fromtimestamp(trial.started_at, UTC),
        datetime.fromtimestamp(trial.ended_at, UTC) if ended else None, trial,
    )  # fmt: skip
    object.__delattr__(result, "actors")
    return result


def _shown(properties: Mapping[str, str]) -> dict[str, str]:
    shown = dict(properties)
    shown.pop(FINGERPRINTS, None)
    return shown


def fingerprints_in(trial: TrialInfo) -> dict[str, str] | None:
    """Returns the digests of the options and code that a run's trial was played with, if it has any."""
    properties = wire_of(trial).properties
    return json.loads(properties[FINGERPRINTS]) if FINGERPRINTS in properties else None


def ends_in(trial: TrialInfo) -> list[End]:
    """Its own, and those of the seats that it went on without."""
    return [end for end in (trial.end, *(actor.dropped for actor in trial.actors)) if end]


def was_stopped(trial: TrialInfo) -> bool:
    """Returns whether the cost limit stopped it, or only its judge."""
    return any(end.cause == MAX_COST for end in ends_in(trial))


def fault_of(trial: TrialInfo, actor: ActorResult) -> EndReason | None:
    """Returns the seat's own fault, if one ended the trial or made it go on without the seat."""
    for end in (trial.end, actor.dropped):
        if end and end.actor == actor.name and end.reason in OWN_FAULTS:
            return end.reason
    return None


def permanent_outage(trial: TrialResult) -> End | None:
    """Returns what stops a run. That of a seat which the trial went on without counts too."""
    if trial.end.permanent:
        return trial.end
    for actor in trial.actors:
        if actor.dropped and actor.dropped.permanent:
            return actor.dropped
    return None


def wire_of(trial: TrialInfo) -> pb.TrialInfo:
    """With the fields that are not part of the public API."""
    return trial._wire
