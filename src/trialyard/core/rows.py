"""Rows: the four frames of an ordinary tick, as tuples.

Filling a protobuf message costs about a microsecond, and a tuple a twentieth of that. A row means exactly
what its frame does. A set of seats is an integer with a bit for each, and its values come in seat order.

    (slot, TURN, tick, observation, reward, act)
    (slot, ACTION, tick, payload)
    (slot, ACTIONS, tick, seats, payloads)
    (slot, STEP, tick, observed, asked, rewarded, observations, rewards)
"""

import functools
from typing import Any

from trialyard import pb

Row = tuple[Any, ...]
TURN, ACTION, ACTIONS, STEP = range(4)
MOST_SEATS = 64


@functools.lru_cache(maxsize=4096)
def members(seats: int) -> tuple[int, ...]:
    return tuple(seat for seat in range(seats.bit_length()) if seats >> seat & 1)


def write_step(step: pb.Step, row: Row) -> None:
    _, _, step.tick, observed, asked, rewarded, observations, rewards = row
    seen, paid, add = iter(observations), iter(rewards), step.views.add
    for seat in members(observed | asked | rewarded):
        view, bit = add(), 1 << seat
        view.seat = seat
        if observed & bit:
            view.observation = next(seen)
        if asked & bit:
            view.act = True
        if rewarded & bit:
            view.reward = next(paid)


def write_frame(frame: pb.Frame, row: Row) -> pb.Frame:
    frame.slot, kind = row[:2]
    if kind == TURN:
        turn = frame.turn
        turn.tick, turn.observation, turn.reward, turn.act = row[2:]
    elif kind == ACTION:
        frame.action.tick, frame.action.payload = row[2:]
    elif kind == ACTIONS:
        frame.actions.tick = row[2]
        frame.actions.seats.extend(members(row[3]))
        frame.actions.payloads.extend(row[4])
    else:
        write_step(frame.step, row)
    return frame
