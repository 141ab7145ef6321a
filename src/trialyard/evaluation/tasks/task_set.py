"""Turns rows into a task set, in which each task is the game with some fields of its config set."""

import functools
import json
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from trialyard.errors import InputError, choose_from
from trialyard.evaluation.tasks.column_types import ColumnTypes, with_decimal_point
from trialyard.evaluation.tasks.task_file import Row, read_rows
from trialyard.games.adapters.arguments import declared_types
from trialyard.runtime.names.resolve import ENVIRONMENT_PREFIXES, split_prefix
from trialyard.runtime.names.targets import game
from trialyard.spec.document import Text, check_nesting, parse_value, plain
from trialyard.spec.params import TrialParams
from trialyard.spec.protos.schema import Schema
from trialyard.spec.protos.to_json import to_json
from trialyard.spec.spec import compiled

Tasks = str | os.PathLike[str] | Iterable[Mapping[str, Any]]
"""A task file's path, or the rows themselves."""
ID = "id"
_LONGEST_ID = 200
_NAME = re.compile(rf"[^\x00-\x1f\x7f-\x9f\ud800-\udfff]{{1,{_LONGEST_ID}}}")


@dataclass(frozen=True, slots=True)
class Task:
    """A problem for the agents to play: the game, with one row's values in its config."""

    id: str
    params: TrialParams
    groups: dict[str, str]
    """The task's value in each column that results are broken down by."""
    cells: dict[str, str]
    """All that the file says of the task, in a form that does not depend on how the file was saved."""


def load_tasks(source: Tasks, params: TrialParams, by: Sequence[str]) -> list[Task]:
    """Returns the tasks of a file or of a list of rows, for a game whose results are broken down `by` some columns.

    Every row is checked. A mistake is raised as an InputError with its file and line.
    """
    columns = _Columns(params, by)
    path = Path(source) if isinstance(source, str | os.PathLike) else None
    try:
        if isinstance(source, str | os.PathLike):
            rows = read_rows(Path(source), lambda name: columns.find(name) is not None)
        else:
            rows = [Row(number, _cells_of(cells, number), number) for number, cells in enumerate(source, 1)]
        return _tasks_in(rows, columns)
    except InputError as error:
        raise InputError(error.cause, file=str(path or "tasks"), line=error.line) from None


def _cells_of(cells: object, number: int) -> dict[str, Any]:
    """Checks a row that was given in Python, and returns its cells."""
    if not isinstance(cells, Mapping):
        raise InputError(f"a task is a mapping of its fields, not a {type(cells).__name__}", line=number)
    named = {str(key): value for key, value in cells.items()}
    check_nesting(named, number)
    return named


def _tasks_in(rows: Sequence[Row], columns: "_Columns") -> list[Task]:
    """Makes each row's task, and checks that the ids differ and that each column of `by` is there."""
    if not rows:
        raise InputError("it has no tasks")
    tasks = []
    lines: dict[str, int] = {}  # by task id
    seen: set[str] = set()  # the columns that any row has
    columns.find_types(rows)
    for number, row in enumerate(rows, 1):
        cells = columns.named(row)
        seen.update(cells)
        filled = {name: cell for name, cell in cells.items() if cell is not None}
        try:
            task = columns.task(number, filled, row)
        except InputError as error:
            raise InputError(error.cause, line=row.line) from None
        if lines.setdefault(task.id, row.line) != row.line:
            raise InputError(f"the id '{task.id}' is repeated: line {lines[task.id]} has it too", line=row.line)
        tasks.append(task)
    for wanted in columns.by:
        if columns.find(wanted) not in (ID, *seen):
            cause = f"there is no column '{wanted}' to break the results down by; {choose_from(wanted, sorted(seen))}"
            raise InputError(cause, line=rows[0].header_line)
    return tasks


