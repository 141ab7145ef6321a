"""Turns an evaluation's schedule into trials."""

import dataclasses
import hashlib
import json
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from trialyard.core.seeds import trial_seed
from trialyard.evaluation.schedule import MIXED, PLAYERS, REPORTING, RUN, SETTINGS, TASK, Schedule, Slot
from trialyard.evaluation.tasks import Task
from trialyard.launch.resolve import name_of
from trialyard.launch.targets import players
from trialyard.spec.notation import without_secrets
from trialyard.spec.params import TrialParams, params_to_wire, portable
from trialyard.spec.participants import Implementation
from trialyard.spec.spec import compiled

Sides = Sequence[Sequence[str]]
"""The seats of each."""
DEALT = "dealt by the game"


class Agents:
    def __init__(self, params: TrialParams, agents: Sequence[Implementation]) -> None:
        seats = players(params)
        self.everywhere = [
            params.with_actors(*(agent if a.name in seats else None for a in params.actors)) for agent in agents
        ]
        """For each agent, the parameters with it in every player's seat."""
        self.labels, seen = list[str](), Counter[str]()
        for actor in (next(a for a in one.actors if a.name == seats[0]) for one in self.everywhere):
            label = actor.label or name_of(actor.implementation) or actor.endpoint
            seen[label] += 1
            self.labels.append(label if seen[label] == 1 else f"{label}#{seen[label]}")


@dataclass(frozen=True)
class Plan:
    schedule: Schedule
    params: TrialParams
    agents: Agents
    tasks: Sequence[Task]
    sides: Sides | None
    """None if the game deals its teams, and so they differ from seed to seed."""

    @cached_property
    def settings(self) -> dict[str, Any]:
        """All that decides the results. It is stored with each trial, so that a resumed run can be held to it."""
        schedule, everywhere = self.schedule, self.agents.everywhere
        wire = params_to_wire(everywhere[0], lambda participant: ("", name_of(participant.implementation)))
        for actor in wire.actors:
            if actor.name in schedule.seats:
                actor.Clear()
        wire.environment.ClearField("unrecorded_options")
        for name in ("id", "seed", "max_steps", "reconnect_timeout", "properties"):
            wire.ClearField(name)
        # The first release had none of these, and its runs must still resume.
        newer = {
            "teams": DEALT if self.sides is None else {one.name: one.team for one in self.params.actors if one.team},
            "sides": schedule.sides if schedule.sides != len(schedule.seats) else None,
            "tables": schedule.tables if schedule.tables == MIXED else None,
            "tasks": schedule.tasks,
            "task_file": self.tasks and _digest([[task.id, task.cells] for task in self.tasks]),
            "repeats": self.tasks and schedule.repeats,
        }
        return {
            "game": _digest([compiled(self.params.spec).game_id, wire.SerializeToString(deterministic=True).hex()]),
            "actors": [
                f"{label} {_digest([_identity(a) for a in params.actors if a.name in schedule.seats])}"
                for label, params in zip(schedule.labels, everywhere, strict=True)
            ],
            "max_steps": self.params.max_steps,
            **{
                name: getattr(schedule, name)
                for name in ("trials", "seed", "versus", "baseline", "stop_early", "by_return")
            },
            # The margin decides where a sequential run stops; otherwise it is only applied to the results.
            "gate": schedule.reporting.gate if schedule.stop_early else None,
            **{name: value for name, value in newer.items() if value},
        }

    def game_for(self, slot: Slot) -> TrialParams:
        """With its task and seed, and whoever the game's own actors are."""
        params = self.tasks[slot.block].params if self.tasks else self.params
        return params.replace(seed=trial_seed(self.schedule.seed, slot.draw))

    def trials_for(self, tries: Sequence[tuple[Slot, int]], deals: Mapping[int, Sides]) -> Iterator[TrialParams]:
        """`deals` has the sides by draw, if the game deals them."""
        schedule, labels = self.schedule, self.schedule.labels
        common = {RUN: schedule.name, SETTINGS: json.dumps(self.settings)}
        if reporting := {k: v for k, v in dataclasses.asdict(schedule.reporting).items() if v not in (None, ())}:
            common[REPORTING] = json.dumps(reporting)
        for slot, attempt in tries:
            sides = zip(self.sides or deals[slot.draw], slot.lineup, strict=True)
            chosen = {seat: agent for side, agent in sides for seat in side}
            actors = [
                dataclasses.replace(
                    self.agents.everywhere[chosen[one.name]].actors[index], label=labels[chosen[one.name]]
                )
                if one.name in chosen
                else one
                for index, one in enumerate(self.params.actors)
            ]
            own = {PLAYERS: " vs ".join(labels[agent] for agent in slot.pairing or sorted(set(slot.lineup)))}
            if task := self.tasks[slot.block] if self.tasks else None:
                own |= {TASK: task.id, **{f"{TASK}.{column}": value for column, value in task.groups.items()}}
            yield self.game_for(slot).replace(
                id=f"{schedule.name}-{slot.number}-{attempt}",
                actors=tuple(actors),
                properties={**self.params.properties, **common, **own},
            )


def _identity(actor: Any) -> list[Any]:
    plain = portable(actor)
    return [
        name_of(plain.implementation),
        plain.endpoint,
        without_secrets(plain.options),
        plain.options.get("base_url"),  # kept out of records, but another server is another agent
        plain.config,
        plain.response_timeout,
        plain.optional,
        *filter(None, [plain.weights]),
    ]


def _digest(value: Any) -> str:
    return hashlib.sha256(
        json.dumps(value, sort_keys=True, default=lambda other: type(other).__name__).encode()
    ).hexdigest()[:8]
