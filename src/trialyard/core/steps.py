"""What a trial does with its environment's step."""

import json
from typing import TYPE_CHECKING
from zlib import crc32

from trialyard import pb
from trialyard.core.contract import breach_in_step
from trialyard.core.deadlines import out_of_tries
from trialyard.core.ending import end_trial
from trialyard.core.frames import send_join, send_turn
from trialyard.core.participants import Seat
from trialyard.core.phases import ACTING, STEPPING

if TYPE_CHECKING:
    from trialyard.core.trial import Trial


def take_step(trial: "Trial", step: pb.Step, now: float) -> None:
    if trial.phase is not STEPPING and not (trial.phase is ACTING and step.done):
        return trial.fail(trial.environment, "it sent a step that it was not asked for", now)
    seats, views, tick = trial.seats, step.views[:], trial.tick + trial.begun
    if breach := breach_in_step(step, views, seats, tick, trial.due):
        return trial.fail(trial.environment, breach, now)
    (entry := trial.record.entries.add()).step.CopyFrom(step)
    if trial.witness:
        trial.witness.on_entry(entry)
    trial.environment.asked = False
    trial.tick = tick
    if step.info:
        trial.info.update(json.loads(step.info))
    if not trial.begun:
        trial.begun = True
        for seat in seats:
            if not seat.dropped:
                seat.present = True
                send_join(trial.summary, trial.environment, seat, step.rules)
        trial.post.deliver_early()

    exhausted = None
    for view in views:
        seat = seats[view.seat]
        if reward := view.reward:
            seat.reward += reward
            seat.total_reward += reward
        if view.outcome:
            seat.info.outcome = view.outcome
        if view.finished:
            seat.finished = True
        if view.rejection:
            seat.rejection = view.rejection
            trial.due &= ~seat.bit
            seat.info.rejected += 1
            seat.streak += 1
            if seat.streak >= trial.max_rejections and seat.present:
                exhausted = [*(exhausted or ()), seat]
    for seat in seats:
        if trial.due & seat.bit:
            seat.streak = 0
    trial.due = 0

    end = None
    if step.done:
        end = pb.End(reason=pb.END_REASON_COMPLETED)
    elif exhausted and (culprit := next((seat for seat in exhausted if seat.is_needed), None)):
        end = out_of_tries(culprit)
    elif step.truncated or tick >= trial.max_steps:
        end = pb.End(reason=pb.END_REASON_TRUNCATED, detail=f"stopped after {tick} steps")
    elif trial.summary.stopping:
        end = pb.End(reason=pb.END_REASON_TERMINATED)
    elif exhausted:
        for seat in exhausted:
            trial.drop(seat, out_of_tries(seat))
    _show(trial, views, now, asking=end is None)
    if end is not None:
        return end_trial(trial, end, now)
    trial.is_routine = not (trial.witness or trial.params.reconnect_timeout) and all(map(_is_routine, seats))
    if trial.unanswered:
        trial.phase = ACTING
    else:
        trial.step_on(now)
    return None


def _show(trial: "Trial", views: list[pb.View], now: float, *, asking: bool) -> None:
    for view in views:
        seat = trial.seats[view.seat]
        if fresh := view.HasField("observation"):
            seat.observation = view.observation
            trial.fingerprint = crc32(seat.observation, trial.fingerprint)
        if seat.uses_aids:
            seat.aids = view.aids.SerializeToString()
        if asking and view.act:
            trial.due |= seat.bit
            if seat.present:
                seat.attempt = 0
                trial.unanswered += 1
                send_turn(seat, trial.tick, now, act=True)
            else:
                trial.stand_in(seat)
        elif seat.present and (fresh or (view.finished and seat.observation is not None)):
            send_turn(seat, trial.tick, now, act=False)
    for seat in trial.seats:
        if seat.uses_aids and seat.present and seat.offer.announced.uses.shown:
            seat.outlet.frame(seat.slot).shown.SetInParent()


def _is_routine(seat: Seat) -> bool:
    return seat.present and not (seat.uses_aids or seat.finished or seat.streak or seat.attempt)
