"""Makes the tasks of a game that takes each row whole, in one field of its config, as a `ToolGame` does."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from trialyard.errors import InputError, choose_from
from trialyard.evaluation.tasks.task import ID, Row, Task, as_text, check_json, id_of, is_empty, loosely
from trialyard.spec.document import Text
from trialyard.spec.params import TrialParams
from trialyard.spec.participants import encode_setting
from trialyard.spec.spec import compiled
from trialyard.spec.tasks import task_as_json

_ABSENT = object()


class WholeRows:
    """Puts each row into the config's task field. No row reaches another field, such as one that lifts a sandbox."""

    def __init__(self, params: TrialParams, by: Sequence[str]) -> None:
        self._params = params
        self._by = by
        self._field = compiled(params.spec).wire.task_field
        self._defaults = _task_in(params)
        self._known = {loosely(name) for name in (ID, *by, *self._defaults)}

    def is_known(self, written: str) -> bool:
        """Returns whether a text is sure to be a column's name. The game declares none, so few are."""
        return loosely(written) in self._known

    def look_over(self, rows: Sequence[Row]) -> None:
        """Checks that some task has each column that the results are broken down by."""
        for column in self._by:
            if loosely(column) == ID:
                continue
            if all(_value_in({**self._defaults, **row.cells}, column) is _ABSENT for row in rows):
                known = choose_from(column, sorted({name for row in rows for name in row.cells}))
                cause = f"there is no column '{column}' to break the results down by; {known}"
                raise InputError(cause, line=rows[0].header_line)

    def task(self, number: int, row: Row) -> Task:
        """Makes a row's task. `number` is its id if the row gives none."""
        own = {}
        for name, cell in row.cells.items():
            if not isinstance(cell, Text):
                check_json(name, cell)
                own[name] = cell
            elif cell or name not in self._defaults:  # an empty cell is a CSV file's only way to leave a value out
                own[name] = str(cell)
        given_id = _value_in(row.cells, ID)
        has_id = not (given_id is _ABSENT or is_empty(given_id) or given_id == "")
        task_id = id_of(given_id if has_id else None, number)
        if not (has_id and ID in own):
            own[ID] = task_id
        whole = {**self._defaults, **own}
        values = {column: _value_in(whole, column) for column in self._by}
        groups = {name: "" if value in (None, _ABSENT) else as_text(value).strip() for name, value in values.items()}
        cells = {name: json.dumps(value, sort_keys=True) for name, value in own.items()}
        return Task(task_id, self._params.with_config(**{self._field: whole}), groups, cells)


def _task_in(params: TrialParams) -> dict[str, Any]:
    """Returns the task that a game's config has already, whose values are the defaults of every row."""
    spec = compiled(params.spec)
    space = spec.environment_config
    assert space
    config = space.decode(encode_setting(space, params.environment.config, "the config of the environment"))
    return dict(json.loads(task_as_json(getattr(config, spec.wire.task_field) or {})))


def _value_in(cells: Any, column: str) -> Any:
    """Returns a column's value, whatever its case and spacing, or `_ABSENT`. A name with dots is a nested value's."""
    if not isinstance(cells, Mapping):
        return _ABSENT
    if column in cells:
        return cells[column]
    wanted = loosely(column)
    for name, value in cells.items():
        if loosely(str(name)) == wanted:
            return value
    parent, dot, rest = column.partition(".")
    return _value_in(_value_in(cells, parent), rest) if dot else _ABSENT
