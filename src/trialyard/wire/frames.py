"""Translates between events and the protobuf frames that say the same."""

from collections.abc import Callable, Sequence
from typing import Any

from trialyard import pb
from trialyard.core.events import (
    Action,
    Actions,
    Ending,
    Event,
    Join,
    SeatName,
    Start,
    Step,
    StepExtra,
    Turn,
    TurnExtra,
    members,
    read_uses,
    write_uses,
)

_NO_EXTRA = StepExtra()


def write_step(wire: pb.Step, step: Step) -> None:
    """Writes a step into its message, with a view for each seat that the step says something about."""
    observed = step.observed
    asked = step.asked
    rewarded = step.rewarded
    extra = step.extra
    viewed = observed | asked | rewarded
    if extra is not None:
        if extra.original:  # sets of seats could not express this step, so it is passed on as it came
            return wire.CopyFrom(extra.original)
        wire.done = extra.done
        wire.truncated = extra.truncated
        wire.rules = extra.rules
        wire.random_state = extra.random_state
        if extra.failure is not None:
            wire.failure.CopyFrom(extra.failure)
        if extra.sandbox is not None:
            wire.sandbox = extra.sandbox
        viewed |= extra.viewed
    wire.tick = step.tick
    if step.info:
        wire.info = step.info
    observations = iter(step.observations)
    rewards = iter(step.rewards)
    aids = iter(step.aids)
    add = wire.views.add
    for seat in members(viewed):
        view = add()
        bit = 1 << seat
        if seat:
            view.seat = seat
        if observed & bit:
            view.observation = next(observations)
        if asked & bit:
            view.act = True
        if rewarded & bit:
            view.reward = next(rewards)
        if (observed | asked) & bit:
            own_aids = next(aids, None)
            if own_aids:
                view.aids.MergeFromString(own_aids)
        if extra is not None:
            if seat in extra.outcomes:
                view.outcome = extra.outcomes[seat]
            if seat in extra.rejections:
                view.rejection = extra.rejections[seat]
            if extra.teams or extra.roles:
                view.team = extra.teams.get(seat, "")
                view.role = extra.roles.get(seat, "")
            if extra.finished & bit:
                view.finished = True
            if (extra.terminations | extra.truncations) & bit:
                view.terminated = (extra.terminations & bit) > 0
                view.truncated = (extra.truncations & bit) > 0
    return None


def read_step(slot: int, wire: pb.Step, most_seats: int) -> Step:
    """Reads a step from its message.

    If sets of seats cannot express the message, it is also kept whole in `extra.original`. That goes for a view of a
    seat from `most_seats` up, whose bit alone could fill the memory.
    """
    extra = StepExtra(wire.done, wire.truncated, wire.rules, random_state=wire.random_state)
    if wire.HasField("failure"):
        extra.failure = wire.failure
    if wire.HasField("sandbox"):
        extra.sandbox = wire.sandbox
    observed = 0
    asked = 0
    rewarded = 0
    observations = []
    rewards = []
    aids = []
    order = [(view.seat, view) for view in wire.views]
    views = dict(order)
    seats = sorted(seat for seat in views if seat < most_seats)
    if len(seats) != len(order) or seats != list(views):  # a view is repeated, out of range or out of order
        extra.original = wire
    for seat in seats:
        view = views[seat]
        bit = 1 << seat
        if view.HasField("observation"):
            observed |= bit
            observations.append(view.observation)
        if view.act:
            asked |= bit
        if (observed | asked) & bit:
            aids.append(view.aids.SerializeToString() if view.HasField("aids") else b"")
        elif view.HasField("aids"):
            extra.original = wire
        # A view with nothing in it gives a reward of 0, which the record shows.
        if view.reward or not (observed | asked) & bit:
            rewarded |= bit
            rewards.append(view.reward)
        if view.rejection:
            extra.rejections[seat] = view.rejection
        if view.outcome:
            extra.outcomes[seat] = view.outcome
        if view.team:
            extra.teams[seat] = view.team
        if view.role:
            extra.roles[seat] = view.role
        if view.finished:
            extra.finished |= bit
        if view.terminated:
            extra.terminations |= bit
        if view.truncated:
            extra.truncations |= bit
    return Step(
        slot,
        wire.tick,
        observed,
        asked,
        rewarded,
        observations,
        rewards,
        aids if any(aids) else (),
        wire.info,
        None if extra == _NO_EXTRA else extra,
    )


