"""The descriptions of trials, seats and services that a client is given, and how they are read from the wire."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime
from math import isfinite
from typing import TYPE_CHECKING, Any

from trialyard import pb
from trialyard.cost.budgets import MAX_COST
from trialyard.errors import InputError, choose_from
from trialyard.record.run_properties import FINGERPRINTS
from trialyard.spec.tasks import SCORES
from trialyard.values import (
    ORPHANED,
    OUTCOMES,
    OWN_FAULTS,
    STATES,
    End,
    EndReason,
    Outcome,
    TrialState,
    counted_as,
    read_end,
)


@dataclass(frozen=True, slots=True)
class ActorResult:
    """A seat's part of a trial's result, or its state so far in a trial that has not ended.

    Attributes:
        name: The seat's name.
        actor_class: The name of the seat's actor class.
        implementation: The name of the implementation that played.
        label: What reports call the actor. By default, its implementation.
        total_reward: The seat's return: the sum of its rewards.
        outcome: The seat's win, draw or loss, or None if it has no outcome.
        feedback: The mean of all the feedback that the seat got, weighted by confidence. None if it got none.
        answers: The number of answers that it gave, with the rejected and the unreadable ones.
        rejected: The number of its actions that the environment rejected.
        unreadable: The number of its answers that could not be read.
        timeouts: The number of deadlines that it missed.
        seconds: The time that its answers took, in seconds.
        usage: The sum of each amount that it reported, such as "input_tokens" or "cost".
        dropped: Why the trial went on without this optional actor, or None if it did not.
        observer: True if the seat has no action space.
        open: True if this is an open seat that nobody has joined yet.
        team: The seat's team, or None.
        role: The role that the game dealt the seat, or None.
        weights: The version of weights that played, as `NAME@7`, or None.
        paused_seconds: For how many seconds it had been asked while its clock stood still. They are not in `seconds`.
    """

    name: str
    actor_class: str
    implementation: str
    label: str
    total_reward: float
    outcome: Outcome | None
    feedback: float | None
    answers: int
    rejected: int
    unreadable: int
    timeouts: int
    seconds: float
    usage: Mapping[str, float]
    dropped: End | None
    observer: bool
    open: bool
    team: str | None = None
    role: str | None = None
    weights: str | None = None
    paused_seconds: float = 0.0

    def to_json(self) -> dict[str, Any]:
        """Returns the attributes as a dictionary of JSON values, in which `total_reward` is called "return"."""
        fields = {}
        for name in self.__slots__:
            key = "return" if name == "total_reward" else name
            fields[key] = getattr(self, name)
        fields["dropped"] = end_to_json(self.dropped)
        return fields


@dataclass(frozen=True, slots=True)
class Timing:
    """A breakdown of where a trial's time went, in seconds.

    Attributes:
        total: The time from the trial's start to its end.
        environment: The environment's resets and steps, with their legal actions, texts and images.
        actors: Each seat's own work, by its name. Seats that work at the same time overlap.
        waiting: The waits for participants to connect, for a model's provider, or behind a service's other work.
        trialyard: The rest: routing, encoding, the network, the store, and other trials' share of the orchestrator.
    """

    total: float
    environment: float
    actors: Mapping[str, float]
    waiting: float
    trialyard: float


@dataclass(frozen=True, slots=True)
class TrialInfo:
    """A description of a trial in any state, as it was when it was read. Trialyard makes it, for the client.

    For a trial that has ended, the client gives the subclass `TrialResult`.

    Attributes:
        id: The trial's id.
        state: Whether it is pending, running or ended.
        seed: The trial's seed, with which it can be played again.
        ticks: The number of steps that the environment has taken.
        end: Why the trial ended, or None if it has not.
        info: The `info` of all the environment's steps, merged.
        environment: The game's name, which is the environment's label.
        actors: Each seat's results so far, in seat order.
        properties: The trial's properties, by which it can be found.
        started_at: When the trial started, in UTC.
        ended_at: When the trial ended, in UTC, or None if it has not.
    """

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

    if not TYPE_CHECKING:  # a type checker that saw this method would accept any name as an attribute

        def __getattr__(self, name: str) -> tuple[ActorResult, ...]:
            """Decodes the seats on first use. They are most of the cost of a long list, and are often not read."""
            if name != "actors":
                return object.__getattribute__(self, name)
            actors = tuple(map(_read_actor, self._wire.actors[:]))
            object.__setattr__(self, name, actors)
            return actors

    @property
    def config(self) -> dict[str, Any]:
        """The environment's config and its class's options, as plain data."""
        return json.loads(self._wire.config) if self._wire.config else {}

    @property
    def scores(self) -> dict[str, bool | float]:
        """The scores that a `ToolGame` has given, by name and with the main one first. It may be empty."""
        scores = self.info.get(SCORES)
        if not isinstance(scores, dict):
            return {}
        # Any environment may have put anything under that key.
        return {name: value for name, value in scores.items() if isinstance(value, int | float) and isfinite(value)}

    @property
    def trial_config(self) -> dict[str, Any]:
        """The trial's config, as plain data. It is empty if the trial has none."""
        return json.loads(self._wire.trial_config) if self._wire.trial_config else {}

    @property
    def rollout(self) -> int | None:
        """The number of this trial among several plays of one seed, from 0. None if it is not one of several."""
        return self._wire.rollout if self._wire.HasField("rollout") else None

    @property
    def parent(self) -> str | None:
        """The id of the trial that this one was forked from, or None if it is no fork."""
        return self._wire.parent or None

    @property
    def fork_tick(self) -> int | None:
        """The first tick whose actions are the fork's own, and not its parent's. None if it is no fork."""
        return self._wire.fork_tick if self._wire.parent else None

    @property
    def fork_seed(self) -> int | None:
        """The new seed that a fork was given for its later chance, or None."""
        return self._wire.fork_seed if self._wire.HasField("fork_seed") else None

    @property
    def retry_of(self) -> str | None:
        """The id of the earlier try of this trial's game in an evaluation, or None."""
        return self._wire.retry_of or None

    @property
    def cursor(self) -> str | None:
        """The place from which a live reading goes on after this trial. None unless the trial came from one."""
        return self._wire.cursor or None

    def actor(self, name: str) -> ActorResult:
        """Returns the results of one seat.

        Args:
            name: The seat's name.

        Raises:
            InputError: The trial has no such seat.
        """
        for actor in self.actors:
            if actor.name == name:
                return actor
        raise InputError(f"the trial has no actor '{name}'; {choose_from(name, (actor.name for actor in self.actors))}")

    def to_json(self) -> dict[str, Any]:
        """Returns the trial as a dictionary of JSON values. Only rollouts, forks and retries have keys for those."""
        origin: dict[str, Any] = {}
        if self.rollout is not None:
            origin["rollout"] = self.rollout
        if self.parent:
            origin.update(parent=self.parent, fork_tick=self.fork_tick, fork_seed=self.fork_seed)
        if self.retry_of:
            origin["retry_of"] = self.retry_of
        return {
            "id": self.id,
            "state": self.state,
            "seed": self.seed,
            **origin,
            "ticks": self.ticks,
            "info": self.info,
            "end": end_to_json(self.end),
            "environment": self.environment,
            "config": self.config,
            "trial_config": self.trial_config,
            "actors": [actor.to_json() for actor in self.actors],
            "properties": self.properties,
            "started_at": self.started_at.isoformat(),
            "ended_at": self.ended_at.isoformat() if self.ended_at else None,
        }


