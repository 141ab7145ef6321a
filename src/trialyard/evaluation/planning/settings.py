"""States the settings that decide an evaluation's results, and checks a resumed run against its stored trials."""

import hashlib
import json
import re
from collections.abc import Mapping, Sequence
from typing import Any

from trialyard.client.results import TrialInfo, fingerprints_in
from trialyard.errors import InputError
from trialyard.evaluation.planning.fixed import Fixed
from trialyard.evaluation.planning.plan import Agents, Plan, numbered
from trialyard.evaluation.schedule import MIXED, Schedule
from trialyard.evaluation.tasks.task_set import Task
from trialyard.record.run_properties import SETTINGS
from trialyard.runtime.resuming.fingerprints import changes
from trialyard.spec.notation import without_secrets
from trialyard.spec.params import TrialParams, params_to_wire, portable
from trialyard.spec.participants import ActorParams, ParticipantParams, name_of
from trialyard.spec.spec import compiled

DEALT = "dealt by the game"  # the setting "teams", where the game deals them
# How a change is told of the settings whose digests would mean nothing to the user.
_CHANGES = {"game": "the game or its config has changed", "task_file": "the task file has changed"}


def settings_of(
    schedule: Schedule, fixed: Fixed, agents: Agents, tasks: Sequence[Task], *, is_dealt: bool
) -> dict[str, Any]:
    """Returns the settings that are stored with a run's trials. Options and code have fingerprints instead."""
    # A key is left out where it does not apply, so that the settings of runs stored without it still match.
    optional = {
        "teams": DEALT if is_dealt else {actor.name: actor.team for actor in fixed.params.actors if actor.team},
        "sides": schedule.sides if schedule.sides != len(schedule.seats) else None,
        "tables": schedule.tables if schedule.tables == MIXED else None,
        "tasks": schedule.tasks,
        "task_file": _digest([[task.id, task.cells] for task in tasks]) if tasks else None,
        "repeats": schedule.repeats if tasks else None,
        "fixed": list(schedule.fixed),
        "fixed_teams": {name: _actors_digest(params, schedule) for name, params in fixed.teams.items()},
    }
    return {
        "game": _game_digest(agents.everywhere[0], schedule),
        "actors": [
            f"{label} {_actors_digest(params, schedule)}"
            for label, params in zip(schedule.labels, agents.everywhere, strict=True)
        ],
        "max_steps": fixed.params.max_steps,
        "trials": schedule.trials,
        "seed": schedule.seed,
        "versus": schedule.versus,
        "baseline": schedule.baseline,
        "stop_early": schedule.stop_early,
        "by_return": schedule.by_return,
        # The margin decides where a sequential run stops; otherwise it is only applied to the results.
        "gate": schedule.reporting.gate if schedule.stop_early else None,
        **{name: value for name, value in optional.items() if value},
    }


def participants_of(fixed: Fixed, agents: Agents) -> dict[str, ParticipantParams]:
    """Returns each of a run's participants once, by a name that a change of its options leaves as it is."""
    contested = fixed.contested
    participants: dict[str, ParticipantParams] = {"the game": fixed.params.environment}
    names = numbered([_without_options(label) for label in agents.labels])
    for name, actor in zip(names, agents.samples, strict=True):
        participants[f"'{name}'"] = actor
    for actor in fixed.params.actors:
        if actor.name not in contested:
            participants[f"the seat '{actor.name}'"] = actor
    for team, params in fixed.teams.items():
        participants[f"the team '{team}'"] = next(actor for actor in params.actors if actor.name in contested)
    return participants


