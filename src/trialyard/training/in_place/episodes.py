"""Plays one episode of a game in place."""

from collections.abc import Sequence
from itertools import count
from math import isfinite
from time import perf_counter
from typing import Any

import numpy as np

from trialyard import pb
from trialyard.core import events, faults
from trialyard.core.events import Action, members
from trialyard.core.outcomes import settle_outcomes
from trialyard.errors import ContractError, Error
from trialyard.games.adapters.old_api import check_step_error
from trialyard.service.actor import Seat
from trialyard.service.generators import current_generators
from trialyard.service.step_encoder import observation_error
from trialyard.training.in_place.game import LocalGame
from trialyard.training.in_place.seat import InPlaceSeat
from trialyard.training.logs import Log, Logbook, LoneLog, interruption
from trialyard.values import OUTCOMES, REASONS, last_flags, read_end, stated_flags

COMPLETED = pb.End(reason=pb.END_REASON_COMPLETED)
TERMINATED = pb.End(reason=pb.END_REASON_TERMINATED)

_EPISODE_BYTES = 4096  # about what one takes in memory, beside its parameters and its steps
_NUMBERS = (float, int, np.floating, np.integer)


class InPlaceEpisode:
    """An episode whose seats are all the bridge's. It is played as an `Episode` is, but `advance` does the work."""

    _log_class = Log

    def __init__(self, params: pb.TrialParams, game: LocalGame, book: Logbook, seats: Sequence[Seat]) -> None:
        self.id = params.id
        self.params = params
        self.log: Any = self._log_class(params, len(seats))
        self.failed: Exception | None = None
        self.has_ended = False
        self.plain_turn: str | None = None
        """The seat that the last step asked to act, if that step changed nothing else about any seat."""
        self.is_ordinary = False
        """Whether the last step was one of a Gymnasium game that neither ended it nor came with an info."""
        self._game = game
        self._book = book
        self._recording = book.recording
        self._seats = list(map(InPlaceSeat, seats, count()))
        self.seats = {seat.name: seat for seat in self._seats}
        self._asked: tuple[int, ...] = ()
        self._tick = -1
        self._shown_at = 0.0
        self._returns = [0.0] * len(seats)
        self._outcomes: dict[int, pb.Outcome] = {}

    @property
    def asked(self) -> list[str]:
        """The names of the seats that are asked to act."""
        return [seat.name for seat in self._seats if seat.is_asked]

    @property
    def over(self) -> bool:
        return self.has_ended

    def advance(self) -> None:
        """Resets the game, or steps it if every seat that was asked has answered. Raises if the trial has failed."""
        if self._recording.room < 0:
            self._wait_for_room()
        if not (self.failed or self.has_ended):
            try:
                if self.log.end is not None:
                    self._end(self.log.end)
                elif self._tick < 0:
                    self._begin()
                else:
                    self._step()
            except BaseException as error:
                self._fail(error)
            if self.has_ended:
                self._book.keep()
        if self.failed:
            raise self.failed

    def interrupt(self, cause: BaseException) -> None:
        """Ends the episode, since the store has failed or Ctrl-C has come, perhaps in the middle of a change."""
        if not self.has_ended:
            end, self.failed = interruption(cause)
            self.log.finish(end)

    def fail(self, error: Exception) -> None:
        self.failed = error

    def wait_for_others(self) -> None:
        return None

    def close(self) -> None:
        """Terminates the trial, if it has not ended."""
        self.log.finish(TERMINATED)

    def _wait_for_room(self) -> None:
        try:
            self._recording.wait_for_room()
        except BaseException as error:
            self.interrupt(error)
            raise

    def _begin(self) -> None:
        self._book.add(self.log)
        self._recording.room -= _EPISODE_BYTES + self.params.ByteSize()
        began = perf_counter()
        self._take(self._game.reset(self.params), began, self.log.entries)

    def _step(self) -> None:
        seats = self._seats
        for index in self._asked:
            if seats[index].is_asked:
                return
        game = self._game
        readers = game.encoder.readers
        entries = self.log.entries
        began = perf_counter()
        actions = {}
        for index in self._asked:
            payload: Any = seats[index].action
            name, decode = readers[index]
            actions[name] = decode(payload)
            entries.append(Action(0, self._tick, payload, "", None, index, began - self._shown_at))
        self._take(game.encode(game.generators.call(game.adapter.step, actions), self._tick + 1), began, entries)

    def _take(self, step: events.Step, began: float, entries: list[Any]) -> None:
        """Records a step among these entries, shows it to the seats, and ends the trial if it is the last."""
        entries.append(step)
        seats = self._seats
        tick = step.tick
        self._tick = tick
        size = self._game.step_bytes
        if step.rewarded:
            for index, reward in zip(members(step.rewarded), step.rewards):  # noqa: B905 (a keyword makes it slower)
                seats[index].reward += reward
                self._returns[index] += reward
        for index, payload in zip(members(step.observed), step.observations):  # noqa: B905
            seats[index].payload = payload
            size += len(payload)
        for place, index in enumerate(members(step.observed | step.asked)):
            seat = seats[index]
            seat.tick = tick
            seat.aids = step.aids[place] if step.aids else b""
            size += len(seat.aids)
        self._recording.room -= size
        self._shown_at = perf_counter()
        self.log.environment_seconds += self._shown_at - began
        extra = step.extra
        if extra is not None:
            self._apply_extra(extra)
        if extra is not None and extra.done:
            self._end(COMPLETED)
        elif (extra is not None and extra.truncated) or 0 < self._game.max_steps <= tick:
            self._end(faults.truncation(tick))
        else:
            self._asked = members(step.asked)
            for index in self._asked:
                seats[index].is_asked = True
                seats[index].legal = self._game.legal[index]

    def _apply_extra(self, extra: events.StepExtra) -> None:
        """Notes the outcomes, and the seats whose own end the game has stated."""
        self._outcomes |= extra.outcomes
        for index in members(extra.finished | extra.terminations | extra.truncations):
            seat = self._seats[index]
            finished = bool(extra.finished >> index & 1)
            terminated = bool(extra.terminations >> index & 1)
            flags = stated_flags(
                finished=finished, terminated=terminated, truncated=bool(extra.truncations >> index & 1)
            )
            assert flags
            seat.terminated, seat.truncated = flags
            seat.over = finished

    def _end(self, end: pb.End) -> None:
        """Ends the trial, and tells each seat how."""
        self.log.finish(end)
        self.has_ended = True
        self.plain_turn = None
        self.is_ordinary = False
        self._asked = ()
        if end.reason == pb.END_REASON_INTERRUPTED:
            self.failed = Error(f"trial '{self.id}' ended as {read_end(end)}")
            return
        reason = REASONS[end.reason]
        for seat, outcome in zip(self._seats, self._settled_outcomes(end), strict=True):
            seat.is_asked = False
            seat.over = True
            seat.ending = {"end_reason": str(reason), "outcome": outcome}
            if not (seat.terminated or seat.truncated):
                seat.terminated, seat.truncated = last_flags(reason)

    def _settled_outcomes(self, end: pb.End) -> list[str | None]:
        if len(self._seats) == 1 and not self._outcomes:
            return [None]
        summary = self._book.machine.scoreboard.summary
        actors = [
            pb.ActorInfo(name=actor.name, team=actor.team, total_reward=total, outcome=self._outcomes.get(index))
            for index, (actor, total) in enumerate(zip(summary.actors, self._returns, strict=True))
        ]
        players = [actor for actor, first in zip(actors, summary.actors, strict=True) if not first.observer]
        settle_outcomes(players, end, (), competitive=summary.competitive)
        return [str(OUTCOMES[actor.outcome]) if actor.outcome else None for actor in actors]

    def _fail(self, error: BaseException) -> None:
        """Ends the trial for an exception in the game. Ctrl-C is the training loop's, and is raised again."""
        if isinstance(error, KeyboardInterrupt):
            self.interrupt(error)
            raise error
        end = self._game.end_for(error, self.id)
        self.log.finish(end)
        self.has_ended = True
        self.failed = Error(f"trial '{self.id}' ended as {read_end(end)}")
        self.failed.__cause__ = error


