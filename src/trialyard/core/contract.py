"""What steps and answers must satisfy. Each check returns the violation, if any."""

import json
import math
from collections.abc import Sequence
from typing import Any

from trialyard import pb
from trialyard.core.events import SeatName, Step, StepExtra, members
from trialyard.core.participants import Participant, Payloads, SeatState
from trialyard.values import OUTCOMES

_decode_json = json.JSONDecoder().raw_decode
_LONGEST_NAME = 200
_ENDS = "who is terminated and who truncated"

NOT_REPLAYABLE = "its environment declares that it is not replayable"


def step_violation(
    step: Step, seats: Sequence[SeatState], tick: int, may_act: int, observed: int, asked_before: int
) -> str | None:
    """The sets of seats are the players that have not finished, those with an observation, and those last asked."""
    if step.tick != tick:
        return f"it sent the step of tick {step.tick} where tick {tick} was due"
    asked, extra = step.asked, step.extra
    if (viewed := step.observed | asked | step.rewarded) >> len(seats):
        return _unknown_seat(viewed.bit_length() - 1, seats)
    if extra is not None:
        if violation := _extra_violation(extra, seats, asked_before):
            return violation
        may_act &= ~extra.finished
    if step.rewarded and not math.isfinite(sum(step.rewards)):
        for index, reward in zip(members(step.rewarded), step.rewards, strict=True):
            if not math.isfinite(reward):
                return f"its reward for '{seats[index].name}' is {reward}"
    if wrong := asked & ~(may_act & (observed | step.observed)):
        seat = seats[members(wrong)[0]]
        if not seat.plays:
            return f"it asked the observer '{seat.name}' to act"
        if not may_act & seat.bit:
            return f"it asked '{seat.name}', who has finished, to act"
        return f"it asked '{seat.name}' to act without ever giving it an observation"
    if not (asked or (extra and (extra.done or extra.truncated))):
        return "its step is neither done nor truncated, and asks nobody to act"
    return None


def _extra_violation(extra: StepExtra, seats: Sequence[SeatState], asked_before: int) -> str | None:
    seen = set()
    for view in extra.original.views if extra.original else ():
        if view.seat in seen:
            return f"its step has two views for '{seats[view.seat].name}'"
        if view.seat >= len(seats):
            return _unknown_seat(view.seat, seats)
        seen.add(view.seat)
    if (viewed := extra.viewed) >> len(seats):
        return _unknown_seat(viewed.bit_length() - 1, seats)
    if not (extra.done or extra.truncated) and (wrong := (extra.terminations | extra.truncations) & ~extra.finished):
        return f"it terminated or truncated '{seats[members(wrong)[0]].name}', who has not finished"
    for index in extra.rejections:
        if not asked_before >> index & 1:
            return f"it rejected a move by '{seats[index].name}', who had not been asked for one"
    for index, outcome in extra.outcomes.items():
        if not (seats[index].plays and outcome in OUTCOMES):
            return f"its outcome for '{seats[index].name}' is not a player's win, draw or loss"
    for index, name in (*extra.teams.items(), *extra.roles.items()):
        if not seats[index].plays:
            return f"it gave the observer '{seats[index].name}' a team or a role"
        if not (name.isprintable() and len(name) <= _LONGEST_NAME):
            return f"the team or role of '{seats[index].name}' is not a name of at most {_LONGEST_NAME} characters"
    return None


def _unknown_seat(index: int, seats: Sequence[SeatState]) -> str:
    return f"its step has a view for seat {index}, but the trial has {len(seats)} seats"


def message_violation(message: pb.Message, parties: Sequence[Participant], environment: Participant) -> str | None:
    """Checks a message before it is delivered, since its receiver would fail on it and be blamed.

    `parties` are its sender and its receivers. Participants of other protocols may send each other anything.
    """
    payloads = environment.offer.payloads
    if payloads and any(one.offer.is_native for one in parties) and (error := payloads.message_error(message)):
        return f"it sent a message to '{message.to}', and {error}"
    return None


def note_violation(note: str, billed: pb.Action | pb.Note | None) -> str | None:
    if note and parse_json(note) is ...:
        return "its note is not JSON"
    if billed and not all(map(math.isfinite, billed.usage.values())):
        return "its usage holds a number that is not finite"
    return None


def parse_json(text: str) -> Any:
    """Returns `...` for text that is not JSON."""
    try:
        value, end = _decode_json(text := text.strip(" \t\n\r"))  # json.loads takes twice as long
        return value if end == len(text) else ...
    except (ValueError, RecursionError):
        return ...


def step_difference(recorded: Step, fresh: Step, seats: Sequence[SeatName], payloads: Payloads | None) -> str | None:
    """How a step that was played again differs. Aids and info do not count: info may well hold timings."""
    if _facts(recorded, seats, None) == _facts(fresh, seats, None):
        return None
    before, now = _facts(recorded, seats, payloads), _facts(fresh, seats, payloads)
    if not (recorded.extra and recorded.extra.terminations | recorded.extra.truncations):
        now[_ENDS] = before[_ENDS]  # the first release did not record them
    for what in {**before, **now}:
        if before.get(what) != now.get(what):
            return f"{what} was {_brief(before.get(what))} and is now {_brief(now.get(what))}"
    return None


def _facts(step: Step, seats: Sequence[SeatName], payloads: Payloads | None) -> dict[str, Any]:
    def name(index: int) -> str:
        return f"'{seats[index].name}'" if index < len(seats) else f"seat {index}"

    extra, facts = step.extra or StepExtra(), dict[str, Any]()
    for index, observation in zip(members(step.observed), step.observations, strict=True):
        meaning = payloads.meaning(seats[index].actor_class, observation) if payloads and index < len(seats) else None
        facts[f"the observation of {name(index)}"] = observation if meaning is None else meaning
    for what, values in (
        ("the reward that came with it for {}", zip(members(step.rewarded), step.rewards, strict=True)),
        ("whether {} is asked to act", ((index, True) for index in members(step.asked))),
        ("the rejection of {}", extra.rejections.items()),
        ("the team of {}", extra.teams.items()),
        ("the role of {}", extra.roles.items()),
        ("whether {} has finished", ((index, True) for index in members(extra.finished))),
        ("the outcome for {}", ((index, OUTCOMES.get(outcome)) for index, outcome in extra.outcomes.items())),
    ):
        facts.update((what.format(name(index)), value) for index, value in values if value)
    facts[_ENDS] = [list(map(name, members(ended))) for ended in (extra.terminations, extra.truncations)]
    return {**facts, "the tick": step.tick, "done": extra.done, "truncated": extra.truncated and not extra.done}


def _brief(value: Any) -> str:
    text = "nothing" if value is None else json.dumps(value, ensure_ascii=False, default=bytes.hex)
    return text if len(text) <= 300 else text[:300] + "..."


def is_repeat(earlier: pb.Frame, frame: pb.Frame, tick: int) -> bool:
    """Whether a new instance is sending again what the lost one had sent, where either has no sequence number."""

    def gist(one: pb.Frame) -> object:
        message, feedback = one.message, one.feedback
        return message.to, message.type, feedback.to, feedback.tick

    is_alike = not (earlier.sequence and frame.sequence) and gist(earlier) == gist(frame)
    return is_alike and (earlier.HasField("feedback") or earlier.message.tick == tick)
