"""Checks the options of a report, which are the same for a run that is played and for one that is scored again."""

from collections.abc import Iterable, Mapping
from math import isfinite
from numbers import Real

from trialyard.errors import InputError, brief
from trialyard.evaluation.schedule import Reporting


def reporting_for(
    gate: float | None,
    pass_at: Iterable[int],
    by: str | Iterable[str],
    *,
    success: str | None,
    success_return: float | None,
    worst: Mapping[str, float] | None,
) -> Reporting:
    """Returns a user's options as one value. It refuses those that are wrong for any run."""
    if success_return is not None and not isfinite(success_return):
        raise InputError(f"the return that counts as a success is a finite number, not {success_return}")
    if success is not None and not (isinstance(success, str) and success):
        raise InputError(f"success is the name of a score, not {brief(success)}")
    if not isinstance(worst or {}, Mapping):
        raise InputError(f"worst maps the names of scores to values, and cannot be {brief(worst)}")
    for name, value in (worst or {}).items():
        if not (isinstance(value, Real) and isfinite(value)):
            raise InputError(f"the worst of the score '{name}' is a truth value or a finite number, not {brief(value)}")
    return Reporting(
        gate=gate,
        pass_at=tuple(dict.fromkeys(pass_at)),
        by=tuple(dict.fromkeys([by] if isinstance(by, str) else by)),
        success_return=success_return,
        success=success,
        worst=tuple((name, float(value)) for name, value in (worst or {}).items()),
    )


def check_gate(gate: float | None, *, is_alone: bool) -> None:
    """Refuses a gate that is out of range. `is_alone` says whether the run has only one agent."""
    if is_alone and gate is not None and not 0 <= gate < 1:
        raise InputError(f"the gate for one actor is the success rate to show, from 0 to below 1, not {gate}")
    if not is_alone and gate is not None and not 0 <= gate < 0.5:
        raise InputError(f"the gate's margin is in points of score, from 0 to below 0.5, not {gate}")


def check_pass_at(ks: Iterable[int], repeats: int) -> None:
    """Refuses a k for which a task has too few tries."""
    for k in ks:
        if not (isinstance(k, int) and 1 <= k <= repeats):
            raise InputError(f"pass@{k} needs a k from 1 to the number of repeats, which is {repeats}")


def check_for_versus(reporting: Reporting) -> None:
    """Refuses the options that mean nothing where agents meet."""
    if reporting.pass_at or reporting.success_return is not None:
        raise InputError("--pass-at and --success-return are for agents that play alone, and these meet")
