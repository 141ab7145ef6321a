"""Gives a fork its parent's past. The game is played again, so that new actors get the aids that they use."""

import asyncio
import dataclasses
import json
from collections import deque
from collections.abc import Iterable

from trialyard import pb
from trialyard.core import faults
from trialyard.core.contract import NOT_REPLAYABLE, step_difference
from trialyard.core.events import Action, Entry, Step
from trialyard.core.participants import SeatState, Sink
from trialyard.core.phases import RESETTING
from trialyard.core.trial import TrialMachine
from trialyard.errors import InputError
from trialyard.orchestrator.bugs import abort_for_bug
from trialyard.orchestrator.clock import Clock
from trialyard.orchestrator.recorder import Recorder
from trialyard.orchestrator.weights import check_same_weights
from trialyard.record.codec import read_entries
from trialyard.record.playback import EntryPlayer, Playback, Transcript, history_of
from trialyard.spec.spec import CompiledSpec

_GIVEN = json.dumps({"given": True})  # the note of a move that no actor chose
_INHERITED = ("message", "feedback", "note", "absence", "dropped")  # the rest follows from these and the game


@dataclasses.dataclass
class _Parent:
    info: pb.TrialInfo
    heading: pb.RecordPart
    entries: list[Entry]
    """Up to the step of the fork's tick."""
    asked: list[str]
    dropped: list[str]


async def prepare_forks(trials: Iterable[pb.TrialParams], recorder: Recorder) -> dict[str, list[Entry]]:
    """Completes their parameters from their parents', and returns each one's past by its id."""
    parents, pasts = dict[tuple[str, int], _Parent](), {}
    for params in trials:
        if params.HasField("fork") and params.retry_of:
            raise InputError("a trial is a fork or a retry, and not both")
        if params.HasField("fork"):
            key = params.fork.parent, params.fork.tick
            parent = parents[key] = parents.get(key) or await _read_parent(recorder, *key)
            _check(params, parent)
            complete(params, parent.info, parent.heading.params, parent.entries)
            pasts[params.id] = parent.entries
    return pasts


async def _read_parent(recorder: Recorder, trial_id: str, tick: int) -> _Parent:
    if trial_id in recorder.active:
        await recorder.flush()
    number, info, heading = await recorder.read(recorder.reader.heading, trial_id)
    if heading.params.result_only:
        raise InputError(f"trial '{trial_id}' cannot be forked: only its result was kept")
    if info.unseeded:
        raise InputError(f"trial '{trial_id}' cannot be forked: its environment takes no seed")
    if info.unreplayable:
        raise InputError(f"trial '{trial_id}' cannot be forked: {NOT_REPLAYABLE}")
    entries, place, last_tick = list[Entry](), 0, -1
    while last_tick < tick:
        part, place = await recorder.read(recorder.reader.record, trial_id, number, place)
        if not part.entries:
            known = f"its ticks are 0 to {last_tick}" if last_tick >= 0 else "its game has not begun"
            raise InputError(f"trial '{trial_id}' has no tick {tick}: {known}")
        last_tick = max(last_tick, await asyncio.to_thread(_extend, entries, part, len(info.actors), tick))
    heading.params.max_steps = 0  # the fork has its own limit
    playback = Playback(heading.params, info, CompiledSpec(heading.spec), {})
    await asyncio.to_thread(playback.play, entries)
    asked = [seat.name for seat in playback.trial.seats if seat.asked and not playback.trial.over]
    return _Parent(info, heading, entries, asked, [seat.name for seat in playback.trial.seats if seat.is_dropped])


def _extend(entries: list[Entry], part: pb.Record, seats: int, until_tick: int) -> int:
    tick = -1
    for entry in read_entries(part, seats):
        entries.append(entry)
        if isinstance(entry, Step) and (tick := entry.tick) == until_tick:
            break
    return tick


def check_seats(params: pb.TrialParams, original: pb.TrialParams) -> None:
    own, theirs = ([(a.name, a.actor_class) for a in (one.environment, *one.actors)] for one in (params, original))
    if own != theirs:
        raise InputError(f"a fork has its parent's seats: {', '.join(actor.name for actor in original.actors)}")


def _check(params: pb.TrialParams, parent: _Parent) -> None:
    fork, original = params.fork, parent.heading.params
    check_seats(params, original)
    check_same_weights(params, original)
    if 0 < params.max_steps < fork.tick + bool(fork.actions):
        raise InputError(f"with max_steps {params.max_steps}, nothing can be played at tick {fork.tick}")
    for actor, before in zip(params.actors, parent.info.actors, strict=True):
        if actor.name in parent.dropped and (actor.label or actor.implementation) not in ("", before.label):
            raise InputError(
                f"'{actor.name}' left the trial before tick {fork.tick}: fork earlier to replace its actor"
            )
    for name in fork.actions:
        if name not in parent.asked:
            who = " and ".join(f"'{one}'" for one in parent.asked) or "nobody"
            raise InputError(f"'{name}' has no move at tick {fork.tick}: it is the turn of {who}")


