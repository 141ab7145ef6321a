"""Checks what a scorer has returned."""

import math
import numbers
from collections.abc import Mapping
from typing import Any

from trialyard.errors import ContractError, brief

Scores = dict[str, bool | float]
"""Each score by its name. The main one is first."""

_MAIN = "success"
_UNNAMED = "score"


def named_scores(returned: Any) -> Scores:
    """Returns a scorer's truth value, number or dictionary as named scores, or raises ContractError.

    The main score is the one named "success", or else the first. A lone value is named "success" if it is a truth
    value, and otherwise "score".
    """
    if not isinstance(returned, Mapping):
        value = _checked("the score", returned)
        return {_MAIN if isinstance(value, bool) else _UNNAMED: value}
    if not (returned and all(isinstance(name, str) and name and name.isprintable() for name in returned)):
        raise ContractError("a dictionary of scores has at least one, and each has a name")
    names = sorted(returned, key=lambda name: name != _MAIN)
    return {name: _checked(f"the score '{name}'", returned[name]) for name in names}


def _checked(what: str, value: Any) -> bool | float:
    if getattr(value, "shape", None) == ():  # NumPy's
        value = value.item()
    if isinstance(value, bool):
        return value
    if isinstance(value, numbers.Real) and math.isfinite(value):
        return float(value)
    raise ContractError(f"{what} is a truth value or a finite number, not {brief(value)}")