class TurnsEpisode(InPlaceEpisode):
    """An episode of an AEC game, whose plain turns go straight from the adapter into the log."""

    def _step(self) -> None:
        (index,) = self._asked
        seat = self._seats[index]
        if seat.is_asked:
            return
        game = self._game
        adapter: Any = game.adapter
        entries = self.log.entries
        action: Any = seat.action
        tick = self._tick + 1
        began = perf_counter()
        self.plain_turn = None
        entries.append(Action(0, self._tick, action, "", None, index, began - self._shown_at))
        token = current_generators.set(game.generators)
        try:
            turn = adapter.move(seat.name, game.encoder.readers[index][1](action))
        finally:
            current_generators.reset(token)
        if type(turn) is not tuple:
            self._take(game.encode(turn, tick), began, entries)
            return
        seat = self.seats[turn[0]]
        step = game.encode_turn(seat.index, turn[1], tick)
        if tick == game.max_steps:
            self._take(step, began, entries)
            return
        entries.append(step)
        self._tick = tick
        self._asked = (seat.index,)
        self.plain_turn = seat.name
        seat.tick = tick
        seat.payload = step.observations[0]
        seat.aids = step.aids[0] if step.aids else b""
        seat.legal = game.legal[seat.index]
        seat.is_asked = True
        self._recording.room -= len(seat.payload) + len(seat.aids) + game.step_bytes
        self._shown_at = perf_counter()
        self.log.environment_seconds += self._shown_at - began


