"""Checks the values of the options that actors take."""

import math
from typing import Any

import trialyard as ty


def check_number(name: str, value: Any, kind: type, least: float) -> None:
    """Raises InputError unless an option is a finite number of at least `least`. `kind` is int or float."""
    if type(value) not in (int, kind) or not least <= value < math.inf:
        number = "whole number" if kind is int else "number"
        raise ty.InputError(f"{name} is a {number} of {least:g} or more, not {value!r}")


def check_flags(**flags: Any) -> None:
    """Raises InputError unless each of these options is true or false."""
    for name, value in flags.items():
        if value not in (True, False):
            raise ty.InputError(f"{name} is true or false, not {value!r}")
