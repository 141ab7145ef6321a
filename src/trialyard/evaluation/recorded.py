"""Evaluations as the store has them, without the game or the agents."""

import asyncio
import json
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from trialyard import pb
from trialyard.client.client import Client, session_of
from trialyard.client.results import TrialInfo, read_trial
from trialyard.errors import NotFoundError
from trialyard.evaluation.plan import RUN, SETTINGS, Schedule
from trialyard.evaluation.report import Evaluation, build_report
from trialyard.evaluation.scores import Scores
from trialyard.extras import require

_MOST_RUNS = 200


@dataclass(frozen=True, kw_only=True)
class _Recorded(Schedule):
    sample: TrialInfo

    @cached_property
    def seats(self) -> list[str]:
        return [actor.name for actor in self.sample.actors if not actor.observer]

    @cached_property
    def labels(self) -> list[str]:
        return _labels(self.sample)


async def recorded_runs(client: Client) -> list[dict[str, Any]]:
    """The latest first."""
    runs = []
    for found in (
        await session_of(client).api.call("ListPropertyValues", pb.ListPropertyValuesRequest(key=RUN, limit=_MOST_RUNS))
    ).values:
        if SETTINGS in (latest := read_trial(found.latest)).properties:
            about = {"environment": latest.environment, "agents": _labels(latest), "at": latest.started_at.isoformat()}
            runs.append({"name": found.value, "trials": found.count, **about})
    return runs


async def recorded_report(client: Client, name: str) -> Evaluation:
    require("scipy", "eval")
    return await asyncio.to_thread(build_report, await recorded_scores(client, name))


async def recorded_scores(client: Client, name: str) -> Scores:
    results = [result async for result in client.results(properties={RUN: name}) if SETTINGS in result.properties]
    if not results:
        raise NotFoundError(f"no game of an evaluation '{name}' has ended")
    sample = max(results, key=lambda result: result.ticks > 0)  # one that began knows who its observers are
    stored = json.loads(sample.properties[SETTINGS])
    names = ("trials", "seed", "versus", "baseline", "stop_early", "gate", "by_return")
    run_scores = Scores(_Recorded(name=name, sample=sample, **{key: stored[key] for key in names}))
    if run_scores.plan.stop_early:
        require("scipy", "eval")
    for result in results:
        run_scores.add(result)
    return run_scores


def _labels(trial: TrialInfo) -> list[str]:
    return [entry.rpartition(" ")[0] for entry in json.loads(trial.properties[SETTINGS])["actors"]]