@dataclass(frozen=True, slots=True)
class TrialResult(TrialInfo):
    """The result of a trial that has ended, well or badly. Trialyard makes it, for the client.

    Look at `end.ok` to see whether anything went wrong, and at `actor(name)` for a seat's return and outcome.

    Attributes:
        id: The trial's id.
        state: Always "ended".
        seed: The trial's seed, with which it can be played again.
        ticks: The number of steps that the environment took.
        end: Why the trial ended.
        info: The `info` of all the environment's steps, merged.
        environment: The game's name, which is the environment's label.
        actors: Each seat's results, in seat order.
        properties: The trial's properties, by which it can be found.
        started_at: When the trial started, in UTC.
        ended_at: When the trial ended, in UTC.
    """

    end: End
    ended_at: datetime

    @property
    def timing(self) -> Timing | None:
        """A breakdown of the trial's time. None if an older format recorded it, or it was lost with its process."""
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
    """A description of a service that is connected to the orchestrator.

    Attributes:
        name: The name that the service gave itself, for lists and errors.
        endpoint: The endpoint by which a trial's parameters can name this very service.
        environments: The names of the environments that it offers.
        actors: The names of the actors that it offers.
        load: The number of environment and actor instances that it is running.
        draining: True if it is finishing its trials, and takes no new ones.
        stalled: True if some code is keeping it busy. It then gets new trials only if no replica can take them.
    """

    name: str
    endpoint: str
    environments: tuple[str, ...]
    actors: tuple[str, ...]
    load: int
    draining: bool
    stalled: bool