def write_action(wire: pb.Action, action: Action) -> None:
    """Writes an actor's answer into its message."""
    if action.extra is not None:
        wire.CopyFrom(action.extra)
    wire.tick = action.tick
    wire.payload = action.payload
    if action.note:
        wire.note = action.note


def read_action(slot: int, wire: pb.Action) -> Action:
    """Reads an actor's answer from its message, which is kept as `extra` only if it has one of the rarer fields."""
    has_extra = wire.attempt or wire.HasField("unreadable") or wire.usage
    return Action(slot, wire.tick, wire.payload, wire.note, wire if has_extra else None)


def _write_turn(wire: pb.Turn, turn: Turn) -> None:
    wire.tick = turn.tick
    wire.observation = turn.observation
    wire.reward = turn.reward
    wire.act = turn.act
    if turn.aids:
        wire.aids.MergeFromString(turn.aids)
    if extra := turn.extra:
        wire.rejection = extra.rejection
        wire.attempt = extra.attempt
        wire.finished = extra.finished
        wire.terminated = extra.terminated
        wire.truncated = extra.truncated


def _read_turn(slot: int, wire: pb.Turn) -> Turn:
    aids = wire.aids.SerializeToString() if wire.HasField("aids") else b""
    turn = Turn(slot, wire.tick, wire.observation, wire.reward, wire.act, aids)
    if wire.rejection or wire.attempt or wire.finished or wire.terminated or wire.truncated:
        turn.extra = TurnExtra(wire.rejection, wire.attempt, wire.finished, wire.terminated, wire.truncated)
    return turn


def _write_actions(wire: pb.Actions, actions: Actions) -> None:
    wire.tick = actions.tick
    wire.seats.extend(members(actions.seats))
    wire.payloads.extend(actions.payloads)


def _read_actions(slot: int, wire: pb.Actions) -> Actions:
    payloads = wire.payloads[:]
    seats = wire.seats or range(len(payloads))  # they may be left out if every seat has a payload
    return Actions(slot, wire.tick, sum(1 << seat for seat in seats), payloads)


def _write_start(wire: pb.Start, start: Start) -> None:
    wire.trial_id = start.trial_id
    wire.implementation = start.implementation
    wire.name = start.name
    wire.config = start.config
    wire.trial_config = start.trial_config
    wire.seed = start.seed
    wire.uses.extend(map(write_uses, start.uses))
    wire.past_ticks = start.past_ticks
    wire.max_steps = start.max_steps
    if start.reset is not None:
        wire.reset.CopyFrom(start.reset)


def _read_start(slot: int, wire: pb.Start) -> Start:
    return Start(
        slot,
        wire.trial_id,
        wire.implementation,
        wire.name,
        _read_seats(wire.seats),
        list(map(read_uses, wire.uses)),
        wire.config,
        wire.trial_config,
        wire.seed,
        wire.reset if wire.HasField("reset") else None,
        wire.past_ticks,
        wire.max_steps,
    )


def _write_join(wire: pb.Join, join: Join) -> None:
    wire.trial_id = join.trial_id
    wire.implementation = join.implementation
    wire.seat = join.seat
    wire.environment_name = join.environment_name
    wire.spec_id = join.spec_id
    wire.config = join.config
    wire.seed = join.seed
    wire.rules = join.rules
    wire.max_rejections = join.max_rejections
    wire.restoring = join.restoring
    wire.recoverable = join.recoverable
    if join.rollout is not None:
        wire.rollout = join.rollout
    if join.weights is not None:
        wire.weights.CopyFrom(join.weights)
    if join.options:
        wire.options = join.options
    if join.cost_limit is not None:
        wire.cost_limit.CopyFrom(join.cost_limit)
    if join.sandbox is not None:
        wire.sandbox = join.sandbox
    if join.lengths:
        wire.lengths.update(dict(join.lengths))


