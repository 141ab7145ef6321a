"""Checks of the options that actors take."""

import math
from typing import Any

import trialyard as ty


def check_number(name: str, value: Any, kind: type, least: float) -> None:
    if type(value) not in (int, kind) or not least <= value < math.inf:
        raise ty.InputError(f"{name} is a {'whole ' * (kind is int)}number of {least:g} or more, not {value!r}")


def check_flags(**flags: Any) -> None:
    for name, value in flags.items():
        if value not in (True, False):
            raise ty.InputError(f"{name} is true or false, not {value!r}")