class GymnasiumEpisode(InPlaceEpisode):
    """An episode of a Gymnasium game, whose ordinary steps skip the adapter and make no events.

    Such a step may take only a few microseconds itself, so this is the one place where each call counts.
    """

    _log_class = LoneLog

    def _begin(self) -> None:
        self._book.add(self.log)
        self._recording.room -= _EPISODE_BYTES + self.params.ByteSize()
        began = perf_counter()
        self._take(self._game.reset(self.params), began, self.log.first)

    def _step(self) -> None:
        seat = self._seats[0]
        if seat.is_asked:
            return
        game = self._game
        adapter: Any = game.adapter
        log = self.log
        action: Any = seat.action
        tick = self._tick + 1
        began = perf_counter()
        seconds = began - self._shown_at
        token = current_generators.set(game.generators)
        try:
            observation, reward, terminated, truncated, info = adapter.env.step(game.decode_action(action))
            is_ordinary = not (terminated or truncated) and tick != game.max_steps
            is_plain = isinstance(reward, _NUMBERS) and isfinite(reward)
            if is_plain and is_ordinary:
                try:
                    payload = game.encode_observation(observation)
                except ContractError as error:
                    raise observation_error(seat.name, error) from None
                if info or adapter.has_own_masks:
                    adapter.note(observation, info)
                    aids, seat.legal = game.legal_actions(0)
                    if info:
                        aids += game.encode_info(info)
                else:
                    adapter.infos[seat.name] = info
                    aids, seat.legal = game.unmasked
            elif is_plain and bool(terminated) != bool(truncated):
                payload = None
                step = game.encode_last(observation, reward, info, tick, terminated=bool(terminated))
            else:
                payload = None
                given = adapter.step_of(observation, reward, info, terminated=terminated, truncated=truncated)
                step = game.encode(given, tick)
        except BaseException as error:
            log.entries.append(Action(0, self._tick, action, "", None, 0, seconds))
            if isinstance(error, ValueError):
                check_step_error(error)
            raise
        finally:
            current_generators.reset(token)
        if payload is None:
            if not is_ordinary:
                log.entries.append(Action(0, self._tick, action, "", None, 0, seconds))
                self._take(step, began, log.entries)
                return
            payload = step.observations[0]
            reward = step.rewards[0]
            aids = step.aids[0] if step.aids else b""
            seat.legal = game.legal[0]
        reward = float(reward)
        log.values += (action, seconds, payload, reward, aids)
        self._recording.room -= len(payload) + len(aids) + game.step_bytes
        self._tick = tick
        self.is_ordinary = not info
        seat.tick = tick
        seat.payload = payload
        seat.aids = aids
        seat.reward += reward
        seat.is_asked = True
        self._shown_at = perf_counter()
        log.environment_seconds += self._shown_at - began