def complete(params: pb.TrialParams, parent: pb.TrialInfo, original: pb.TrialParams, past: list[Entry]) -> None:
    """Gives a fork the seeds, limit and reset of its parent."""
    fork = params.fork
    params.seed, params.max_rejections = parent.seed, parent.max_rejections
    params.ClearField("reset")
    if original.HasField("reset"):  # a training loop may still be using the environment that it kept
        first = next(entry for entry in past if isinstance(entry, Step))
        params.reset.CopyFrom(original.reset)
        params.reset.keep, params.reset.continues = "", False
        params.reset.random_state = first.extra.random_state if first.extra else b""
    fork.seeds.clear()
    fork.seeds.update({tick: seed for tick, seed in original.fork.seeds.items() if tick <= fork.tick})
    if fork.HasField("seed"):
        fork.seeds[fork.tick] = fork.seed


def is_inheriting(trial: TrialMachine) -> bool:
    """For a fork whose own record has been played back."""
    if not trial.params.HasField("fork") or trial.over:
        return False
    fork = trial.params.fork
    is_asked = [seat.asked for seat in trial.seats if seat.name in fork.actions]
    return trial.phase <= RESETTING or trial.tick < fork.tick or (trial.tick == fork.tick and any(is_asked))


class ForkDriver:
    def __init__(self, trial: TrialMachine, past: list[Entry], clock: Clock) -> None:
        self._trial, self._clock, self._fork = trial, clock, trial.params.fork
        self._entries = deque(past)
        self._player = EntryPlayer(trial, {seat.name: Transcript() for seat in trial.seats})
        self._dropped: set[int] = set()  # as in the parent

    def sink_for(self, seat: SeatState) -> Sink:
        return self._player.transcripts[seat.name]

    def on_step(self, step: Step, now: float) -> None:
        if not self._entries:  # the game has ended by itself, before the given moves
            return
        self._verify(step, now)
        if self._trial.over:
            return
        if not self._entries:
            self._hand_over([seat for seat in self._trial.seats if seat.name not in self._fork.actions], now)
        if self._entries or self._fork.actions:
            self._answer_soon()
        else:
            self._trial.inherit(None)

    def _verify(self, step: Step, now: float) -> None:
        """Takes the next recorded step, and ends the trial if the game has not repeated it."""
        trial = self._trial
        self._play_until_step(now)
        recorded = self._entries.popleft()
        assert isinstance(recorded, Step)
        for seat in trial.seats:
            if seat.is_dropped and seat.index not in self._dropped:
                return trial.abort(seat.info.dropped, now)
        if found := step_difference(recorded, step, trial.roster.names, trial.environment.offer.payloads):
            detail = f"it does not repeat trial '{self._fork.parent}': tick {step.tick} differs: {found}"
            end = faults.blame(
                trial.environment, pb.END_REASON_ENVIRONMENT_FAILED, detail + faults.kept_note(trial.params)
            )
            return trial.abort(end, now)
        return None

    def _answer_soon(self) -> None:
        """Answers the step that is being handled, once it has taken effect."""

        def answer() -> None:
            now = self._clock.now()
            try:
                if not self._trial.over:
                    self._answer_step(now)
            except Exception as error:
                abort_for_bug(self._trial, error, now)

        asyncio.get_running_loop().call_soon(answer)

    def _answer_step(self, now: float) -> None:
        trial = self._trial
        if self._entries:
            self._play_until_step(now)
            return
        given = [seat for seat in trial.seats if seat.name in self._fork.actions]
        for seat in given:
            move = Action(0, trial.tick, self._fork.actions[seat.name], _GIVEN, seat=seat.index)
            self._player.play_entry(move, now)
        self._hand_over(given, now)
        trial.inherit(None)

    def _play_until_step(self, now: float) -> None:
        while self._entries and not isinstance(entry := self._entries[0], Step):
            self._entries.popleft()
            if isinstance(entry, Action):
                self._player.play_entry(_inherited_action(entry), now)
            elif entry.WhichOneof("kind") in _INHERITED and entry.message.sender != self._trial.environment.name:
                self._dropped.update([entry.seat] * entry.HasField("dropped"))
                self._player.play_entry(_inherited(entry), now)

    def _hand_over(self, seats: list[SeatState], now: float) -> None:
        for seat in seats:
            if seat.is_connected:
                (transcript := self._player.transcripts[seat.name]).has_sequences = False
                self._prepare(seat, transcript)
                self._trial.hand_over(seat, history_of(seat, transcript, seat.offer), now)

    def _prepare(self, seat: SeatState, transcript: Transcript) -> None:
        transcript.unfinished.clear()  # whatever its new actor sends is new


def _inherited_action(action: Action) -> Action:
    """A copy, without the time and the money that it cost the parent."""
    extra = None
    if (old := action.extra) and (old.attempt or old.HasField("unreadable")):
        extra = pb.Action(attempt=old.attempt, unreadable=old.unreadable if old.HasField("unreadable") else None)
    return dataclasses.replace(action, extra=extra, seconds=0.0)


def _inherited(entry: pb.Entry) -> pb.Entry:
    (copy := pb.Entry()).CopyFrom(entry)
    copy.sequence = 0
    if copy.HasField("note"):
        copy.note.usage.clear()
    return copy
