"""Reads evaluations back from the store, without their game or their agents."""

import json
from dataclasses import replace
from typing import Any

from trialyard import pb
from trialyard._util.imports import require
from trialyard.client.client import Client, session_of
from trialyard.client.results import TrialInfo, TrialResult, read_trial
from trialyard.client.scoring.tries import place_of
from trialyard.errors import NotFoundError
from trialyard.evaluation.schedule import Reporting, Schedule
from trialyard.evaluation.scores import Scores, TaskNames, labels_of
from trialyard.record.run_properties import REPORTING, RUN, SETTINGS, TASK

_MOST_RUNS = 200


async def recorded_runs(client: Client) -> list[dict[str, Any]]:
    """Lists the stored evaluations, the latest first."""
    request = pb.ListPropertyValuesRequest(key=RUN, limit=_MOST_RUNS)
    reply = await session_of(client).api.call("ListPropertyValues", request)
    runs = []
    for run in reply.values:
        latest = read_trial(run.latest)
        if SETTINGS in latest.properties:  # a user's own trials may have the property `run` too
            runs.append(
                {
                    "name": run.value,
                    "trials": run.count,
                    "environment": latest.environment,
                    "agents": labels_of(latest),
                    "at": latest.started_at.isoformat(),
                }
            )
    return runs


async def recorded_scores(client: Client, name: str) -> Scores:
    """Returns an evaluation's scores, from its stored trials. Raises NotFoundError if none of them has ended."""
    results = [result async for result in client.results(properties={RUN: name}) if SETTINGS in result.properties]
    if not results:
        raise NotFoundError(f"no game of an evaluation '{name}' has ended")
    schedule = _schedule_of(name, results)
    run_scores = Scores(schedule, _tasks_of(schedule, results))
    if schedule.stop_early:  # the sequential test decides which games count
        require("scipy", "eval")
    for result in results:
        run_scores.add(result)
    return run_scores


def _schedule_of(name: str, results: list[TrialResult]) -> Schedule:
    """Rebuilds a run's schedule from the settings of its latest trial."""
    latest = results[-1]
    stored = json.loads(latest.properties[SETTINGS])
    reporting = reporting_of(latest)
    fixed = tuple(stored.get("fixed", ()))
    sample = max(results, key=lambda result: result.ticks > 0)  # only a trial that began knows who its observers are
    seats = [actor.name for actor in sample.actors if not (actor.observer or actor.name in fixed)]
    copied = ("trials", "seed", "versus", "baseline", "stop_early", "by_return", "tables", "tasks", "repeats")
    return Schedule(
        **{key: stored[key] for key in copied if key in stored},
        name=name,
        seats=seats,
        sides=stored.get("sides", len(seats)),
        labels=labels_of(latest),
        fixed=fixed,
        reporting=reporting if stored["gate"] is None else replace(reporting, gate=stored["gate"]),
    )


def _tasks_of(schedule: Schedule, results: list[TrialResult]) -> list[TaskNames]:
    """Returns the names of a run's tasks, from its trials' properties. A task that has no trial has empty names."""
    if not schedule.tasks:
        return []
    columns = schedule.reporting.by
    tasks = [TaskNames("", dict.fromkeys(columns, ""))] * schedule.tasks
    for result in results:
        match = schedule.matches[place_of(result.id)[0]]
        groups = {column: result.properties.get(f"{TASK}.{column}", "") for column in columns}
        tasks[match.block] = TaskNames(result.properties[TASK], groups)
    return tasks


def reporting_of(trial: TrialInfo) -> Reporting:
    """Returns what a trial's run was last asked to report."""
    stored = json.loads(trial.properties.get(REPORTING, "{}"))
    return Reporting(
        gate=stored.get("gate"),
        pass_at=tuple(stored.get("pass_at", ())),
        by=tuple(stored.get("by", ())),
        success_return=stored.get("success_return"),
        success=stored.get("success"),
        worst=tuple(map(tuple, stored.get("worst", ()))),
        alike_seats=tuple(map(tuple, stored.get("alike_seats", ()))),
    )
