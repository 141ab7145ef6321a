"""What an environment's step and an actor's answer must satisfy. Each check returns the breach, if any."""

import json
import math
from collections.abc import Sequence

from trialyard import pb
from trialyard.core.participants import Seat


def breach_in_step(step: pb.Step, views: list[pb.View], seats: Sequence[Seat], tick: int, due: int) -> str | None:
    if step.tick != tick:
        return f"it sent the step of tick {step.tick} where tick {tick} was due"
    seen = set()
    asks = False
    for view in views:
        index = view.seat
        if index >= len(seats):
            return f"its step has a view for seat {index}, but the trial has {len(seats)} seats"
        seat = seats[index]
        if index in seen:
            return f"its step has two views for '{seat.name}'"
        seen.add(index)
        if not math.isfinite(view.reward):
            return f"its reward for '{seat.name}' is {view.reward}"
        if view.act:
            asks = True
            if not seat.plays:
                return f"it asked the observer '{seat.name}' to act"
            if seat.finished or view.finished:
                return f"it asked '{seat.name}', who has finished, to act"
            if seat.observation is None and not view.HasField("observation"):
                return f"it asked '{seat.name}' to act without ever giving it an observation"
        if view.rejection and not due & seat.bit:
            return f"it rejected a move by '{seat.name}', who had not been asked for one"
        if view.outcome and not (seat.plays and view.outcome in pb.Outcome.values()):
            return f"its outcome for '{seat.name}' is not a player's win, draw or loss"
    if not (asks or step.done or step.truncated):
        return "its step is neither done nor truncated, and asks nobody to act"
    if step.info and not isinstance(_parse(step.info), dict):
        return "its step's info is not a JSON object"
    return None


def breach_in_extras(action: pb.Action) -> str | None:
    if action.note and _parse(action.note) is ...:
        return "its note is not JSON"
    if not all(map(math.isfinite, action.usage.values())):
        return "its usage holds a number that is not finite"
    return None


def _parse(text: str) -> object:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return ...
