"""A trial's result, for reading."""

import json
import re
from typing import TYPE_CHECKING, Any

from trialyard._util.text import counted
from trialyard.cli.terminal import LEAST_PAUSE_SHOWN, table

if TYPE_CHECKING:
    from trialyard.client.results import TrialInfo

_PICTURE = re.compile(r"data:image/png;base64,[\w+/=]{100,}")
_encode = json.JSONEncoder(ensure_ascii=False).encode


def heading(trial: "TrialInfo") -> str:
    from trialyard.client.results import wire_of

    seed = "with no seed" if wire_of(trial).unseeded else f"seed {trial.seed}"
    lines = [
        f"Trial {trial.id} of {trial.environment}, {seed}: "
        f"{trial.end or trial.state}, after {counted(trial.ticks, 'tick')}"
    ]
    if trial.parent:
        chance = "" if trial.fork_seed is None else f", with the seed {trial.fork_seed}"
        lines.append(f"Forked from {trial.parent} at tick {trial.fork_tick}{chance}")
    if trial.retry_of:
        lines.append(f"It takes up the game of {trial.retry_of}")
    lines += [
        f"{name}: {compact(values)}"
        for name, values in (("info", trial.info), ("properties", trial.properties))
        if values
    ]
    lines += [
        f"The clock of {actor.name} was paused for {actor.paused_seconds:,.1f} s"
        for actor in trial.actors
        if actor.paused_seconds >= LEAST_PAUSE_SHOWN
    ]
    dealt = [kind for kind in ("team", "role") if any(getattr(actor, kind) for actor in trial.actors)]
    rows = [
        [
            a.name,
            a.label,
            *(getattr(a, kind) or "-" for kind in dealt),
            f"{a.total_reward:g}",
            a.outcome or "-",
            "-" if a.feedback is None else f"{a.feedback:g}",
        ]
        for a in trial.actors
    ]
    return "\n".join([*lines, "", table(["seat", "actor", *dealt, "return", "outcome", "feedback"], rows)])


def compact(value: Any) -> str:
    """Returns JSON on one line, without its pictures."""
    return _PICTURE.sub("(a picture)", _encode(value))
