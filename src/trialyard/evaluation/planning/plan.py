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
from trialyard.runtime.resuming.fingerprints import Fingerprints
from trialyard.spec.params import RetryParams, TrialParams
from trialyard.spec.participants import ActorParams, Implementation, name_of


class Agents:
    """The agents that a run compares, each seated in the game."""

    def __init__(self, fixed: Fixed, agents: Sequence[Implementation]) -> None:
        seats = fixed.contested
        self.everywhere = [seated(fixed.params, agent, seats) for agent in agents]
        """For each agent, the game with that agent in every contested seat."""
        self.samples = [next(actor for actor in params.actors if actor.name == seats[0]) for params in self.everywhere]
        """Each agent's parameters in the first contested seat."""
        names = [actor.label or name_of(actor.implementation) or actor.endpoint for actor in self.samples]
        self.labels = numbered(names)


def numbered(names: Sequence[str]) -> list[str]:
    """Tells equal names apart by numbering them: the second is NAME#2."""
    seen = Counter[str]()
    distinct = []
    for name in names:
        seen[name] += 1
        distinct.append(name if seen[name] == 1 else f"{name}#{seen[name]}")
    return distinct


class Try(NamedTuple):
    """A try of a match that is about to be played."""

    match: Match
    attempt: int
    """The try's number within its match, from 0."""
    earlier: str | None
    """The id of the match's last try, from which this one goes on."""


@dataclass(frozen=True)
class Plan:
    """All that is needed to make a run's trials: its schedule, its game, and who plays."""

    schedule: Schedule
    fixed: Fixed
    agents: Agents
    tasks: Sequence[Task]
    sides: Sides | None
    """The sides that agents fill, or None if the game deals its teams, so that they differ from seed to seed."""
    settings: Mapping[str, Any]
    """The settings that are stored with each trial, and that a resumed run must repeat."""
    fingerprints: Fingerprints

    @property
    def samples(self) -> list[TrialParams]:
        """Some trials that have all of the run's participants between them."""
        return [*self.agents.everywhere, *self.fixed.teams.values()]

    def game_for(self, match: Match) -> TrialParams:
        """Returns a match's game with its task and seed, before the agents are seated."""
        params = self.tasks[match.block].params if self.tasks else self.fixed.params
        return params.replace(seed=trial_seed(self.schedule.seed, match.draw))

    def reported_with(self, match: Match) -> dict[str, str]:
        """Returns the properties by which a match is reported, which a resumed run may change."""
        reporting = dataclasses.asdict(self.schedule.reporting)
        asked_for = {key: value for key, value in reporting.items() if value not in (None, ())}
        properties = {REPORTING: json.dumps(asked_for)}
        if self.tasks:
            for column, value in self.tasks[match.block].groups.items():
                properties[f"{TASK}.{column}"] = value
        return properties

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
            agents = match.pairing or sorted(set(match.assignment))
            properties[PLAYERS] = " vs ".join(schedule.labels[agent] for agent in agents)
            if self.tasks:
                properties[TASK] = self.tasks[match.block].id
            if schedule.fixed:
                properties[FIXED] = json.dumps([*self.fixed.seats, *deal.fixed])
            trial = self.game_for(match).replace(
                id=f"{schedule.name}-{match.number}-{attempt}", actors=self._actors(match, deal), properties=properties
            )
            yield RetryParams(**vars(trial), retry_of=earlier) if earlier else trial

    def _actors(self, match: Match, deal: Deal) -> tuple[ActorParams, ...]:
        """Returns a match's actors: each side's agent in its seats, and each fixed team's actor in the team's."""
        chosen = {seat: agent for side, agent in zip(deal.sides, match.assignment, strict=True) for seat in side}
        actors = list(self.fixed.params.actors)
        for index, actor in enumerate(actors):
            if (agent := chosen.get(actor.name)) is not None:
                own = self.agents.everywhere[agent].actors[index]
                actors[index] = dataclasses.replace(own, label=self.schedule.labels[agent])
            elif actor.name in deal.fixed:
                actors[index] = self.fixed.teams[deal.fixed[actor.name]].actors[index]
        return tuple(actors)
