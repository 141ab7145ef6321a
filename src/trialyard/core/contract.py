"""Checks steps, answers and messages against the protocol, and compares a repeated step with its record.

Each check returns the violation in words, or None if there is none.
"""

import json
import math
import struct
from collections.abc import Sequence
from typing import Any

from trialyard import pb
from trialyard.core.events import SeatName, Step, StepExtra, members
from trialyard.core.participants import Participant, Payloads, SeatState
from trialyard.values import OUTCOMES

_decode_json = json.JSONDecoder().raw_decode
_LONGEST_NAME = 200
_ENDS = "who is terminated and who truncated"
_VECTOR = "the vector reward that came with it for "
_FORMATS = {  # of the struct module, by NumPy's name
    "bool": "?",
    **{f"int{bits}": code for bits, code in zip((8, 16, 32, 64), "bhiq", strict=True)},
    **{f"uint{bits}": code for bits, code in zip((8, 16, 32, 64), "BHIQ", strict=True)},
    **{f"float{bits}": code for bits, code in zip((16, 32, 64), "efd", strict=True)},
}

NOT_REPLAYABLE = "its environment declares that it is not replayable"
FROM_VECTOR = "it is an episode of a Gymnasium vector that was given whole, whose copies cannot be set up one by one"


def step_violation(
    step: Step, seats: Sequence[SeatState], tick: int, may_act: int, observed: int, asked_before: int
) -> str | None:
    """Returns how a step breaks the protocol, if it does.

    Args:
        step: the step that the environment has sent.
        seats: all of the trial's seats.
        tick: the tick that is due.
        may_act: the set of the players that have not finished.
        observed: the set of the seats that have had an observation.
        asked_before: the set of the seats that the previous step asked to act.
    """
    if step.tick != tick:
        return f"it sent the step of tick {step.tick} where tick {tick} was due"
    asked = step.asked
    extra = step.extra
    viewed = step.observed | asked | step.rewarded
    if viewed >> len(seats):  # it has a bit beyond the last seat's
        return _unknown_seat(viewed.bit_length() - 1, seats)
    if extra is not None:
        if violation := _extra_violation(extra, seats, asked_before):
            return violation
        may_act &= ~extra.finished
    if step.rewarded and not math.isfinite(sum(step.rewards)):
        for index, reward in zip(members(step.rewarded), step.rewards, strict=True):
            if not math.isfinite(reward):
                return f"its reward for '{seats[index].name}' is {reward}"
    able_to_act = may_act & (observed | step.observed)
    if wrongly_asked := asked & ~able_to_act:
        seat = seats[members(wrongly_asked)[0]]
        if not seat.plays:
            return f"it asked the observer '{seat.name}' to act"
        if not may_act & seat.bit:
            return f"it asked '{seat.name}', who has finished, to act"
        return f"it asked '{seat.name}' to act without ever giving it an observation"
    if not (asked or (extra and (extra.done or extra.truncated))):
        return "its step is neither done nor truncated, and asks nobody to act"
    return None


def _extra_violation(extra: StepExtra, seats: Sequence[SeatState], asked_before: int) -> str | None:
    """Returns how the rarer parts of a step break the protocol, if they do."""
    if extra.original:
        seen = set()
        for view in extra.original.views:
            if view.seat in seen:
                return f"its step has two views for '{seats[view.seat].name}'"
            if view.seat >= len(seats):
                return _unknown_seat(view.seat, seats)
            seen.add(view.seat)
    viewed = extra.viewed
    if viewed >> len(seats):
        return _unknown_seat(viewed.bit_length() - 1, seats)
    if not (extra.done or extra.truncated):
        unfinished = (extra.terminations | extra.truncations) & ~extra.finished
        if unfinished:
            return f"it terminated or truncated '{seats[members(unfinished)[0]].name}', who has not finished"
    if extra.failure is not None and (violation := _failure_violation(extra, seats, asked_before)):
        return violation
    for index in extra.rejections:
        if not (asked_before >> index) & 1:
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


def _failure_violation(extra: StepExtra, seats: Sequence[SeatState], asked_before: int) -> str | None:
    """Returns how a step that reports a seat's failure breaks the protocol, if it does."""
    assert extra.failure is not None
    index = extra.failure.seat
    if not extra.done:
        return "its step has a failure, and is not done"
    if index not in members(asked_before) or seats[index].info.simulated:
        return f"its step has a failure of seat {index}, which is simulated or had not been asked to act"
    return None


def _unknown_seat(index: int, seats: Sequence[SeatState]) -> str:
    return f"its step has a view for seat {index}, but the trial has {len(seats)} seats"


def message_violation(message: pb.Message, parties: Sequence[Participant], environment: Participant) -> str | None:
    """Checks a message before it is delivered, since its receiver would fail on it and be blamed.

    `parties` are its sender and its receivers. Participants of other protocols may send each other anything.
    """
    payloads = environment.offer.payloads
    if not (payloads and any(party.offer.is_native for party in parties)):
        return None
    if error := payloads.message_error(message):
        return f"it sent a message to '{message.to}', and {error}"
    return None


