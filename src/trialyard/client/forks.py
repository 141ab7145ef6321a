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
from trialyard.core.contract import NOT_REPLAYABLE
from trialyard.core.params import ATTACHED, check_seed
from trialyard.core.participants import OPEN_SEAT
from trialyard.errors import InputError
from trialyard.spec.notation import with_recorded_options
from trialyard.spec.params import GROUP, ForkParams, TrialParams, classes_of
from trialyard.spec.participants import ActorParams, EnvironmentParams, Implementation, encode_setting, is_local
from trialyard.spec.spaces.space import Space
from trialyard.spec.spec import CompiledSpec
from trialyard.spec.spec_file import TIMEOUTS

PARENT = "parent"  # the property by which a trial's forks are found
Actors = Mapping[str, Implementation] | Sequence[Implementation | None]


@dataclasses.dataclass(frozen=True)
class Forks:
    """Forks of one trial, with one set of participants."""

    parent: TrialInfo
    params: TrialParams

    @classmethod
    async def of(
        cls, session: ClientSession, trial_id: str, actors: Actors, environment: Implementation | None
    ) -> Self:
        parent = read_trial(await session.api.call("GetTrial", pb.TrialId(id=trial_id)))
        if wire_of(parent).unreplayable:
            raise InputError(f"trial '{trial_id}' cannot be forked: {NOT_REPLAYABLE}")
        async with aclosing(session.record(trial_id)) as parts:
            check_recorded(heading := await anext(parts))
        if not heading.HasField("spec"):
            raise InputError(f"trial '{trial_id}' never reached its environment, so there is nothing to fork")
        params, trusted = _params_in(heading, parent), session.trusts(parent)
        if environment is not None:
            params = _with_environment(params, environment, heading.params.environment)
        elif params.environment.endpoint.startswith(ATTACHED):
            found = await session.hosting.find(params.environment, heading.params.environment, trusted=trusted)
            params = params.replace(environment=found)
        seated = list(params.with_actors(*_in_seat_order(actors, parent)).actors)
        for index, (actor, recorded) in enumerate(zip(seated, heading.params.actors, strict=True)):
            if actor.endpoint.startswith(ATTACHED):
                seated[index] = await session.hosting.find(actor, recorded, trusted=trusted)
        return cls(parent, params.replace(actors=tuple(seated)))

    def at(
        self, tick: int, actions: Mapping[str, Any], seed: int | None, max_steps: int | None = None, **changes: Any
    ) -> ForkParams:
        """With no `max_steps`, it has the parent's."""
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
        return ForkParams(**{**vars(self.params), **changes, "properties": properties}, fork=fork)

    @property
    def open_seats(self) -> list[str]:
        return [actor.name for actor in self.params.actors if actor.endpoint == OPEN_SEAT]

    def action_space(self, name: str) -> Space:
        if (space := classes_of(self.params)[self.parent.actor(name).name].action_space) is None:
            raise InputError(f"'{name}' is an observer, and makes no moves")
        return space


def _with_environment(params: TrialParams, what: Implementation, recorded: pb.ParticipantParams) -> TrialParams:
    """Puts in an environment that is named by hand. A function, or a service, has made its own choice of arguments."""
    named = params.with_environment(what).environment
    if is_local(named) and isinstance(what, str | type):
        named = dataclasses.replace(named, options=with_recorded_options(named.options, recorded))
    return params.replace(environment=named)


def _in_seat_order(actors: Actors, parent: TrialInfo) -> list[Implementation | None]:
    if not isinstance(actors, Mapping):
        return [actors] if isinstance(actors, str) or not isinstance(actors, Iterable) else list(actors)
    chosen = {parent.actor(name).name: what for name, what in actors.items()}
    return [chosen.get(actor.name) for actor in parent.actors]


def _params_in(heading: pb.RecordPart, parent: TrialInfo) -> TrialParams:
    wire, spec = heading.params, spec_of(heading.spec.SerializeToString())
    return TrialParams(
        spec=spec.public,
        environment=EnvironmentParams(**_participant(wire.environment, spec.environment_config)),
        actors=tuple(
            _actor(one, played.label, played.weights, spec)
            for one, played in zip(wire.actors, parent.actors, strict=True)
        ),
        trial_config=spec.trial_config.decode(wire.trial_config) if spec.trial_config else None,
        rollout=parent.rollout,
        forfeit_reward=wire.forfeit_reward if wire.HasField("forfeit_reward") else None,
        **{name: getattr(wire, name) for name in ("max_steps", "max_inactivity", "reconnect_timeout")},
    )


def _actor(wire: pb.ParticipantParams, label: str, weights: str | None, spec: CompiledSpec) -> ActorParams:
    kind = spec.actor_class(wire.actor_class)
    common = _participant(wire, kind.config_space)
    common["label"] = label if weights else wire.label  # which names the version that played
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
    return {
        **{name: getattr(wire, name) for name in ("name", "implementation", "endpoint", "label")},
        **{name: getattr(wire, name) for name in TIMEOUTS if wire.HasField(name)},
        "config": config_space.decode(wire.config) if config_space and wire.HasField("config") else None,
        "options": json.loads(wire.options or "{}"),
    }
