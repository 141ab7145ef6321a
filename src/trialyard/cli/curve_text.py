"""Writes learning curves as text: a heading for each, and a table of its points with a bar for each return."""

import math
from collections.abc import Sequence

from trialyard._util.text import counted
from trialyard.cli.terminal import table
from trialyard.datasets.curves.results import Curve, CurvePoint

_LONGEST_BAR = 30


def curves_text(curves: Sequence[Curve], limit: int) -> str:
    """Returns the text of the latest `limit` curves, or for 0 of all of them."""
    shown = curves[-limit:]
    parts = ["\n".join([_heading(curve), *_notes(curve), "", _table(curve.points)]) for curve in shown]
    if len(shown) < len(curves):
        parts.append(f"Not shown: {counted(len(curves) - len(shown), 'earlier curve')}. See --limit and --join.")
    return "\n\n".join(parts)


def _heading(curve: Curve) -> str:
    names = [f"{curve.game}: {curve.label} as {curve.side}"]
    names += [f"{key}={value}" for key, value in curve.properties.items()]
    if curve.training_run:
        names.append(f"training run {curve.training_run}")
    if len(curve.bridges) > 1:
        names.append(counted(len(curve.bridges), "bridge"))
    names.append(f"started {curve.started_at.astimezone():%Y-%m-%d %H:%M:%S}")
    return " ".join(", ".join(names).split())


def _notes(curve: Curve) -> list[str]:
    """Returns the lines that say what a curve counts, and what it leaves out."""
    notes = [f"{counted(curve.steps, 'step')}, {counted(curve.episodes, 'finished episode')}"]
    if curve.forfeits:
        notes.append(f"Counted with what they earned: {counted(curve.forfeits, 'forfeit')}")
    if curve.left_out:
        reasons = ", ".join(f"{count:,} {reason}" for reason, count in curve.left_out.items())
        notes.append(
            f"Counted only as steps: {counted(sum(curve.left_out.values()), 'unfinished episode')} ({reasons})"
        )
    if not curve.bridges:
        notes.append("These trials' ids name no bridge, so they may be of several training runs. See --by.")
    return notes


def _table(points: Sequence[CurvePoint]) -> str:
    """Returns the table of points, without the columns that would be empty."""
    columns = {
        "steps": [f"{point.steps:,}" for point in points],
        "episodes": [f"{point.episodes:,}" for point in points],
        "left out": [f"{point.left_out:,}" if point.left_out else "" for point in points],
        "return": _numbers([point.mean_return for point in points]),
        "std": _numbers([point.std_return for point in points]),
        "length": ["" if point.mean_length is None else f"{point.mean_length:,.1f}" for point in points],
        "wins": ["" if point.win_rate is None else f"{point.win_rate:.1%}" for point in points],
        "": _bars(points),
    }
    used = {name: cells for name, cells in columns.items() if any(cells)}
    return table(list(used), zip(*used.values(), strict=True))


def _numbers(values: Sequence[float | None]) -> list[str]:
    """Returns the cells of a column, all with as many decimals as give the largest of them four digits."""
    largest = max((abs(value) for value in values if value and math.isfinite(value)), default=1)
    form = f",.{max(3 - math.floor(math.log10(largest)), 0)}f" if 1e-4 <= largest < 1e12 else ".3e"
    return ["" if value is None else format(value, form) for value in values]


def _bars(points: Sequence[CurvePoint]) -> list[str]:
    """Returns a bar for each mean return.

    The scale runs from the worst episode to the best, and not between the means, so that a flat curve looks flat.
    """
    lowest = min((point.min_return for point in points if point.min_return is not None), default=0)
    highest = max((point.max_return for point in points if point.max_return is not None), default=0)
    span = highest - lowest
    if not 0 < span < math.inf:
        return [""] * len(points)
    shares = [math.nan if point.mean_return is None else (point.mean_return - lowest) / span for point in points]
    return ["#" * (1 + round(share * (_LONGEST_BAR - 1))) if math.isfinite(share) else "" for share in shares]