class _Columns:
    """Matches a file's column names with the config's fields, whatever their case and spacing."""

    def __init__(self, params: TrialParams, by: Sequence[str]) -> None:
        self.by = by
        self._params = params
        space = compiled(params.spec).environment_config
        name = params.environment.implementation
        self._fields = _fields_in(space.schema() if space else {})
        # The config of a Gymnasium or PettingZoo game is its arguments, which only making it can check.
        self._takes_any = isinstance(name, str) and name.partition(":")[0] in ENVIRONMENT_PREFIXES
        self._names = {_loosely(name): name for name in (*by, ID, *self._fields)}
        self._types = ColumnTypes(declared_types(*split_prefix(str(name))) if self._takes_any else {})
        # It takes the game's arguments as JSON, so that tasks with equal arguments make the game only once.
        self._outside_game = functools.cache(lambda options: game(str(name), **json.loads(options)))

    def find(self, written: str) -> str | None:
        """Returns the field, argument or column that a written name means, or None if it means none."""
        if written in self._fields:
            return written
        if name := self._names.get(_loosely(written)):
            return name
        is_argument = self._takes_any and written.strip().isidentifier()
        return written.strip() if is_argument else None

    def named(self, row: Row) -> dict[str, Any]:
        """Returns a row's cells under their columns' true names. It refuses an unknown or repeated column."""
        cells = {}
        for written, value in row.cells.items():
            if (name := self.find(written)) is None:
                known = choose_from(written, self._names.values())
                cause = f"the column '{written}' is no field of the game's config, and no --by names it; {known}"
                raise InputError(cause, line=row.header_line)
            if name in cells:
                raise InputError(f"there are two columns '{name}'", line=row.header_line)
            cells[name] = value
        return cells

    def find_types(self, rows: Sequence[Row]) -> None:
        """Learns the columns' types from all the rows, if the game has no schema that gives them."""
        if self._takes_any:
            for row in rows:
                self._types.add(self.named(row), row)

    def task(self, number: int, cells: dict[str, Any], row: Row) -> Task:
        """Makes the task of a row's filled cells. `number` is its id if the row gives none."""
        fields = {name: self._fields.get(name) or self._types.schema(name) for name in cells}
        values = {name: _value(name, cell, fields[name], row) for name, cell in cells.items()}
        if self._takes_any:
            params = self._with_arguments({name: self._types.convert(name, value) for name, value in values.items()})
        else:
            params = self._with_config(values)
        config = _as_plain(params.environment.config)
        texts = {name: _as_text(config.get(name, value)) for name, value in values.items()}
        task_id = texts.get(ID, "").strip() or str(number)
        if isinstance(cells.get(ID), Mapping | list) or not _NAME.fullmatch(task_id):
            raise InputError(f"an id is a number or a name of at most {_LONGEST_ID} characters, and no control ones")
        with_id = texts | {ID: task_id}
        groups = {column: with_id.get(self.find(column) or "", "").strip() for column in self.by}
        return Task(task_id, params, groups, texts)

    def _with_arguments(self, values: dict[str, Any]) -> TrialParams:
        """Returns an outside game with a task's values as its arguments. The game is made, to check them."""
        params = self._params
        labels = {ID, *map(self.find, self.by)} - self._arguments_among(values)  # columns that only name the task
        arguments = plain({name: value for name, value in values.items() if name not in labels})
        options = {**params.environment.options, **arguments}
        made = self._outside_game(json.dumps(options, sort_keys=True))
        if [actor.name for actor in made.actors] != [actor.name for actor in params.actors][: len(made.actors)]:
            raise InputError("with these arguments the game has other seats, and all tasks must share theirs")
        return params.replace(spec=made.spec, environment=replace(params.environment, options=options))

    def _with_config(self, values: dict[str, Any]) -> TrialParams:
        """Returns the game with a task's values in its config. A name with dots is a nested field's."""
        config: dict[str, Any] = {}
        names = values.keys() & self._fields.keys()
        for name in sorted(names):
            *parents, last = name.split(".")
            table = config
            for depth, parent in enumerate(parents, 1):
                if ".".join(parents[:depth]) in names:
                    raise InputError(f"'{name}' is given twice, in two columns")
                table = table.setdefault(parent, {})
            table[last] = values[name]
        return self._params.with_config(**config)

    def _arguments_among(self, values: dict[str, Any]) -> set[str]:
        """Returns the columns of `by` that the game takes as arguments too."""
        return {
            name
            for name in map(self.find, self.by)
            if name and name != ID and name in values and self._takes(name, values)
        }

    def _takes(self, name: str, values: dict[str, Any]) -> bool:
        """Returns whether an outside game has an argument of this name, which only making the game can tell."""
        try:
            options = {**self._params.environment.options, name: plain(values[name])}
            self._outside_game(json.dumps(options, sort_keys=True))
        except InputError as error:
            return f"unexpected keyword argument '{name}'" not in str(error)
        return True


def _fields_in(schema: Schema, prefix: str = "") -> dict[str, Schema]:
    """Returns the schema of each of a config's fields. A nested field goes by a name with dots."""
    fields: dict[str, Schema] = {}
    for name, member in schema.get("properties", {}).items():
        fields |= {prefix + name: member, **_fields_in(member, f"{prefix}{name}.")}
    return fields


def _as_plain(config: Any) -> dict[str, Any]:
    """Returns a config's fields as they were read, so that 3 and 3.0 are one value.

    A nested field goes by a name with dots.
    """
    fields = to_json(config, plain_integers=True) if hasattr(config, "DESCRIPTOR") else config
    if not isinstance(fields, dict):
        return {}
    flat = dict(fields)
    for name, value in fields.items():
        for key, nested in _as_plain(value).items():
            flat[f"{name}.{key}"] = nested
    return flat


def _loosely(name: str) -> str:
    """Returns a name without its case, spaces, hyphens and underscores, for comparing."""
    return re.sub(r"[\s_-]+", "", name).casefold()


def _value(name: str, cell: Any, field: Schema | None, row: Row) -> Any:
    """Returns the value of a cell, for a field with this schema.

    A CSV cell is text, in which a list is written as in a trial file, and a number as its spreadsheet writes it.
    """
    kind = (field or {}).get("type")
    if kind == "string" and isinstance(cell, float | bool):  # JSON has lost its spelling: 1.50 would be "1.5"
        raise InputError(f"{name} is text, so put quotes around {json.dumps(cell)}")
    if not isinstance(cell, Text) or (kind == "string" and "enum" not in (field or {})):
        return cell
    text = cell.strip()
    if row.has_decimal_commas and kind in ("integer", "number"):
        if re.fullmatch(r"[-+]?[1-9]\d{0,2}(\.\d{3})+", text):
            raise InputError(f"the point in '{text}' may mark thousands or decimals: write {name} without it")
        text = with_decimal_point(text)
    return Text(text) if name == ID else parse_value(text)


def _as_text(value: Any) -> str:
    return str(value) if isinstance(value, str) else json.dumps(value, sort_keys=True, default=str)
