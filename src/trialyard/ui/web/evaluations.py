"""Answers the page's requests about evaluations."""

import asyncio
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from typing import Any

from trialyard.client.client import Client
from trialyard.client.results import TrialInfo
from trialyard.errors import InputError
from trialyard.evaluation.recorded import recorded_runs, recorded_scores
from trialyard.evaluation.reporting.analysis import build_report
from trialyard.evaluation.reporting.cautions import cautions
from trialyard.evaluation.reporting.conclusions import conclusions, heading, shown_scores, worst_tasks
from trialyard.evaluation.reporting.counted import CONDUCT, RESULTS, Counted, grouped
from trialyard.record.run_properties import RUN
from trialyard.ui.web.routes import Arguments, count_in
from trialyard.ui.web.watching import PAGE_SIZE

_QUIET = timedelta(seconds=5)  # quick games are stored only once they have ended, so none may be seen running


class Evaluations:
    """The routes that list the stored evaluations, and show their reports and games."""

    def __init__(self, client: Client) -> None:
        self._client = client

    async def evaluations(self, _: Arguments) -> Any:
        """Returns the evaluations that the store has."""
        return await recorded_runs(self._client)

    async def evaluation(self, arguments: Arguments) -> Any:
        """Returns the report of the evaluation `name`. While that is running, the report draws no conclusions."""
        name = str(arguments.get("name"))
        trials = await self._client.list(properties={RUN: name}, limit=0)
        ends = [trial.ended_at for trial in trials if trial.ended_at]
        if trials and not ends:
            return {"name": name, "is_running": True}
        scores = await recorded_scores(self._client, name)
        report = await asyncio.to_thread(build_report, scores)
        is_recent = not ends or datetime.now(UTC) - max(ends) < _QUIET
        is_running = bool(report.missing) and (len(ends) < len(trials) or is_recent)
        if is_running:  # an interval that is watched until it looks good is no longer one of 95%
            pairings = [replace(pairing, better=None, passes_gate=None) for pairing in report.pairings]
            report = replace(report, pairings=pairings, passes_gate=None)
            report = replace(report, warnings=list(cautions(scores, replace(report, missing=0))))
        counted = {result.id for result in scores.counted()}
        return {
            **report.to_json(),
            "worst_tasks": worst_tasks(report),
            # The games to come lack every score, so the means would say little.
            "shown_scores": [] if is_running else shown_scores(report),
            "is_running": is_running,
            "environment": next((trial.environment for trial in trials), ""),
            "heading": heading(report),
            "conclusions": [] if is_running else list(conclusions(report)),
            "uncounted": sum(trial.id not in counted for trial in trials),
        }

    async def evaluation_games(self, arguments: Arguments) -> Any:
        """Returns a page of the trials behind one of a report's counts."""
        name = str(arguments.get("name"))
        start = count_in(arguments, "page") or 0
        scores = await recorded_scores(self._client, name)
        trials = await asyncio.to_thread(lambda: _selected(Counted.of(scores), arguments))
        if arguments.get("count") == "uncounted":
            counted = {trial.id for trial in trials}
            stored = await self._client.list(properties={RUN: name}, limit=0)
            trials = [trial for trial in stored if trial.id not in counted]
        return {
            "trials": [trial.to_json() for trial in trials[start : start + PAGE_SIZE]],
            "next_page": start + PAGE_SIZE if start + PAGE_SIZE < len(trials) else 0,
            "total": len(trials),
        }


def _selected(counted: Counted, arguments: Arguments) -> list[TrialInfo]:
    """Returns the trials that a request selects, the latest first.

    It may name a `count`, a `column` with its `value`, a `task`, an `agent` and its `opponent`, and the agent's `seat`,
    `team` or `role`.
    """
    schedule = counted.scores.schedule
    count = arguments.get("count", "games")
    if count not in (*CONDUCT, *RESULTS, "uncounted"):
        raise InputError(f"an evaluation has no count '{count}'")
    if column := arguments.get("column"):
        if column not in schedule.reporting.by:
            raise InputError(f"the evaluation is not broken down by '{column}'")
        counted = counted.within(counted.tasks_by(column)[arguments.get("value", "")])
    if "task" in arguments:
        blocks = {block for block, task in enumerate(counted.scores.tasks) if task.id == arguments["task"]}
        counted = counted.within(blocks)
    agents = tuple(_place_of(arguments[key], schedule.labels) for key in ("agent", "opponent") if key in arguments)
    if not agents:
        return [counted.scores.results[slot.number] for slot in reversed(counted.played)]
    if len(agents) == 1 and count in CONDUCT:
        return [part.result for _, part in reversed(counted.parts(agents[0])) if CONDUCT[count](part)]
    if len(agents) == 1 and ("team" in arguments or "role" in arguments):
        scored = counted.dealt(agents[0])
    elif len(agents) == 1:
        scored = counted.tallied(agents[0])
    elif agents in counted.games:
        scored = counted.of_pairing((agents[0], agents[1]))
    else:
        raise InputError(f"the evaluation has no pairing of {arguments['agent']} with {arguments['opponent']}")
    for key, kind in (("seat", "name"), ("team", "team"), ("role", "role")):
        if key in arguments:
            scored = grouped(scored, kind)[arguments[key]]
    chosen = (game.part.result for game in reversed(scored) if count not in RESULTS or RESULTS[count](game.score))
    # An agent may have had several seats in a trial, which is listed only once.
    return list({result.id: result for result in chosen}.values())


def _place_of(label: str, labels: list[str]) -> int:
    if label not in labels:
        raise InputError(f"the evaluation has no agent '{label}'")
    return labels.index(label)
