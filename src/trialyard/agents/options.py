"""Checks the values of the options that actors take."""

import math
import os
from pathlib import Path
from typing import Any

import trialyard as ty
from trialyard._util.files import read_text

UNLIMITED_GAME_ATTEMPTS = 3
"""The unreadable replies in a row that a judge has, or a player in a game that sets no limit."""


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


def read_system(system: object, system_file: str | os.PathLike[str] | None) -> str | None:
    """Returns the text that the option `system` or `system_file` gives, or None if neither is given."""
    if system_file is None:
        return None if system is None else str(system)
    if system is not None:
        raise ty.InputError("give system or system_file, not both")
    return read_text(Path(str(system_file)).expanduser())
