"""An ordinary tick, straight from its rows.

This decides nothing. It takes a row only where `Trial.receive` would do no more than record it and pass it
on, and declines the rest, which then go there as frames. A property test holds the two to the same results.
"""

from math import isfinite
from zlib import crc32

from trialyard.core.frames import send_turn
from trialyard.core.participants import Participant, Seat
from trialyard.core.phases import ACTING, STEPPING
from trialyard.core.rows import ACTION, STEP, Row, members
from trialyard.core.trial import Trial


def take_row(trial: Trial, sender: Participant, row: Row, now: float) -> bool:
    if not trial.is_routine:
        return False
    if row[1] != ACTION or type(sender) is not Seat:
        return row[1] == STEP and sender is trial.environment and _take_step(trial, row, now)
    _, _, tick, payload = row
    if not sender.asked or tick != trial.tick or sender.waiting_since is not None:
        return False
    journal, seconds = trial.journal, now - sender.asked_at
    journal.answered.append(sender.index)
    journal.seconds.append(seconds)
    journal.payloads.append(payload)
    sender.answers += 1
    sender.seconds += seconds
    trial.active_at = now
    trial.play(sender, payload, now)
    return True


def _take_step(trial: Trial, row: Row, now: float) -> bool:
    _, _, tick, observed, asked, rewarded, observations, rewards = row
    seats = trial.seats
    if not (
        trial.phase is STEPPING
        and trial.tick + 1 == tick < trial.max_steps
        and asked
        and asked & observed & trial.players == asked
        and not observed >> len(seats)
        and (not rewarded or (rewarded & observed == rewarded and isfinite(sum(rewards))))
    ):
        return False
    trial.tick, trial.phase, trial.active_at = tick, ACTING, now
    trial.due, trial.unanswered = asked, asked.bit_count()
    trial.environment.asked = False
    journal, fingerprint = trial.journal, trial.fingerprint
    if not journal.steps:
        journal.first_answers = len(journal.answered)
    journal.steps += observed, asked, rewarded
    journal.observations += observations
    if rewarded:
        journal.rewards += rewards
        for index, reward in zip(members(rewarded), rewards, strict=True):
            seats[index].reward += reward
            seats[index].total_reward += reward
    for place, index in enumerate(members(observed)):
        seat = seats[index]
        seat.observation = observation = observations[place]
        fingerprint = crc32(observation, fingerprint)
        send_turn(seat, tick, now, asked & seat.bit > 0)
    trial.fingerprint = fingerprint
    return True
