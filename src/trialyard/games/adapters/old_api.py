"""Explains the errors of a game that was written for the old Gym or PettingZoo API."""

import inspect
from collections.abc import Mapping
from typing import Any

from trialyard.errors import ContractError

SHIMMY = "wrap it in shimmy's GymV21CompatibilityV0"
_RESET = "`def reset(self, *, seed=None, options=None)` must return (observation, info)"
_STEP = "step must return (observation, reward, terminated, truncated, info): split `done` into those two"


def _old(problem: str, remedy: str) -> ContractError:
    return ContractError(f"{problem}, as in the old Gym API. {remedy}")


def check_takes_seed(env: Any) -> None:
    """Raises ContractError, with what to change, if an environment's `reset` takes no seed."""
    parameters = inspect.signature(env.reset).parameters
    takes_any_keyword = any(parameter.kind == parameter.VAR_KEYWORD for parameter in parameters.values())
    if "seed" not in parameters and not takes_any_keyword:
        raise _old("its reset takes no seed", _RESET) from None


def check_reset(result: Any) -> Any:
    """Returns the result of a `reset` if it is an observation and an info, and otherwise raises ContractError."""
    if isinstance(result, tuple | list) and len(result) == 2 and isinstance(result[1], Mapping | None):
        return result
    raise _old(f"its reset returned a {type(result).__name__} with no info", _RESET)


def check_step_error(error: ValueError) -> None:
    """Raises ContractError, with what to change, if an error means that `step` returned four values.

    The values may have been unpacked by a wrapper, so only the error's text tells.
    """
    if "expected 5, got 4" in str(error):
        raise _old("its step returned four values", f"Its {_STEP}") from None