def _read_join(slot: int, wire: pb.Join) -> Join:
    return Join(
        slot,
        wire.trial_id,
        wire.implementation,
        wire.seat,
        _read_seats(wire.seats),
        wire.environment_name,
        wire.spec_id,
        wire.config,
        wire.seed,
        wire.rules,
        wire.max_rejections,
        tuple(sorted(wire.lengths.items())) if wire.lengths else (),
        wire.recoverable,
        wire.restoring,
        wire.rollout if wire.HasField("rollout") else None,
        wire.weights if wire.HasField("weights") else None,
        wire.options,
        wire.cost_limit if wire.HasField("cost_limit") else None,
        wire.sandbox if wire.HasField("sandbox") else None,
    )


def write_seats(frame: pb.Frame, event: Start | Join) -> None:
    """Adds the trial's seats to the frame of a Start or Join."""
    wire = frame.start.seats if type(event) is Start else frame.join.seats
    for seat in event.seats:
        wire.add(name=seat.name, actor_class=seat.actor_class)


def _read_seats(wire: Sequence[pb.SeatName]) -> tuple[SeatName, ...]:
    return tuple(SeatName(seat.name, seat.actor_class) for seat in wire) if wire else ()


def _write_ending(wire: pb.Ending, ending: Ending) -> None:
    wire.end.CopyFrom(ending.end)
    wire.tick = ending.tick
    wire.reward = ending.reward
    wire.total_reward = ending.total_reward
    wire.outcome = ending.outcome
    wire.linger = ending.linger


def _read_ending(slot: int, wire: pb.Ending) -> Ending:
    return Ending(slot, wire.end, wire.tick, wire.reward, wire.total_reward, wire.outcome, wire.linger)


_WRITERS: dict[type, tuple[str, Callable[[Any, Any], None]]] = {
    Start: ("start", _write_start),
    Join: ("join", _write_join),
    Step: ("step", write_step),
    Turn: ("turn", _write_turn),
    Action: ("action", write_action),
    Actions: ("actions", _write_actions),
    Ending: ("ending", _write_ending),
}
_READERS: dict[str | None, Callable[[int, Any], Event]] = {
    "start": _read_start,
    "join": _read_join,
    "turn": _read_turn,
    "action": read_action,
    "actions": _read_actions,
    "ending": _read_ending,
}


def write_frame(frame: pb.Frame, event: Event) -> pb.Frame:
    """Writes a whole event into a frame, and returns the frame."""
    write_bare_frame(frame, event)
    if type(event) is Start or type(event) is Join:
        write_seats(frame, event)
    return frame


def write_bare_frame(frame: pb.Frame, event: Event) -> None:
    """Writes an event into a frame, without the seats of a Start or Join."""
    if type(event) is pb.Frame:
        frame.CopyFrom(event)
    else:
        kind, write = _WRITERS[type(event)]
        frame.slot = event.slot
        write(getattr(frame, kind), event)
        if type(event) is Step or type(event) is Action:
            frame.seconds = event.own_seconds


def to_frame(event: Event) -> pb.Frame:
    """Returns an event as a frame: a new one, or the event itself if it is a frame already."""
    return event if type(event) is pb.Frame else write_frame(pb.Frame(), event)


def from_service(frame: pb.Frame, most_seats: int) -> Event:
    """Returns the event for a service's frame. Rarer kinds, and kinds that are not a service's to send, stay frames."""
    kind = frame.WhichOneof("kind")
    event: Step | Action
    if kind == "step":
        event = read_step(frame.slot, frame.step, most_seats)
    elif kind == "action":
        event = read_action(frame.slot, frame.action)
    else:
        return frame
    event.own_seconds = frame.seconds
    return event


def from_orchestrator(frame: pb.Frame) -> Event:
    """Returns the event for a frame that the orchestrator sent. Rarer kinds stay frames."""
    kind = frame.WhichOneof("kind")
    if kind not in _READERS:
        return frame
    return _READERS[kind](frame.slot, getattr(frame, str(kind)))
