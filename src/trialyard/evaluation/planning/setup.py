"""Checks an evaluation's arguments, and makes its plan from them, from its game and from its stored trials."""

import json
import random
from collections.abc import Sequence
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any

from trialyard import pb
from trialyard.client.client import Client
from trialyard.core.outcomes import sides_of
from trialyard.core.teams import DEALS_ITS_OWN
from trialyard.errors import InputError, choose_from
from trialyard.evaluation.comparison import alike_seats
from trialyard.evaluation.planning.fixed import Fixed, check_seats_are_alike
from trialyard.evaluation.planning.plan import Agents, Plan
from trialyard.evaluation.planning.probe import Probe, Sides
from trialyard.evaluation.planning.reporting import check_for_versus, check_gate, check_pass_at
from trialyard.evaluation.planning.settings import DEALT, check_unchanged, participants_of, settings_of
from trialyard.evaluation.recorded import reporting_of
from trialyard.evaluation.schedule import MIXED, PAIRS, Reporting, Schedule
from trialyard.evaluation.tasks.task_set import Task
from trialyard.limits import EVALUATION_GAMES
from trialyard.record.run_properties import RUN, SETTINGS
from trialyard.runtime.names.targets import has_given_teams, players
from trialyard.runtime.resuming.declarations import Declarations
from trialyard.spec.params import TrialParams
from trialyard.spec.spec import compiled

DEFAULT_TRIALS = 100


@dataclass(frozen=True, kw_only=True)
class Request:
    """The arguments of `evaluate` that decide a run's plan, with its agents, fixed seats and tasks loaded."""

    name: str
    fixed: Fixed
    all_seats: bool
    allow_changes: bool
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
        """Raises InputError for arguments that are out of range or contradict each other. It plays no game."""
        is_alone = len(self.agents.labels) == 1
        if not all(isinstance(count, Integral) and count >= 1 for count in (self.trials, self.repeats)):
            raise InputError("trials and repeats are whole numbers of 1 or more")
        _check_size(len(self.tasks) * self.repeats if self.tasks else self.trials)
        if self.tables not in (PAIRS, MIXED):
            raise InputError(f"tables cannot be '{self.tables}'; {choose_from(self.tables, (PAIRS, MIXED))}")
        if is_alone and (self.versus or self.tables == MIXED or self.stop_early or self.baseline):
            raise InputError("--versus, --tables, --stop-early and --baseline compare two or more actors")
        check_gate(self.reporting.gate, is_alone=is_alone)
        if len(self.fixed.contested) < self._fewest_seats():
            raise InputError("the game has too few players' seats for that")
        if self.all_seats and self.fixed.names:
            raise InputError("give --fixed or --all-seats, not both")
        if self.tables == MIXED and self.fixed.teams:
            raise InputError(
                f"'{next(iter(self.fixed.teams))}' is no seat, class or declared team, as mixed tables need"
            )
        if self.tables == MIXED and self.versus is False:
            raise InputError("at a mixed table the agents meet, so it cannot be --cooperative")
        if self.reporting.score_names and not compiled(self.fixed.params.spec).wire.task_field:
            raise InputError(f"the game has no score '{self.reporting.score_names[0]}': only a ty.ToolGame has scores")
        self._check_tasks()

    def _fewest_seats(self) -> int:
        if self.tables == MIXED:
            return 3
        return 2 if self.versus else 1

    def _check_tasks(self) -> None:
        if not self.tasks and (self.repeats > 1 or self.reporting.pass_at or self.reporting.by):
            raise InputError("--repeats, --pass-at and --by are about tasks: give --tasks too")
        if self.tasks and self.trials != DEFAULT_TRIALS:
            raise InputError("with --tasks, say how often each is played with --repeats, and not --trials")
        check_pass_at(self.reporting.pass_at, self.repeats)


async def check_teams(fixed: Fixed, probe: Probe, game: pb.Implementation) -> None:
    """Refuses teams that are given to a game that deals its own, and a fixed name that is no seat or dealt team."""
    if has_given_teams(fixed.params) and game.deals_teams:
        raise InputError(f"the environment: {DEALS_ITS_OWN}")
    if has_given_teams(fixed.params) and not game.HasField("deals_teams"):
        await probe.dealt_teams()  # this raises if the game turns out to deal its own
    if fixed.teams:
        fixed.check_teams(await probe.dealt_teams() if _may_deal(fixed, game) else ())


async def refuse_dealt_teams(params: TrialParams, orchestrator: str | None) -> None:
    """Raises InputError, before any trial is stored, if a game that has been given teams deals its own."""
    game = await Declarations(None).of_game(params.environment)
    await check_teams(Fixed(params, (), {}), Probe(params, players(params), (), orchestrator), game)