def note_violation(note: str, billed: pb.Action | pb.Note | None) -> str | None:
    """Returns what is wrong with an actor's note, or with the usage in `billed`, if anything is."""
    if note and parse_json(note) is ...:
        return "its note is not JSON"
    if billed and not all(map(math.isfinite, billed.usage.values())):
        return "its usage holds a number that is not finite"
    return None


def parse_json(text: str) -> Any:
    """Returns the value of a JSON text, or `...` if the text is not JSON. None would be JSON's null."""
    text = text.strip(" \t\n\r")
    try:
        value, end = _decode_json(text)  # json.loads takes twice as long
        return value if end == len(text) else ...
    except (ValueError, RecursionError):
        return ...


def step_difference(recorded: Step, fresh: Step, seats: Sequence[SeatName], payloads: Payloads | None) -> str | None:
    """Returns the first way in which a step that was played again differs from its record, if there is any.

    Info does not count, since it may well hold timings. Of the aids, only vector rewards do.
    """
    # Equal bytes need no decoding. Unequal bytes may still mean the same, as when a message holds a map.
    if _facts(recorded, seats, None) == _facts(fresh, seats, None):
        return None
    before = _facts(recorded, seats, payloads)
    now = _facts(fresh, seats, payloads)
    if not (recorded.extra and recorded.extra.terminations | recorded.extra.truncations):
        now[_ENDS] = before[_ENDS]  # the first release did not record them
    for fact in {**before, **now}:
        is_new_vector = fact.startswith(_VECTOR) and fact not in before  # a vector of one was once only a number
        if before.get(fact) != now.get(fact) and not is_new_vector:
            return f"{fact} was {_brief(before.get(fact))} and is now {_brief(now.get(fact))}"
    return None


def _facts(step: Step, seats: Sequence[SeatName], payloads: Payloads | None) -> dict[str, Any]:
    """Returns what a step says, keyed by phrases that fit an error message. `payloads` decodes its observations."""

    def name(index: int) -> str:
        return f"'{seats[index].name}'" if index < len(seats) else f"seat {index}"

    extra = step.extra or StepExtra()
    facts: dict[str, Any] = {}
    for index, observation in zip(members(step.observed), step.observations, strict=True):
        meaning = None
        if payloads and index < len(seats):
            meaning = payloads.meaning(seats[index].actor_class, observation)
        facts[f"the observation of {name(index)}"] = observation if meaning is None else meaning
    for phrase, values_by_seat in (
        ("the reward that came with it for {}", zip(members(step.rewarded), step.rewards, strict=True)),
        ("whether {} is asked to act", ((index, True) for index in members(step.asked))),
        ("the rejection of {}", extra.rejections.items()),
        ("the team of {}", extra.teams.items()),
        ("the role of {}", extra.roles.items()),
        ("whether {} has finished", ((index, True) for index in members(extra.finished))),
        ("the outcome for {}", ((index, OUTCOMES.get(outcome)) for index, outcome in extra.outcomes.items())),
    ):
        for index, value in values_by_seat:
            if value:
                facts[phrase.format(name(index))] = value
    for index, aids in zip(members(step.observed | step.asked), step.aids, strict=False):
        if aids and (vector := pb.Aids.FromString(aids).reward_vector).dtype:
            facts[_VECTOR + name(index)] = _numbers_in(vector)
    facts[_ENDS] = [list(map(name, members(ended))) for ended in (extra.terminations, extra.truncations)]
    facts["the tick"] = step.tick
    facts["done"] = extra.done
    facts["who has failed"] = None if extra.failure is None else name(extra.failure.seat)
    facts["truncated"] = extra.truncated and not extra.done
    return facts


def _numbers_in(array: pb.Array) -> Any:
    """Returns an array's numbers in a row, without NumPy. A malformed array gives its bytes."""
    try:
        return [number for (number,) in struct.iter_unpack(f"<{_FORMATS[array.dtype]}", array.data)]
    except (KeyError, struct.error):
        return array.data


def _brief(value: Any) -> str:
    """Returns a fact's value as JSON, cut to a length that suits an error message."""
    text = "nothing" if value is None else json.dumps(value, ensure_ascii=False, default=bytes.hex)
    return text if len(text) <= 300 else text[:300] + "..."


def is_repeat(earlier: pb.Frame, frame: pb.Frame, tick: int) -> bool:
    """Returns whether a new instance is sending again a message or feedback that the lost instance had sent.

    This is a guess from the addresses, for when either frame has no sequence number. Numbers tell repeats exactly.
    """

    def gist(sent: pb.Frame) -> object:
        message = sent.message
        feedback = sent.feedback
        return message.to, message.type, feedback.to, feedback.tick

    is_alike = not (earlier.sequence and frame.sequence) and gist(earlier) == gist(frame)
    return is_alike and (earlier.HasField("feedback") or earlier.message.tick == tick)
