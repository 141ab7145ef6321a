"""Reads the results of a run that is to be scored again, whether it is an evaluation or a plain run."""

import json
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar

from trialyard.client.client import Client
from trialyard.client.results import TrialInfo, TrialResult, was_stopped
from trialyard.client.scoring.parts import contested
from trialyard.client.spending import AGAIN, earlier_trials
from trialyard.errors import InputError, NotFoundError, choose_from
from trialyard.evaluation.recorded import recorded_scores
from trialyard.evaluation.schedule import Match, Pairing, Reporting, Schedule
from trialyard.evaluation.scores import Scores, TaskNames
from trialyard.record.run_properties import RUN, SETTINGS, TASK


@dataclass(frozen=True, kw_only=True)
class PlainSchedule(Schedule):
    """The games of a run that is no evaluation. Nothing says that its agents had equal chances, so none is compared."""

    can_resume: ClassVar[bool] = False
    stored: list[Match]

    @cached_property
    def matches(self) -> list[Match]:
        return self.stored

    @cached_property
    def pairings(self) -> list[Pairing]:
        return []


async def stored_run(client: Client, name: str) -> Scores:
    """Returns the results of the evaluation that has this name, or else of the plain run or the trial."""
    if not (isinstance(name, str) and name):
        raise InputError("name the run to score")
    latest = await client.list(properties={RUN: name}, limit=1)
    if latest and SETTINGS in latest[0].properties:
        return await recorded_scores(client, name)
    trials = await (client.list(properties={RUN: name}) if latest else earlier_trials(client, name))
    if not any(trial.end for trial in trials):
        raise NotFoundError(
            f"no game of a run '{name}' has ended. Give an evaluation's name, the --id or the property run of a plain "
            "run, or a trial's id"
        )
    return _plain_run(name, _without_replaced(trials[::-1]))


def _without_replaced(trials: list[TrialInfo]) -> list[TrialInfo]:
    """Leaves out the trials that the cost limit stopped, and that were played again. The oldest trial is first."""
    latest = {trial.id.partition(AGAIN)[0]: trial.id for trial in trials}
    return [trial for trial in trials if not was_stopped(trial) or latest[trial.id.partition(AGAIN)[0]] == trial.id]


def _plain_run(name: str, trials: Sequence[TrialInfo]) -> Scores:
    """Returns trials as a run's results. The games of one task form a block, or with only one task those of a seed."""
    tasks = [json.dumps(trial.config.get(TASK), sort_keys=True) for trial in trials]
    has_tasks = len(set(tasks)) > 1
    keys: Sequence[object] = tasks if has_tasks else [trial.seed for trial in trials]
    # A trial that never began does not know who its observers are.
    observers = {seat.name for trial in trials for seat in trial.actors if seat.observer}
    players = [seat for trial in trials for seat in contested(trial) if seat.name not in observers]
    labels = list(dict.fromkeys(seat.label for seat in players))
    blocks: dict[object, int] = {}
    names: list[TaskNames] = []
    matches = []
    for number, (trial, key) in enumerate(zip(trials, keys, strict=True)):
        block = blocks.setdefault(key, len(blocks))
        if has_tasks and block == len(names):
            names.append(TaskNames(task_id(trial) or str(block + 1), {}))
        agents = tuple(sorted({labels.index(seat.label) for seat in contested(trial) if seat.name not in observers}))
        matches.append(Match(number, block, number, agents, pairing=None))
    schedule = PlainSchedule(
        name=name,
        seats=list(dict.fromkeys(seat.name for seat in players)),
        sides=1,
        labels=labels,
        trials=len(trials),
        seed=trials[0].seed,
        versus=False,
        baseline=None,
        stop_early=False,
        by_return=False,
        tasks=len(names),
        repeats=max(Counter((match.block, match.assignment) for match in matches).values()),
        reporting=Reporting(),
        stored=matches,
    )
    run_scores = Scores(schedule, names)
    for match, trial in zip(matches, trials, strict=True):
        if isinstance(trial, TrialResult):
            task = {TASK: names[match.block].id} if names else {}
            run_scores.add_to(match.number, replace(trial, properties={**trial.properties, **task}))
    return run_scores


def task_id(trial: TrialInfo) -> str | None:
    """Returns the id of a trial's task, or None if it has none."""
    return trial.properties.get(TASK) or _cells_of(trial).get("id")


def grouped_tasks(run_scores: Scores, columns: Sequence[str]) -> Sequence[TaskNames]:
    """Returns a run's tasks with their values in these columns, which the run need not have been broken down by."""
    if not columns:
        return run_scores.tasks
    if not run_scores.tasks:
        raise InputError("--by is about tasks, and the run has no set of tasks")
    groups = [dict.fromkeys(columns, "") for _ in run_scores.tasks]
    known: set[str] = set()
    for number, tries in run_scores.tries.items():
        block = run_scores.schedule.matches[number].block
        cells = {**_cells_of(tries.final or tries.earlier[-1]), "id": run_scores.tasks[block].id}
        known.update(cells)
        groups[block] = {column: cells.get(column, "") for column in columns}
    for column in columns:
        if column not in known:
            choices = choose_from(column, sorted(known))
            raise InputError(f"there is no column '{column}' to break the results down by; {choices}")
    return [task._replace(groups=own) for task, own in zip(run_scores.tasks, groups, strict=True)]


def _cells_of(trial: TrialInfo) -> dict[str, str]:
    """Returns all that a trial has stored of its task's row, as text: in its config, and in its properties."""
    config = trial.config
    row = config.pop(TASK) if isinstance(config.get(TASK), dict) else {}
    prefix = f"{TASK}."
    named = {key.removeprefix(prefix): text for key, text in trial.properties.items() if key.startswith(prefix)}
    return _flat(config) | _flat(row) | named


def _flat(values: Mapping[str, Any], prefix: str = "") -> dict[str, str]:
    """Returns values as text. A nested one goes by a name with dots."""
    cells: dict[str, str] = {}
    for name, value in values.items():
        if isinstance(value, dict):
            cells |= _flat(value, f"{prefix}{name}.")
        elif value is not None:
            cells[prefix + name] = value.strip() if isinstance(value, str) else json.dumps(value)
    return cells
