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
)  # fmt: skip


def write_step(wire: pb.Step, step: Step) -> None:
    observed, asked, rewarded, extra = step.observed, step.asked, step.rewarded, step.extra
    viewed = observed | asked | rewarded
    if extra is not None:
        if extra.original:
            return wire.CopyFrom(extra.original)
        wire.done, wire.truncated, wire.rules = extra.done, extra.truncated, extra.rules
        wire.random_state = extra.random_state
        viewed |= extra.viewed
    wire.tick = step.tick
    if step.info:
        wire.info = step.info
    observations, rewards, aids, add = iter(step.observations), iter(step.rewards), iter(step.aids), wire.views.add
    for seat in members(viewed):
        view, bit = add(), 1 << seat
        if seat:
            view.seat = seat
        if observed & bit:
            view.observation = next(observations)
        if asked & bit:
            view.act = True
        if rewarded & bit:
            view.reward = next(rewards)
        if (observed | asked) & bit and (found := next(aids, None)):
            view.aids.MergeFromString(found)
        if extra is not None:
            if seat in extra.outcomes:
                view.outcome = extra.outcomes[seat]
            if seat in extra.rejections:
                view.rejection = extra.rejections[seat]
            if extra.teams or extra.roles:
                view.team, view.role = extra.teams.get(seat, ""), extra.roles.get(seat, "")
            if extra.finished & bit:
                view.finished = True
            if (extra.terminations | extra.truncations) & bit:
                view.terminated, view.truncated = extra.terminations & bit > 0, extra.truncations & bit > 0
    return None


def read_step(slot: int, wire: pb.Step, most_seats: int) -> Step:
    """A view for a seat from `most_seats` up is left in `original`, since its bit alone could fill the memory."""
    extra = StepExtra(wire.done, wire.truncated, wire.rules, random_state=wire.random_state)
    observed = asked = rewarded = 0
    observations, rewards, aids = [], [], []
    order = [(view.seat, view) for view in wire.views]
    views = dict(order)
    seats = sorted(seat for seat in views if seat < most_seats)
    if len(seats) != len(order) or seats != list(views):
        extra.original = wire
    for seat in seats:
        view, bit = views[seat], 1 << seat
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
        slot, wire.tick, observed, asked, rewarded, observations, rewards, aids if any(aids) else (), wire.info,
        None if extra == _NO_EXTRA else extra,
    )  # fmt: skip


_NO_EXTRA = StepExtra()


def write_action(wire: pb.Action, action: Action) -> None:
    if action.extra is not None:
        wire.CopyFrom(action.extra)
    wire.tick, wire.payload = action.tick, action.payload
    if action.note:
        wire.note = action.note


def read_action(slot: int, wire: pb.Action) -> Action:
    has_extra = wire.attempt or wire.HasField("unreadable") or wire.usage
    return Action(slot, wire.tick, wire.payload, wire.note, wire if has_extra else None)


def _write_turn(wire: pb.Turn, turn: Turn) -> None:
    wire.tick, wire.observation, wire.reward, wire.act = turn.tick, turn.observation, turn.reward, turn.act
    if turn.aids:
        wire.aids.MergeFromString(turn.aids)
    if extra := turn.extra:
        wire.rejection, wire.attempt, wire.finished = extra.rejection, extra.attempt, extra.finished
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
    return Actions(slot, wire.tick, sum(1 << seat for seat in wire.seats or range(len(payloads))), payloads)


def _write_start(wire: pb.Start, start: Start) -> None:
    wire.trial_id, wire.implementation, wire.name = start.trial_id, start.implementation, start.name
    wire.config, wire.trial_config, wire.seed = start.config, start.trial_config, start.seed
    wire.uses.extend(map(write_uses, start.uses))
    wire.past_ticks = start.past_ticks
    if start.reset is not None:
        wire.reset.CopyFrom(start.reset)


def _read_start(slot: int, wire: pb.Start) -> Start:
    return Start(
        slot, wire.trial_id, wire.implementation, wire.name, _read_seats(wire.seats), list(map(read_uses, wire.uses)),
        wire.config, wire.trial_config, wire.seed, wire.reset if wire.HasField("reset") else None, wire.past_ticks,
    )  # fmt: skip


def _write_join(wire: pb.Join, join: Join) -> None:
    wire.trial_id, wire.implementation, wire.seat = join.trial_id, join.implementation, join.seat
    wire.environment_name, wire.spec_id, wire.config = join.environment_name, join.spec_id, join.config
    wire.seed, wire.rules, wire.max_rejections = join.seed, join.rules, join.max_rejections
    wire.restoring, wire.recoverable = join.restoring, join.recoverable
    if join.rollout is not None:
        wire.rollout = join.rollout
    if join.weights is not None:
        wire.weights.CopyFrom(join.weights)
    if join.options:
        wire.options = join.options
    if join.cost_limit is not None:
        wire.cost_limit.CopyFrom(join.cost_limit)
    if join.lengths:
        wire.lengths.update(dict(join.lengths))


def _read_join(slot: int, wire: pb.Join) -> Join:
    return Join(
        slot, wire.trial_id, wire.implementation, wire.seat, _read_seats(wire.seats), wire.environment_name,
        wire.spec_id, wire.config, wire.seed, wire.rules, wire.max_rejections,
        tuple(sorted(wire.lengths.items())) if wire.lengths else (), wire.recoverable, wire.restoring,
        wire.rollout if wire.HasField("rollout") else None, wire.weights if wire.HasField("weights") else None,
        wire.options, wire.cost_limit if wire.HasField("cost_limit") else None,
    )  # fmt: skip


def write_seats(frame: pb.Frame, event: Start | Join) -> None:
    wire = frame.start.seats if type(event) is Start else frame.join.seats
    for seat in event.seats:
        wire.add(name=seat.name, actor_class=seat.actor_class)


def _read_seats(wire: Sequence[pb.SeatName]) -> tuple[SeatName, ...]:
    return tuple(SeatName(seat.name, seat.actor_class) for seat in wire) if wire else ()


def _write_ending(wire: pb.Ending, ending: Ending) -> None:
    wire.end.CopyFrom(ending.end)
    wire.tick, wire.reward, wire.total_reward = ending.tick, ending.reward, ending.total_reward
    wire.outcome, wire.linger = ending.outcome, ending.linger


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
    write_bare_frame(frame, event)
    if type(event) is Start or type(event) is Join:
        write_seats(frame, event)
    return frame


def write_bare_frame(frame: pb.Frame, event: Event) -> None:
    """All but the seats of a Start or Join."""
    if type(event) is pb.Frame:
        frame.CopyFrom(event)
    else:
        frame.slot, (kind, write) = event.slot, _WRITERS[type(event)]
        write(getattr(frame, kind), event)
        if type(event) is Step or type(event) is Action:
            frame.seconds = event.own_seconds


def to_frame(event: Event) -> pb.Frame:
    return event if type(event) is pb.Frame else write_frame(pb.Frame(), event)


def from_service(frame: pb.Frame, most_seats: int) -> Event:
    """Kinds that are not a service's to send stay frames."""
    kind = frame.WhichOneof("kind")
    if kind not in ("step", "action"):
        return frame
    event = read_step(frame.slot, frame.step, most_seats) if kind == "step" else read_action(frame.slot, frame.action)
    event.own_seconds = frame.seconds
    return event


def from_orchestrator(frame: pb.Frame) -> Event:
    kind = frame.WhichOneof("kind")
    return _READERS[kind](frame.slot, getattr(frame, str(kind))) if kind in _READERS else frame
