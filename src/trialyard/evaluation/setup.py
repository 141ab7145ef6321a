"""Checks an evaluation's arguments, and makes its plan from them, from its game and from its stored trials."""

import json
import random
from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import isfinite
from typing import Any

from trialyard.client.client import Client
from trialyard.core.outcomes import sides_of
from trialyard.errors import InputError, choose_from
from trialyard.evaluation.comparison import alike_seats
from trialyard.evaluation.plan import DEALT, Agents, Plan, Sides
from trialyard.evaluation.probe import Probe
from trialyard.evaluation.recorded import reporting_of
from trialyard.evaluation.schedule import MIXED, PAIRS, RUN, SETTINGS, Reporting, Schedule
from trialyard.evaluation.tasks import Task
from trialyard.launch.targets import players
from trialyard.spec.params import TrialParams

DEFAULT_TRIALS = 100
_CHANGES = {"game": "the game or its config has changed", "task_file": "the task file has changed"}


@dataclass(frozen=True, kw_only=True)
class Request:
    name: str
    params: TrialParams
    agents: Agents
    trials: int
    seed: int
    versus: bool | None
    baseline: str | None
    stop_early: bool
    by_return: bool
    tables: str
    tasks: Sequence[Task]
    repeats: int
    reporting: Reporting

    def check(self) -> None:
        gate, is_alone = self.reporting.gate, len(self.agents.labels) == 1
        if self.trials < 1 or self.repeats < 1:
            raise InputError("trials and repeats are 1 or more")
        if self.tables not in (PAIRS, MIXED):
            raise InputError(f"tables cannot be '{self.tables}'; {choose_from(self.tables, (PAIRS, MIXED))}")
        if is_alone and (self.versus or self.tables == MIXED or self.stop_early or self.baseline):
            raise InputError("--versus, --tables, --stop-early and --baseline compare two or more actors")
        if is_alone and gate is not None and not 0 <= gate < 1:
            raise InputError(f"the gate for one actor is the success rate to show, from 0 to below 1, not {gate}")
        if not is_alone and gate is not None and not 0 <= gate < 0.5:
            raise InputError(f"the gate's margin is in points of score, from 0 to below 0.5, not {gate}")
        if len(players(self.params)) < (3 if self.tables == MIXED else 1 + bool(self.versus)):
            raise InputError("the game has too few players' seats for that")
        if self.tables == MIXED and self.versus is False:
            raise InputError("at a mixed table the agents meet, so it cannot be --cooperative")
        if (least := self.reporting.success_return) is not None and not isfinite(least):
            raise InputError(f"the return that counts as a success is a finite number, not {least}")
        self._check_tasks()

    def _check_tasks(self) -> None:
        if not self.tasks and (self.repeats > 1 or self.reporting.pass_at or self.reporting.by):
            raise InputError("--repeats, --pass-at and --by are about tasks: give --tasks too")
        if self.tasks and self.trials != DEFAULT_TRIALS:
            raise InputError("with --tasks, say how often each is played with --repeats, and not --trials")
        for k in self.reporting.pass_at:
            if not (isinstance(k, int) and 1 <= k <= self.repeats):
                raise InputError(f"pass@{k} needs a k from 1 to the number of repeats, which is {self.repeats}")


async def make_plan(request: Request, client: Client, probe: Probe) -> Plan:
    latest = next(iter(await client.list(properties={RUN: request.name}, limit=1)), None)
    if latest and SETTINGS not in latest.properties:
        raise InputError(
            f"trials that are no evaluation's already have the property run={request.name}: choose another name"
        )
    stored: dict[str, Any] = json.loads(latest.properties[SETTINGS]) if latest else {}
    versus, seats = await _is_versus(request, stored, probe), players(request.params)
    if versus and len(request.agents.labels) == 1:
        raise InputError(
            "this game has winners and losers, so give a second actor, or --cooperative to play one in every seat"
        )
    if versus and (request.reporting.pass_at or request.reporting.success_return is not None):
        raise InputError("--pass-at and --success-return are for agents that play alone, and these meet")
    sides, count = await _sides(request, stored, probe) if versus else ([[seat] for seat in seats], len(seats))
    if versus and count < 2:
        raise InputError("all the players are in one team, so the agents cannot meet")
    alike = reporting_of(latest).alike_seats if latest else alike_seats(probe.games, seats)
    tasks = list(request.tasks)
    if request.stop_early:  # the first tasks of a file are no fair sample of it
        random.Random(request.seed).shuffle(tasks)
    shared = ("name", "trials", "seed", "baseline", "stop_early", "by_return", "tables", "repeats")
    schedule = Schedule(
        **{name: getattr(request, name) for name in shared},
        seats=seats,
        sides=count,
        labels=request.agents.labels,
        versus=versus,
        tasks=len(tasks),
        reporting=replace(request.reporting, alike_seats=alike),
    )
    _check_unchanged(plan := Plan(schedule, request.params, request.agents, tasks, sides), stored)
    return plan


async def _is_versus(request: Request, stored: dict[str, Any], probe: Probe) -> bool:
    if request.versus is not None or request.tables == MIXED:
        return request.versus is not False
    if stored:
        return bool(stored["versus"]) and len(request.agents.labels) > 1
    declared = _declared_sides(request.params)
    if len(declared) == 1:
        return False
    return len(declared) < len(players(request.params)) or await probe.is_versus()


async def _sides(request: Request, stored: dict[str, Any], probe: Probe) -> tuple[Sides | None, int]:
    """What an agent fills, unless the game deals it, and how many of those there are."""
    declared, seats = _declared_sides(request.params), players(request.params)
    if request.tables == MIXED:
        return (declared, len(declared)) if len(declared) > 2 else ([[seat] for seat in seats], len(seats))
    if stored:
        dealt = stored.get("sides", len(seats)) if stored.get("teams") == DEALT else None
    else:
        dealt = await probe.dealt_sides() if len(seats) > 2 else None
    return (None, dealt) if dealt else (declared, len(declared))


def _declared_sides(params: TrialParams) -> Sides:
    seats = players(params)
    return [[one.name for one in side] for side in sides_of(one for one in params.actors if one.name in seats)]


def _check_unchanged(plan: Plan, stored: dict[str, Any]) -> None:
    now = plan.settings
    if stored and (changed := [key for key in {**now, **stored} if stored.get(key) != now.get(key)]):
        differences = [_CHANGES.get(key) or f"{key} was {stored.get(key)} and is now {now.get(key)}" for key in changed]
        cause = f"the run '{plan.schedule.name}' has other settings: {'; '.join(differences)}"
        raise InputError(f"{cause}. Choose another name")