async def make_plan(request: Request, client: Client, probe: Probe, game: pb.Implementation) -> Plan:
    """Makes a run's plan, and checks it against the run's stored trials. `game` is what the environment declares."""
    fixed = request.fixed
    listed = await client.list(properties={RUN: request.name}, limit=1)
    latest = listed[0] if listed else None
    if latest and SETTINGS not in latest.properties:
        raise InputError(
            f"trials that are no evaluation's already have the property run={request.name}: choose another name"
        )
    stored: dict[str, Any] = json.loads(latest.properties[SETTINGS]) if latest else {}
    if not (fixed.names or request.all_seats or stored):
        check_seats_are_alike(fixed.params)
    versus = await _is_versus(request, stored, probe, game)
    if versus and len(request.agents.labels) == 1:
        raise InputError(
            "this game has winners and losers, so give a second actor, keep its opponents with --fixed, or give "
            "--cooperative to play one in every seat"
        )
    if versus:
        check_for_versus(request.reporting)
    sides, side_count = await _sides(request, stored, probe, game, versus=versus)
    if versus and side_count < 2:
        raise InputError("all the contested seats are in one team, so the agents cannot meet")
    alike = reporting_of(latest).alike_seats if latest else alike_seats(probe.games, fixed.contested)
    tasks = list(request.tasks)
    if request.stop_early:  # the first tasks of a file are no fair sample of it
        random.Random(request.seed).shuffle(tasks)
    schedule = Schedule(
        name=request.name,
        seats=fixed.contested,
        sides=side_count,
        labels=request.agents.labels,
        trials=request.trials,
        seed=request.seed,
        versus=versus,
        baseline=request.baseline,
        stop_early=request.stop_early,
        by_return=request.by_return,
        tables=request.tables,
        tasks=len(tasks),
        repeats=request.repeats,
        fixed=fixed.names,
        reporting=replace(request.reporting, alike_seats=alike),
    )
    _check_size(schedule.size)
    plan = Plan(
        schedule=schedule,
        fixed=fixed,
        agents=request.agents,
        tasks=tasks,
        sides=sides,
        settings=settings_of(schedule, fixed, request.agents, tasks, is_dealt=sides is None),
        fingerprints=await Declarations(client).fingerprints(participants_of(fixed, request.agents), request.name),
    )
    if latest:
        check_unchanged(plan, latest, allow_changes=request.allow_changes)
    return plan


def _check_size(games: int) -> None:
    if games > EVALUATION_GAMES.value:
        raise InputError(f"{games:,} games are over {EVALUATION_GAMES.name()}")


async def _is_versus(request: Request, stored: dict[str, Any], probe: Probe, game: pb.Implementation) -> bool:
    """Returns whether the agents meet. It plays games only if neither the user, the stored run nor the game says."""
    fixed = request.fixed
    is_alone = len(request.agents.labels) == 1
    if request.versus is not None or request.tables == MIXED:
        return request.versus is not False
    if stored:
        return bool(stored["versus"]) and not is_alone
    if fixed.teams:
        return not is_alone and await probe.dealt_sides() != 1
    declared = _declared_sides(fixed)
    if len(declared) == 1 or fixed.leaves_one_class or game.cooperative or (is_alone and fixed.seats):
        return False
    if len(declared) < len(fixed.contested) or game.deals_teams:
        return True
    if game.competitive:
        # The game has not said who plays together. The probe's games are played only to show that.
        if _may_deal(fixed, game) and not (is_alone or probe.has_dialled_in or game.unreplayable):
            await probe.is_versus()
        return True
    return not is_alone and await probe.is_versus()


async def _sides(
    request: Request, stored: dict[str, Any], probe: Probe, game: pb.Implementation, *, versus: bool
) -> tuple[Sides | None, int]:
    """Returns the sides that agents fill, or None if the game deals them, and the number of sides."""
    fixed = request.fixed
    declared = _declared_sides(fixed)
    seats = [[seat] for seat in fixed.contested]  # each as a side of its own
    if not fixed.teams and not versus:
        return seats, len(seats)
    if request.tables == MIXED:
        return (declared, len(declared)) if len(declared) > 2 else (seats, len(seats))
    if stored and stored.get("fixed", []) == list(fixed.names):
        dealt = stored.get("sides", len(seats)) if stored.get("teams") == DEALT else None
    else:
        dealt = await probe.dealt_sides() if _may_deal(fixed, game) else None
    return (None, dealt) if dealt else (declared, len(declared))


def _may_deal(fixed: Fixed, game: pb.Implementation) -> bool:
    """Returns whether the game may deal teams. Unless it says, any game of three players with no teams may."""
    if game.HasField("deals_teams"):
        return game.deals_teams
    return len(players(fixed.params)) > 2 and not any(actor.team for actor in fixed.params.actors)


def _declared_sides(fixed: Fixed) -> Sides:
    """Returns the contested seats, grouped by the teams that the trial's parameters give them."""
    seats = [actor for actor in fixed.params.actors if actor.name in fixed.contested]
    return [[seat.name for seat in side] for side in sides_of(seats)]
