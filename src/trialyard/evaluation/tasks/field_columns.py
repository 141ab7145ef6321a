"""Makes the tasks of a game whose config's fields, or whose arguments, are the columns of the task file."""

import functools
import json
import re
from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from typing import Any

from trialyard.errors import InputError, choose_from
from trialyard.evaluation.tasks.column_types import ColumnTypes, with_decimal_point
from trialyard.evaluation.tasks.task import ID, Row, Task, as_text, check_json, id_of, is_empty, loosely
from trialyard.evaluation.tasks.unused_columns import check_unused
from trialyard.games.adapters.arguments import argument_names, declared_types
from trialyard.runtime.names.resolve import ENVIRONMENT_PREFIXES, find_factory, split_prefix
from trialyard.runtime.names.targets import game
from trialyard.spec.document import Text, parse_value, plain
from trialyard.spec.params import TrialParams
from trialyard.spec.protos.schema import Schema
from trialyard.spec.protos.to_json import to_json
from trialyard.spec.spec import compiled


class FieldColumns:
    """Matches a file's column names with the config's fields, whatever their case and spacing."""

    def __init__(self, params: TrialParams, by: Sequence[str]) -> None:
        self._by = by
        self._params = params
        space = compiled(params.spec).environment_config
        name = params.environment.implementation
        self._fields = _fields_in(space.schema() if space else {})
        # The config of a Gymnasium or PettingZoo game is its arguments, which only making it can check.
        self._takes_any = isinstance(name, str) and name.partition(":")[0] in ENVIRONMENT_PREFIXES
        self._names = {loosely(name): name for name in (*by, ID, *self._fields)}
        self._types = ColumnTypes(declared_types(*split_prefix(str(name))) if self._takes_any else {})
        # It takes the game's arguments as JSON, so that tasks with equal arguments make the game only once.
        self._outside_game = functools.cache(lambda options: game(str(name), **json.loads(options)))
        self._used: set[str] = set()  # the columns that reach the game

    def is_known(self, written: str) -> bool:
        """Returns whether a text may be the name of a field, of an argument, or of a column of `by`."""
        return self._find(written) is not None

    def look_over(self, rows: Sequence[Row]) -> None:
        """Learns which columns reach the game and what their types are, and checks the other columns."""
        rows = [replace(row, cells=self._named(row)) for row in rows]
        samples: dict[str, Any] = {}  # each column's first value, or None if it has none
        for row in rows:
            samples |= {name: cell for name, cell in row.cells.items() if samples.get(name) is None}
            if self._takes_any:
                self._types.add({name: cell for name, cell in row.cells.items() if cell is not None}, row)
        self._used = {name for name, sample in samples.items() if self._reaches_game(name, sample)}
        if unused := samples.keys() - self._used - {ID, *map(self._find, self._by)}:
            check_unused(rows, unused, self._used, self._settable())
        for wanted in self._by:
            if self._find(wanted) not in (ID, *samples):
                known = choose_from(wanted, sorted(samples))
                cause = f"there is no column '{wanted}' to break the results down by; {known}"
                raise InputError(cause, line=rows[0].header_line)

    def task(self, number: int, row: Row) -> Task:
        """Makes the task of a row's filled cells. `number` is its id if the row gives none."""
        cells = {name: cell for name, cell in self._named(row).items() if cell is not None}
        values = {name: self._read(name, cell, row) for name, cell in cells.items()}
        used = {name: value for name, value in values.items() if name in self._used}
        params = self._with_arguments(used) if self._takes_any else self._with_config(used)
        config = _as_plain(params.environment.config)
        texts = {name: as_text(config.get(name, value)) for name, value in values.items()}
        task_id = id_of(config.get(ID, values[ID]) if ID in values else None, number)
        with_id = texts | {ID: task_id}
        groups = {column: with_id.get(self._find(column) or "", "").strip() for column in self._by}
        return Task(task_id, params, groups, texts)

    def _find(self, written: str) -> str | None:
        """Returns the field, argument or column that a written name means, or None if it means none."""
        if written in self._fields:
            return written
        if name := self._names.get(loosely(written)):
            return name
        is_argument = self._takes_any and written.strip().isidentifier()
        return written.strip() if is_argument else None

    def _named(self, row: Row) -> dict[str, Any]:
        """Returns a row's cells under their columns' true names, with None for the empty ones."""
        cells = {}
        for written, cell in row.cells.items():
            name = self._find(written) or written
            if name in cells:
                raise InputError(f"there are two columns '{name}'", line=row.header_line)
            cells[name] = None if is_empty(cell) else cell
        return cells

    def _read(self, name: str, cell: Any, row: Row) -> Any:
        """Returns a cell's value. A cell that does not reach the game may hold anything."""
        try:
            return _value(name, cell, self._fields.get(name) or self._types.schema(name), row)
        except InputError:
            if name in self._used:
                raise
            return cell

    def _reaches_game(self, name: str, sample: Any) -> bool:
        """Returns whether the game has a field or an argument of this name. Only making an outside game can tell."""
        if not self._takes_any:
            return name in self._fields
        if name == ID or not name.isidentifier():
            return False
        try:
            options = {**self._params.environment.options, name: plain(sample)}
            self._outside_game(json.dumps(options, sort_keys=True, default=str))
        except InputError as error:
            return not re.search(rf"unexpected keyword argument '{name}'|\(\) takes no arguments", str(error))
        return True

    def _settable(self) -> list[str]:
        """Returns the names of the config's fields, or those of the arguments that an outside game declares."""
        if not self._takes_any:
            return list(self._fields)
        environment = self._params.environment
        with closing(find_factory(environment.implementation, environment.options, is_environment=True)()) as adapter:
            return argument_names(*split_prefix(str(environment.implementation)), adapter)

    def _with_arguments(self, values: dict[str, Any]) -> TrialParams:
        """Returns an outside game with a task's values as its arguments. The game is made, to check them."""
        params = self._params
        arguments = plain({name: self._types.convert(name, value) for name, value in values.items()})
        for name, value in arguments.items():
            check_json(name, value, finite=False)
        options = {**params.environment.options, **arguments}
        made = self._outside_game(json.dumps(options, sort_keys=True))
        if [actor.name for actor in made.actors] != [actor.name for actor in params.actors][: len(made.actors)]:
            raise InputError("with these arguments the game has other seats, and all tasks must share theirs")
        return params.replace(spec=made.spec, environment=replace(params.environment, options=options))

    def _with_config(self, values: dict[str, Any]) -> TrialParams:
        """Returns the game with a task's values in its config. A name with dots is a nested field's."""
        config: dict[str, Any] = {}
        for name in sorted(values):
            *parents, last = name.split(".")
            table = config
            for depth, parent in enumerate(parents, 1):
                if ".".join(parents[:depth]) in values:
                    raise InputError(f"'{name}' is given twice, in two columns")
                table = table.setdefault(parent, {})
            table[last] = values[name]
        return self._params.with_config(**config)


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
