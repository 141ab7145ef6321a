"""Turns rows into a task set, in which each task is the game with some of its config set."""

import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from trialyard.errors import InputError
from trialyard.evaluation.tasks.field_columns import FieldColumns
from trialyard.evaluation.tasks.task import Row
from trialyard.evaluation.tasks.task import Task as Task
from trialyard.evaluation.tasks.task_file import read_rows
from trialyard.evaluation.tasks.whole_rows import WholeRows
from trialyard.spec.document import check_nesting
from trialyard.spec.params import TrialParams
from trialyard.spec.spec import compiled

Tasks = str | os.PathLike[str] | Iterable[Mapping[str, Any]]
"""A task file's path, or the rows themselves."""


def load_tasks(source: Tasks, params: TrialParams, by: Sequence[str]) -> list[Task]:
    """Returns the tasks of a file or of a list of rows, for a game whose results are broken down `by` some columns.

    Every row is checked. A mistake is raised as an InputError with its file, and its line or row.
    """
    maker = WholeRows(params, by) if compiled(params.spec).wire.task_field else FieldColumns(params, by)
    path = Path(source) if isinstance(source, str | os.PathLike) else None
    try:
        if isinstance(source, str | os.PathLike):
            rows = read_rows(Path(source), maker.is_known, names_all=isinstance(maker, FieldColumns))
        else:
            rows = [Row(number, _cells_of(cells, number), number) for number, cells in enumerate(source, 1)]
        return _tasks_in(rows, maker)
    except InputError as error:
        raise InputError(error.cause, file=str(path or "tasks"), line=error.line) from None


def _cells_of(cells: object, number: int) -> dict[str, Any]:
    """Checks a row that was given in Python, and returns its cells."""
    if not isinstance(cells, Mapping):
        raise InputError(f"a task is a mapping of its fields, not a {type(cells).__name__}", line=number)
    named = {str(key): value for key, value in cells.items()}
    check_nesting(named, number)
    return named


def _tasks_in(rows: Sequence[Row], maker: WholeRows | FieldColumns) -> list[Task]:
    """Makes each row's task, and checks that the ids differ."""
    if not rows:
        raise InputError("it has no tasks")
    maker.look_over(rows)
    tasks = []
    places: dict[str, str] = {}  # by task id
    for number, row in enumerate(rows, 1):
        try:
            task = maker.task(number, row)
            if task.id in places:
                raise InputError(f"the id '{task.id}' is repeated: {places[task.id]} has it too")
        except InputError as error:
            raise InputError(error.cause if row.line else f"row {number}: {error.cause}", line=row.line) from None
        places[task.id] = f"line {row.line}" if row.line else f"row {number}"
        tasks.append(task)
    return tasks
