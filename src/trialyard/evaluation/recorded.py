"""Evaluations as the store has them, without the game or the agents."""

import json
from dataclasses import replace
from typing import Any

from trialyard import pb
from trialyard._util.imports import require
from trialyard.client.client import Client, session_of
from trialyard.client.results import TrialInfo, read_trial
from trialyard.client.scoring.tries import place_of
from trialyard.errors import NotFoundError
from trialyard.evaluation.schedule import Reporting, Schedule
from trialyard.evaluation.scores import Scores, TaskNames, labels_of
from trialyard.record.run_properties import REPORTING, RUN, SETTINGS, TASK

_MOST_RUNS = 200


async def recorded_runs(client: Client) -> list[dict[str, Any]]:
    """Lists the evaluations, the latest first."""
    runs = []
    for found in (
        await session_of(client).api.call("ListPropertyValues", pb.ListPropertyValuesRequest(key=RUN, limit=_MOST_RUNS))
    ).values:
        if SETTINGS in (latest := read_trial(found.latest)).properties:
            about = {
                "environment": latest.environment,
                "agents": labels_of(latest),
                "at": latest.started_at.isoformat(),
            }
            runs.append({"name": found.value, "trials": found.count, **about})
    return runs


async def recorded_scores(client: Client, name: str) -> Scores:
    results = [result async for result in client.results(properties={RUN: name}) if SETTINGS in result.properties]
    if not results:
        raise NotFoundError(f"no game of an evaluation '{name}' has ended")
    sample = max(results, key=lambda result: result.ticks > 0)  # one that began knows who its observers are
    stored, reporting = json.loads(results[-1].properties[SETTINGS]), reporting_of(results[-1])
    fixed = tuple(stored.get("fixed", ()))
    seats = [actor.name for actor in sample.actors if not (actor.observer or actor.name in fixed)]
    names = ("trials", "seed", "versus", "baseline", "stop_early", "by_return", "tables", "tasks", "repeats")
    schedule = Schedule(
        **{key: stored[key] for key in names if key in stored},
        name=name,
        seats=seats,
        sides=stored.get("sides", len(seats)),
        labels=labels_of(results[-1]),
        fixed=fixed,
        reporting=reporting if stored["gate"] is None else replace(reporting, gate=stored["gate"]),
    )
    tasks = [TaskNames("", dict.fromkeys(reporting.by, ""))] * schedule.tasks  # a task that has no trial has no name
    for result in results if tasks else ():
        groups = {column: result.properties.get(f"{TASK}.{column}", "") for column in reporting.by}
        tasks[schedule.matches[place_of(result.id)[0]].block] = TaskNames(result.properties[TASK], groups)
    run_scores = Scores(schedule, tasks)
    if schedule.stop_early:
        require("scipy", "eval")
    for result in results:
        run_scores.add(result)
    return run_scores


def reporting_of(trial: TrialInfo) -> Reporting:
    """Returns what the run was last asked to report."""
    stored = json.loads(trial.properties.get(REPORTING, "{}"))
    return Reporting(
        gate=stored.get("gate"),
        pass_at=tuple(stored.get("pass_at", ())),
        by=tuple(stored.get("by", ())),
        success_return=stored.get("success_return"),
        alike_seats=tuple(map(tuple, stored.get("alike_seats", ()))),
    )
