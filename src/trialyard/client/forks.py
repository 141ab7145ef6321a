"""Makes the parameters of forks from their parent's record."""

import dataclasses
import json
from collections.abc import Iterable, Mapping, Sequence
from contextlib import aclosing
from typing import Any, Self

from trialyard import pb
from trialyard.client.history import check_recorded, spec_of
from trialyard.client.results import TrialInfo, read_trial, wire_of
from trialyard.client.session import ClientSession
from trialyard.core.contract import FROM_VECTOR, NOT_REPLAYABLE
from trialyard.core.params import ATTACHED, check_seed
from trialyard.core.participants import OPEN_SEAT
from trialyard.errors import InputError
from trialyard.spec.notation import with_recorded_options
from trialyard.spec.params import GROUP, ForkParams, TrialParams, classes_of
from trialyard.spec.participants import (
    ActorParams,
    EnvironmentParams,
    Implementation,
    ParticipantParams,
    encode_setting,
    is_local,
)
from trialyard.spec.spaces.space import Space
from trialyard.spec.spec import CompiledSpec
from trialyard.spec.spec_file import TIMEOUTS

PARENT = "parent"  # the property by which a trial's forks are found
Actors = Mapping[str, Implementation] | Sequence[Implementation | None]


@dataclasses.dataclass(frozen=True)
class Forks:
    """Makes the parameters for any number of forks of one trial, all with the same participants."""

    parent: TrialInfo
    params: TrialParams

    @classmethod
    async def of(
        cls, session: ClientSession, trial_id: str, actors: Actors, environment: Implementation | None
    ) -> Self:
        """Reads a trial's recorded parameters, and puts in the actors and the environment that replace its own.

        The others that ran in a client's process are looked for in this one. Raises InputError if the trial cannot be
        forked.
        """
        parent = read_trial(await session.api.call("GetTrial", pb.TrialId(id=trial_id)))
        if wire_of(parent).from_vector:
            raise InputError(f"trial '{trial_id}' cannot be forked: {FROM_VECTOR}")
        if wire_of(parent).unreplayable:
            raise InputError(f"trial '{trial_id}' cannot be forked: {NOT_REPLAYABLE}")
        async with aclosing(session.record(trial_id)) as parts:
            heading = await anext(parts)
            check_recorded(heading)
        if not heading.HasField("spec"):
            raise InputError(f"trial '{trial_id}' never reached its environment, so there is nothing to fork")
        params = _params_in(heading, parent)
        trusted = session.trusts(parent)
        if environment is not None:
            params = _with_environment(params, environment, heading.params.environment, trusted=trusted)
        elif _would_run_here(params.environment):
            local = await session.hosting.find(params.environment, heading.params.environment, trusted=trusted)
            params = params.replace(environment=local)
        seated = list(params.with_actors(*_in_seat_order(actors, parent)).actors)
        for index, (actor, recorded) in enumerate(zip(seated, heading.params.actors, strict=True)):
            if actor is params.actors[index] and _would_run_here(actor):
                seated[index] = await session.hosting.find(actor, recorded, trusted=trusted)
        return cls(parent, params.replace(actors=tuple(seated)))

    def at(
        self, tick: int, actions: Mapping[str, Any], seed: int | None, max_steps: int | None = None, **changes: Any
    ) -> ForkParams:
        """Returns the parameters of a fork at `tick`, in which `actions` are played and chance follows from `seed`.

        With no `max_steps`, the fork has the parent's. `changes` replace other fields, except that `properties` are
        added to the fork's own.
        """
        if not (hasattr(tick, "__index__") and 0 <= tick < 2**63):
            raise InputError(f"a tick is a whole number of 0 or more, not {tick!r}")
        if not (isinstance(actions, Mapping) and isinstance(seed, int | None)):
            raise InputError("a fork's actions are a mapping from seats to moves, and its seed is a whole number")
        check_seed(seed or 0)
        fork = pb.Fork(parent=self.parent.id, tick=int(tick), seed=seed)
        for name, move in actions.items():
            if move is None:
                raise InputError(f"the move of '{name}' is None: leave the seat out, and its actor plays")
            fork.actions[name] = encode_setting(self.action_space(name), move, f"the move of '{name}'")
        properties = {PARENT: self.parent.id, GROUP: f"{self.parent.id}@{tick}", **changes.pop("properties", {})}
        changes["max_steps"] = self.params.max_steps if max_steps is None else max_steps
        fields = {**vars(self.params), **changes, "properties": properties}
        return ForkParams(**fields, fork=fork)

    @property
    def open_seats(self) -> list[str]:
        """The names of the seats that would wait for someone to join them."""
        return [actor.name for actor in self.params.actors if actor.endpoint == OPEN_SEAT]

    def action_space(self, name: str) -> Space:
        """Returns a seat's action space. Raises InputError for an observer or an unknown name."""
        classes = classes_of(self.params)
        seat = self.parent.actor(name)
        space = classes[seat.name].action_space
        if space is None:
            raise InputError(f"'{name}' is an observer, and makes no moves")
        return space