def check_unchanged(plan: Plan, latest: TrialInfo, *, allow_changes: bool) -> None:
    """Refuses to resume a run with anything but what its latest trial was played with, and names what differs."""
    stored = json.loads(latest.properties[SETTINGS])
    now = dict(plan.settings)
    changed_code = []
    if (before := fingerprints_in(latest)) is not None:
        changed_code = [f"{what} has changed" for what in changes(before, plan.fingerprints)]
    else:
        now |= _as_format_2_had_them(plan, stored)
    changed_keys = [key for key in {**now, **stored} if stored.get(key) != now.get(key)]
    # Not even --allow-changes lets these change.
    blocking = [key for key in changed_keys if not _keeps_the_schedule(key, stored, now, plan=plan, latest=latest)]
    if blocking or ((changed_keys or changed_code) and not allow_changes):
        differences = [
            _CHANGES.get(key) or f"{key} was {stored.get(key)} and is now {now.get(key)}" for key in changed_keys
        ]
        remedy = "Choose another name" + ("" if blocking else ", or give --allow-changes to go on even so")
        raise InputError(
            f"the run '{plan.schedule.name}' has other settings: {'; '.join([*changed_code, *differences])}. {remedy}"
        )


def _keeps_the_schedule(
    key: str, stored: Mapping[str, Any], now: Mapping[str, Any], *, plan: Plan, latest: TrialInfo
) -> bool:
    """Returns whether a changed setting leaves the same games, between the same agents, to be played."""
    if key == "game":
        return [actor.name for actor in latest.actors] == [actor.name for actor in plan.fixed.params.actors]
    if key == "actors":
        return list(map(_without_options, _labels_in(stored))) == list(map(_without_options, _labels_in(now)))
    if key == "baseline" and stored[key] and now[key]:
        return _labels_in(stored).index(stored[key]) == _labels_in(now).index(now[key])
    return key == "fixed_teams" and stored.get(key, {}).keys() == now.get(key, {}).keys()


def _labels_in(settings: Mapping[str, Any]) -> list[str]:
    """Returns the agents' labels, without the digests that follow them in the settings."""
    return [entry.rpartition(" ")[0] for entry in settings["actors"]]


def _without_options(label: str) -> str:
    """Returns a label without its `?options`, or the `#2` that tells it from an equal label."""
    return re.sub(r"\?.*|#\d+$", "", label)


def _game_digest(params: TrialParams, schedule: Schedule, *, with_options: bool = False) -> str:
    """Returns a digest of the game and its uncontested seats, without what varies or is a setting of its own."""
    wire = params_to_wire(params, lambda participant: ("", name_of(participant.implementation)))
    for actor in wire.actors:
        if actor.name in schedule.seats:
            actor.Clear()
    wire.environment.ClearField("unrecorded_options")
    wire.environment.ClearField("registered_by")
    if not with_options:
        wire.environment.ClearField("options")
    for name in ("id", "seed", "max_steps", "reconnect_timeout", "properties"):
        wire.ClearField(name)
    return _digest([compiled(params.spec).game_id, wire.SerializeToString(deterministic=True).hex()])


def _actors_digest(params: TrialParams, schedule: Schedule, *, with_options: bool = False) -> str:
    """Returns a digest of the actors in the contested seats."""

    def identity(actor: ActorParams) -> list[Any]:
        plain = portable(actor)
        options = [without_secrets(plain.options), plain.options.get("base_url")] if with_options else []
        where = [name_of(plain.implementation), plain.endpoint]
        weights = [plain.weights] if plain.weights else []
        return [*where, *options, plain.config, plain.response_timeout, plain.optional, *weights]

    return _digest([identity(actor) for actor in params.actors if actor.name in schedule.seats])


def _as_format_2_had_them(plan: Plan, stored: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the plan's digests as the store's format 2 had them: with no fingerprints, they covered the options."""
    schedule = plan.schedule
    everywhere = plan.agents.everywhere
    # A forfeit_reward of 0 was then the same as none, and TextArena's games were given -1.
    given = everywhere[0].forfeit_reward
    rewards = [None, -1] if given is None else [given or None]
    games = [
        _game_digest(everywhere[0].replace(forfeit_reward=reward), schedule, with_options=True) for reward in rewards
    ]
    return {
        "game": stored["game"] if stored["game"] in games else games[0],
        "actors": [
            f"{label} {_actors_digest(params, schedule, with_options=True)}"
            for label, params in zip(schedule.labels, everywhere, strict=True)
        ],
    }


def _digest(value: Any) -> str:
    text = json.dumps(value, sort_keys=True, default=lambda other: type(other).__name__)
    return hashlib.sha256(text.encode()).hexdigest()[:8]