def end_to_json(end: End | None) -> dict[str, Any] | None:
    """Returns an end as JSON values, with `cause` and `scored` only if they are set."""
    if end is None:
        return None
    cause = {"cause": end.cause} if end.cause else {}
    scored = {"scored": True} if end.scored else {}
    return {"reason": end.reason, "actor": end.actor, "detail": end.detail, **cause, **scored}


def _read_actor(actor: pb.ActorInfo) -> ActorResult:
    return ActorResult(
        name=actor.name,
        actor_class=actor.actor_class,
        implementation=actor.implementation,
        label=actor.label,
        total_reward=actor.total_reward,
        outcome=OUTCOMES.get(actor.outcome),
        feedback=actor.feedback if actor.feedback_confidence else None,
        answers=actor.answers,
        rejected=actor.rejected,
        unreadable=actor.unreadable,
        timeouts=actor.timeouts,
        seconds=actor.seconds,
        usage=dict(sorted(actor.usage.items())) if actor.usage else {},
        dropped=read_end(actor.dropped) if actor.HasField("dropped") else None,
        observer=actor.observer,
        open=actor.open,
        team=actor.team or None,
        role=actor.role or None,
        weights=actor.weights or None,
        paused_seconds=actor.paused_seconds,
    )


def read_trial(trial: pb.TrialInfo) -> TrialInfo:
    """Converts a trial from its wire form, to a `TrialResult` if it has ended."""
    has_ended = trial.state == pb.TRIAL_STATE_ENDED
    kind: Any = TrialResult if has_ended else TrialInfo
    result: TrialInfo = kind(
        id=trial.id,
        state=STATES[trial.state],
        seed=trial.seed,
        ticks=trial.ticks,
        end=read_end(trial.end) if has_ended else None,
        info=json.loads(trial.info) if trial.info else {},
        environment=trial.environment,
        actors=(),
        properties=_shown(trial.properties) if trial.properties else {},
        started_at=datetime.fromtimestamp(trial.started_at, UTC),
        ended_at=datetime.fromtimestamp(trial.ended_at, UTC) if has_ended else None,
        _wire=trial,
    )
    object.__delattr__(result, "actors")  # so that `__getattr__` decodes them on first use
    return result


def _shown(properties: Mapping[str, str]) -> dict[str, str]:
    """Returns a trial's properties, without the fingerprints that are only for resuming its run."""
    shown = dict(properties)
    shown.pop(FINGERPRINTS, None)
    return shown


def fingerprints_in(trial: TrialInfo) -> dict[str, str] | None:
    """Returns the digests of the options and code that a run's trial was played with, if it has any."""
    properties = wire_of(trial).properties
    return json.loads(properties[FINGERPRINTS]) if FINGERPRINTS in properties else None


def ends_in(trial: TrialInfo) -> list[End]:
    """Returns a trial's own end, if it has ended, and the ends of the seats that it went on without."""
    ends = [trial.end] if trial.end else []
    return ends + [actor.dropped for actor in trial.actors if actor.dropped]


def was_stopped(trial: TrialInfo) -> bool:
    """Returns whether the cost limit stopped a trial, or even one of its seats, such as its judge."""
    return any(end.cause == MAX_COST for end in ends_in(trial))


def fault_of(trial: TrialInfo, actor: ActorResult) -> EndReason | None:
    """Returns the seat's own fault, if one ended the trial or made it go on without the seat, and so lost it."""
    for end in (trial.end, actor.dropped):
        if end and end.actor == actor.name and counted_as(end) in OWN_FAULTS:
            return end.reason
    return None


def has_scored_failure(trial: TrialResult, actor: ActorResult) -> bool:
    """Returns whether a seat's failure ended a trial that was then scored as it stood. That is no fault."""
    return trial.end.scored and trial.end.actor == actor.name


def permanent_outage(trial: TrialResult) -> End | None:
    """Returns the permanent outage that a trial met, which stops its run. A dropped seat's outage counts too."""
    if trial.end.permanent:
        return trial.end
    for actor in trial.actors:
        if actor.dropped and actor.dropped.permanent:
            return actor.dropped
    return None


def simulated_seats(trial: TrialInfo) -> list[str]:
    """Returns the names of the seats that are part of the task, as a simulated user is."""
    return [actor.name for actor in wire_of(trial).actors if actor.simulated]


def wire_of(trial: TrialInfo) -> pb.TrialInfo:
    """Returns a trial's wire form, which also has the fields that are not part of the public API."""
    return trial._wire
