"""Turns an evaluation's schedule into trials."""

import dataclasses
import json
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from trialyard.core.seeds import trial_seed
from trialyard.evaluation.planning.fixed import Fixed, seated
from trialyard.evaluation.planning.probe import Deal, Sides
from trialyard.evaluation.schedule import Match, Schedule
from trialyard.evaluation.tasks.task_set import Task
from trialyard.record.run_properties import FINGERPRINTS, FIXED, PLAYERS, REPORTING, RUN, SETTINGS, TASK
from trialyard.runtime.names.resolve import name_of
from trialyard.runtime.resuming.fingerprints import Fingerprints
from trialyard.spec.params import RetryParams, TrialParams
from trialyard.spec.participants import ActorParams, Implementation


class Agents:
    def __init__(self, fixed: Fixed, agents: Sequence[Implementation]) -> None:
        seats = fixed.contested
        self.everywhere = [seated(fixed.params, agent, seats) for agent in agents]
        """For each agent, the parameters with it in every contested seat."""
        self.samples = [next(one for one in params.actors if one.name == seats[0]) for params in self.everywhere]
        """Each agent in the first of those."""
        self.labels = numbered([one.label or name_of(one.implementation) or one.endpoint for one in self.samples])


def numbered(names: Sequence[str]) -> list[str]:
    """Tells equal names apart: the second is NAME#2."""
    seen = Counter[str]()
    distinct = []
    for name in names:
        seen[name] += 1
        distinct.append(name if seen[name] == 1 else f"{name}#{seen[name]}")
    return distinct


class Try(NamedTuple):
    match: Match
    attempt: int
    earlier: str | None
    """The id of the game's last try."""


@dataclass(frozen=True)
class Plan:
    schedule: Schedule
    fixed: Fixed
    agents: Agents
    tasks: Sequence[Task]
    sides: Sides | None
    """None if the game deals its teams, and so they differ from seed to seed."""
    settings: Mapping[str, Any]
    fingerprints: Fingerprints

    @property
    def samples(self) -> list[TrialParams]:
        """Returns trials that have all of the run's participants between them."""
        return [*self.agents.everywhere, *self.fixed.teams.values()]

    def game_for(self, match: Match) -> TrialParams:
        """Returns a game with its task and seed, and whoever its own actors are."""
        params = self.tasks[match.block].params if self.tasks else self.fixed.params
        return params.replace(seed=trial_seed(self.schedule.seed, match.draw))

    def reported_with(self, match: Match) -> dict[str, str]:
        """Returns the properties by which a game is reported, which a resumed run may change."""
        reporting = dataclasses.asdict(self.schedule.reporting)
        properties = {
            REPORTING: json.dumps({key: value for key, value in reporting.items() if value not in (None, ())})
        }
        groups = self.tasks[match.block].groups if self.tasks else {}
        return properties | {f"{TASK}.{column}": value for column, value in groups.items()}

    def trials_for(self, tries: Sequence[Try], deals: Mapping[int, Deal]) -> Iterator[TrialParams]:
        """Yields a trial for each try. `deals` has the sides by draw, if the game deals them."""
        schedule = self.schedule
        common = {
            **self.fixed.params.properties,
            RUN: schedule.name,
            SETTINGS: json.dumps(self.settings),
            FINGERPRINTS: json.dumps(self.fingerprints),
        }
        for match, attempt, earlier in tries:
            deal = Deal(self.sides, {}) if self.sides else deals[match.draw]
            properties = common | self.reported_with(match)
            properties[PLAYERS] = " vs ".join(
                schedule.labels[one] for one in match.pairing or sorted(set(match.assignment))
            )
            if self.tasks:
                properties[TASK] = self.tasks[match.block].id
            if schedule.fixed:
                properties[FIXED] = json.dumps([*self.fixed.seats, *deal.fixed])
            trial = self.game_for(match).replace(
                id=f"{schedule.name}-{match.number}-{attempt}", actors=self._actors(match, deal), properties=properties
            )
            yield RetryParams(**vars(trial), retry_of=earlier) if earlier else trial

    def _actors(self, match: Match, deal: Deal) -> tuple[ActorParams, ...]:
        chosen = {seat: agent for side, agent in zip(deal.sides, match.assignment, strict=True) for seat in side}
        actors = list(self.fixed.params.actors)
        for index, actor in enumerate(actors):
            if (agent := chosen.get(actor.name)) is not None:
                own = self.agents.everywhere[agent].actors[index]
                actors[index] = dataclasses.replace(own, label=self.schedule.labels[agent])
            elif actor.name in deal.fixed:
                actors[index] = self.fixed.teams[deal.fixed[actor.name]].actors[index]
        return tuple(actors)
