"""Gathers one agent's games from its stored evaluation, by task or by seed."""

import hashlib
import json
from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from trialyard.client.results import TrialResult
from trialyard.client.scoring.parts import Part
from trialyard.core.seeds import trial_seed
from trialyard.errors import InputError, choose_from
from trialyard.evaluation.schedule import MIXED, Match
from trialyard.evaluation.scores import NO_RESULT, Scores
from trialyard.record.run_properties import REPORTING, SETTINGS


class Game(NamedTuple):
    """A scheduled game of the agent's."""

    seed: int
    part: Part | None
    """How the agent did, or None if the game has no sure result."""
    value: float | None = None
    """Its score against its opponent, or whether it succeeded. None if that is not known."""


@dataclass(frozen=True)
class Block:
    """The agent's games on one task, or on one seed."""

    name: str
    """The task's id, or the seed's place. It is empty for a task that has no trial, since only trials name tasks."""
    contents: frozenset[str]
    """A digest of each config that the task was played with."""
    games: list[Game]


class Side:
    """Reads the games of one agent in a stored run. `label` may be None if the run has only one."""

    def __init__(self, scores: Scores, label: str | None) -> None:
        schedule = scores.schedule
        if schedule.tables == MIXED:
            raise InputError(f"the run '{schedule.name}' has mixed tables, whose results depend on who sat together")
        if label is None and len(schedule.labels) > 1:
            labels = ", ".join(schedule.labels)
            raise InputError(f"the run '{schedule.name}' has several agents: choose with --actor among {labels}")
        if label is not None and label not in schedule.labels:
            raise InputError(f"the run '{schedule.name}' has no agent '{label}'; {choose_from(label, schedule.labels)}")
        self.scores = scores
        self.schedule = schedule
        self.agent = 0 if label is None else schedule.labels.index(label)
        self.label = schedule.labels[self.agent]
        self._pairings = [pairing for pairing in schedule.pairings if self.agent in pairing]
        self._matches = defaultdict[int, list[Match]](list)  # by block
        for match in schedule.matches:
            if self.agent in (match.pairing or match.assignment):
                self._matches[match.block].append(match)
        self.size = len(self._matches)
        """The number of blocks in the schedule."""
        self.stop = min((len(scores.blocks(pairing)) for pairing in self._pairings), default=self.size)
        """The number of blocks up to the run's first early stop for this agent, or all of them."""

    @cached_property
    def trials(self) -> list[TrialResult]:
        """All the run's stored tries, with the latest last."""
        tries = [trial for number in self.scores.tries for trial in self._tries_of(number)]
        return sorted(tries, key=lambda trial: trial.started_at)

    @cached_property
    def settings(self) -> dict[str, Any]:
        """The settings of the run's latest trial."""
        return dict(json.loads(self.trials[-1].properties[SETTINGS]))

    @cached_property
    def reporting(self) -> dict[str, Any]:
        """The options with which the run was last reported."""
        return dict(json.loads(self.trials[-1].properties.get(REPORTING, "{}")))

    @property
    def opponents(self) -> list[str]:
        """The label and the digest of each agent that this one meets in its games."""
        others = [agent for pairing in self._pairings for agent in pairing if agent != self.agent]
        return sorted(self.settings["actors"][agent] for agent in others) if self.schedule.versus else []

    @property
    def missing(self) -> int:
        """The number of the agent's games that resuming the run would play."""
        return sum(not self.scores.is_settled(match) for block in range(self.stop) for match in self._matches[block])

    def blocks(self, count: int) -> list[Block]:
        """Returns the first blocks of the schedule, played or not."""
        return [self._block(number) for number in range(count)]

    def _block(self, number: int) -> Block:
        matches = self._matches[number]
        games = self._contests(matches) if self.schedule.versus else list(map(self._game, matches))
        if not self.schedule.tasks:
            return Block(f"#{number + 1}", frozenset(), games)
        contents = frozenset(config_digest(trial) for match in matches for trial in self._tries_of(match.number))
        return Block(self.scores.tasks[number].id, contents, games)

    def _game(self, match: Match) -> Game:
        part = self.scores.part(match, self.agent) if self.scores.is_sure(match) else None
        return Game(trial_seed(self.schedule.seed, match.draw), part)

    def _contests(self, matches: list[Match]) -> list[Game]:
        """Returns the games in which the agent met others, each with its score."""
        games = []
        for match in matches:
            pairing = match.pairing
            assert pairing
            (bounds,) = self.scores.bounds(pairing, [match])
            score = bounds[0] if pairing[0] == self.agent else 1 - bounds[0]
            games.append(self._game(match)._replace(value=None if bounds == NO_RESULT else score))
        return games

    def _tries_of(self, number: int) -> list[TrialResult]:
        tries = self.scores.tries.get(number)
        return [*tries.earlier, *filter(None, [tries.final])] if tries else []


def config_digest(trial: TrialResult) -> str:
    """Returns a digest of a trial's configs, which hold its task."""
    return hashlib.sha256(json.dumps([trial.config, trial.trial_config], sort_keys=True).encode()).hexdigest()