def _would_run_here(recorded: ParticipantParams) -> bool:
    """Returns whether a recorded participant ran in a client's process, or has a name that this one would run.

    Whoever can start a trial or offer a service can put such a name, like `harness:COMMAND`, in a record.
    """
    return recorded.endpoint.startswith(ATTACHED) or is_local(recorded)


def _with_environment(
    params: TrialParams, what: Implementation, recorded: pb.ParticipantParams, *, trusted: bool
) -> TrialParams:
    """Puts in an environment that the user has named. A class is also given the recorded arguments.

    A function, or a service, has made its own choice of arguments.
    """
    named = params.with_environment(what).environment
    if is_local(named) and isinstance(what, str | type):
        options = with_recorded_options(named.options, recorded, trusted=trusted, named=named.implementation)
        named = dataclasses.replace(named, options=options)
    return params.replace(environment=named)


def _in_seat_order(actors: Actors, parent: TrialInfo) -> list[Implementation | None]:
    """Returns the replacements for a fork's actors in seat order, with None for a seat that keeps its actor."""
    if isinstance(actors, Mapping):
        chosen = {parent.actor(name).name: what for name, what in actors.items()}  # which refuses an unknown name
        return [chosen.get(actor.name) for actor in parent.actors]
    if isinstance(actors, str) or not isinstance(actors, Iterable):  # a single actor, for the first seat
        return [actors]
    return list(actors)


def _params_in(heading: pb.RecordPart, parent: TrialInfo) -> TrialParams:
    """Rebuilds a trial's parameters from the first part of its record, without its id, seed or properties."""
    wire = heading.params
    spec = spec_of(heading.spec.SerializeToString())
    return TrialParams(
        spec=spec.public,
        environment=EnvironmentParams(**_participant(wire.environment, spec.environment_config)),
        actors=tuple(
            _actor(recorded, played.label, played.weights, spec)
            for recorded, played in zip(wire.actors, parent.actors, strict=True)
        ),
        trial_config=spec.trial_config.decode(wire.trial_config) if spec.trial_config else None,
        rollout=parent.rollout,
        forfeit_reward=wire.forfeit_reward if wire.HasField("forfeit_reward") else None,
        max_steps=wire.max_steps,
        max_inactivity=wire.max_inactivity,
        reconnect_timeout=wire.reconnect_timeout,
    )


def _actor(wire: pb.ParticipantParams, label: str, weights: str | None, spec: CompiledSpec) -> ActorParams:
    """Rebuilds a seat's parameters from the record, with the label and the weights that its result has."""
    kind = spec.actor_class(wire.actor_class)
    common = _participant(wire, kind.config_space)
    if weights:
        common["label"] = label  # the result's label names the version that played
    has_default = wire.HasField("default_action")
    return ActorParams(
        **common,
        actor_class=wire.actor_class,
        optional=wire.optional,
        default_action=kind.action_space.decode(wire.default_action) if kind.action_space and has_default else None,
        team=wire.team or None,
        weights=weights,
    )


def _participant(wire: pb.ParticipantParams, config_space: Space | None) -> dict[str, Any]:
    """Returns the recorded fields that an environment's and an actor's parameters have in common."""
    return {
        "name": wire.name,
        "implementation": wire.implementation,
        "endpoint": wire.endpoint,
        "label": wire.label,
        **{name: getattr(wire, name) for name in TIMEOUTS if wire.HasField(name)},
        "config": config_space.decode(wire.config) if config_space and wire.HasField("config") else None,
        "options": json.loads(wire.options or "{}"),
    }
