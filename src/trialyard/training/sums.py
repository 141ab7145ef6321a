"""Adds up a trial that no state machine has played, as the state machine's scoreboard would."""

import functools
import json
import operator
from collections.abc import Sequence
from typing import Any

from zlib_ng.zlib_ng import crc32

from trialyard import pb
from trialyard.core.events import Action, Entry, Step, members
from trialyard.core.outcomes import settle_outcomes
from trialyard.record.codec import LONE_STEP

_LONGEST_WITH_GIL = 5 * 1024  # bytes. For more, zlib-ng gives up the GIL


def _crc32_with_gil(data: bytes, value: int) -> int:
    """Does what `crc32` does, but keeps the GIL. A busy trainer would take 5 ms to give that back after each frame."""
    view = memoryview(data)
    for start in range(0, len(data), _LONGEST_WITH_GIL):
        value = crc32(view[start : start + _LONGEST_WITH_GIL], value)
    return value


class Sums:
    """The ticks, fingerprint, returns and outcomes of one trial so far."""

    def __init__(self, seats: int) -> None:
        self.ticks = 0
        self._fingerprint = 0
        self._actions: list[bytes] = []  # since the last step
        self._unplayed: list[int] = []  # the seats of those
        self.rewards = [0.0] * seats
        self._answers = [0] * seats
        self._seconds = [0.0] * seats
        self._outcomes: dict[int, pb.Outcome] = {}
        self._finished = 0  # a set of seats
        self._info: dict[str, object] = {}

    @property
    def seconds(self) -> float:
        """The time that all of the seats' answers took."""
        return sum(self._seconds)

    def add(self, entries: Sequence[Entry]) -> None:
        """Adds the steps and actions among some entries."""
        for entry in entries:
            if type(entry) is Action:
                self._actions.append(entry.payload)
                self._unplayed.append(entry.seat)
                self._answers[entry.seat] += 1
                self._seconds[entry.seat] += entry.seconds
            elif type(entry) is Step:
                fingerprint = self._fingerprint
                if self._actions:
                    fingerprint = self._with_actions()
                    self._actions = []
                    self._unplayed = []
                for observation in entry.observations:
                    add = crc32 if len(observation) <= _LONGEST_WITH_GIL else _crc32_with_gil
                    fingerprint = add(observation, fingerprint)
                self._fingerprint = fingerprint
                self.ticks = entry.tick
                if entry.rewarded:
                    for index, reward in zip(members(entry.rewarded), entry.rewards, strict=True):
                        self.rewards[index] += reward
                if entry.extra is not None:
                    self._outcomes |= entry.extra.outcomes
                    self._finished |= entry.extra.finished
                if entry.info:
                    self._info |= json.loads(entry.info)

    def add_lone_steps(self, values: list[Any]) -> None:
        """Adds the ordinary steps of a game with one seat, as `encode_lone_steps` takes them."""
        actions, seconds, observations, rewards = (values[place::LONE_STEP] for place in range(4))
        fingerprint = self._fingerprint
        add = crc32 if len(observations[0]) <= _LONGEST_WITH_GIL else _crc32_with_gil
        for action, observation in zip(actions, observations, strict=True):
            fingerprint = add(observation, crc32(action, fingerprint + 1))
        self._fingerprint = fingerprint
        self.ticks += len(actions)
        self._answers[0] += len(actions)
        self._seconds[0] += sum(seconds)
        self.rewards[0] = functools.reduce(operator.add, rewards, self.rewards[0])  # `sum` may round otherwise

    def write(self, info: pb.TrialInfo, end: pb.End | None) -> None:
        """Writes the sums into a trial's result, with its end and its outcomes if it has ended."""
        info.ticks = self.ticks
        info.fingerprint = self._with_actions() if self._actions else self._fingerprint
        if self._info:
            info.info = json.dumps(self._info)
        actors = info.actors[:]
        for actor, reward, answers, seconds in zip(actors, self.rewards, self._answers, self._seconds, strict=True):
            actor.total_reward = reward
            actor.answers = answers
            actor.seconds = seconds
            actor.own_seconds = seconds
        for index in members(self._finished):
            actors[index].finished = True
        if end is None:
            return
        info.end.CopyFrom(end)
        if end.reason == pb.END_REASON_TERMINATED:
            info.stopping = True
        for index, outcome in self._outcomes.items():
            actors[index].outcome = outcome
        if self._outcomes or len(actors) > 1:
            players = [actor for actor in actors if not actor.observer]
            settle_outcomes(players, end, (), competitive=info.competitive)
        if end.reason == pb.END_REASON_ENVIRONMENT_FAILED:
            for index in self._unplayed:
                actors[index].unplayed_action = True

    def _with_actions(self) -> int:
        return crc32(b"|".join(self._actions), self._fingerprint + 1)
