"""Gives a fork its parent's past. The game is played again, so that new actors get the aids that they use."""

import asyncio
import dataclasses
import json
from collections import deque
from collections.abc import Iterable

from trialyard import pb
from trialyard.core import faults
from trialyard.core.contract import FROM_VECTOR, NOT_REPLAYABLE, step_difference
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
# The kinds of entry that a fork copies, beside actions. The other kinds follow from these and from the game.
_INHERITED = ("message", "feedback", "note", "absence", "dropped")


@dataclasses.dataclass
class _Parent:
    """The trial that a fork branches from, as it stood at the fork's tick."""

    info: pb.TrialInfo
    heading: pb.RecordPart
    entries: list[Entry]
    """Its record, up to and including the step of the fork's tick."""
    asked: list[str]
    """The names of the seats that were asked to act at that tick."""
    dropped: list[str]
    """The names of the seats that had been dropped by then."""
    max_steps: int
    """Its own step limit."""


async def prepare_forks(trials: Iterable[pb.TrialParams], recorder: Recorder) -> dict[str, list[Entry]]:
    """Checks the forks among some trials, and completes their parameters. Returns each fork's past, by its id."""
    parents: dict[tuple[str, int], _Parent] = {}  # forks from the same tick share one reading of the record
    pasts = {}
    for params in trials:
        if not params.HasField("fork"):
            continue
        if params.retry_of:
            raise InputError("a trial is a fork or a retry, and not both")
        key = params.fork.parent, params.fork.tick
        if key not in parents:
            parents[key] = await _read_parent(recorder, params.fork.parent, params.fork.tick)
        parent = parents[key]
        _check_fork(params, parent)
        complete_params(params, parent.info, parent.heading.params, parent.entries)
        pasts[params.id] = parent.entries
    return pasts


async def _read_parent(recorder: Recorder, trial_id: str, tick: int) -> _Parent:
    """Reads a trial up to a tick, and raises InputError if it cannot be forked there."""
    if trial_id in recorder.active:
        await recorder.flush()
    number, info, heading = await recorder.read(recorder.reader.heading, trial_id)
    if heading.params.result_only:
        raise InputError(f"trial '{trial_id}' cannot be forked: only its result was kept")
    if info.from_vector:
        raise InputError(f"trial '{trial_id}' cannot be forked: {FROM_VECTOR}")
    if info.unseeded:
        raise InputError(f"trial '{trial_id}' cannot be forked: its environment takes no seed")
    if info.unreplayable:
        raise InputError(f"trial '{trial_id}' cannot be forked: {NOT_REPLAYABLE}")
    entries: list[Entry] = []
    place = 0
    last_tick = -1
    while last_tick < tick:
        part, place = await recorder.read(recorder.reader.record, trial_id, number, place)
        if not part.entries:
            known = f"its ticks are 0 to {last_tick}" if last_tick >= 0 else "its game has not begun"
            raise InputError(f"trial '{trial_id}' has no tick {tick}: {known}")
        reached = await asyncio.to_thread(_extend_until, entries, part, len(info.actors), tick)
        last_tick = max(last_tick, reached)

    # Playing the entries back shows whose turn it was, and who had left.
    max_steps = heading.params.max_steps
    heading.params.max_steps = 0  # the fork has its own limit
    playback = Playback(heading.params, info, CompiledSpec(heading.spec), {})
    await asyncio.to_thread(playback.play, entries)
    trial = playback.trial
    asked = [seat.name for seat in trial.seats if seat.asked and not trial.over]
    dropped = [seat.name for seat in trial.seats if seat.is_dropped]
    return _Parent(info, heading, entries, asked=asked, dropped=dropped, max_steps=max_steps)


def _extend_until(entries: list[Entry], part: pb.Record, seats: int, until_tick: int) -> int:
    """Adds a part's entries to a list, up to the step of `until_tick`. Returns the last added step's tick, or -1."""
    tick = -1
    for entry in read_entries(part, seats):
        entries.append(entry)
        if isinstance(entry, Step):
            tick = entry.tick
            if tick == until_tick:
                break
    return tick


def check_seats(params: pb.TrialParams, original: pb.TrialParams) -> None:
    """Raises InputError unless a fork's or a retry's participants have the original trial's names and classes."""
    if _names_and_classes(params) != _names_and_classes(original):
        raise InputError(f"a fork has its parent's seats: {', '.join(actor.name for actor in original.actors)}")


def _names_and_classes(params: pb.TrialParams) -> list[tuple[str, str]]:
    return [(participant.name, participant.actor_class) for participant in (params.environment, *params.actors)]


def _check_fork(params: pb.TrialParams, parent: _Parent) -> None:
    """Raises InputError if a fork's seats, weights, step limit or given moves do not fit its parent."""
    fork = params.fork
    original = parent.heading.params
    check_seats(params, original)
    check_same_weights(params, original)
    steps_needed = fork.tick + 1 if fork.actions else fork.tick
    if 0 < params.max_steps < steps_needed:
        raise InputError(f"with max_steps {params.max_steps}, nothing can be played at tick {fork.tick}")
    # A task with tools is scored in the step that reaches its limit, so under another limit that step is another one.
    if parent.heading.spec.task_field and fork.tick and params.max_steps != parent.max_steps:
        if fork.tick == params.max_steps:
            raise InputError(f"with max_steps {params.max_steps}, nothing can be played at tick {fork.tick}")
        if fork.tick == parent.max_steps:
            advice = f"to go on, fork it at tick {fork.tick - 1}"
            raise InputError(f"trial '{fork.parent}' was scored at its step limit of {fork.tick}: {advice}")
    for actor, before in zip(params.actors, parent.info.actors, strict=True):
        if actor.name in parent.dropped and (actor.label or actor.implementation) not in ("", before.label):
            raise InputError(
                f"'{actor.name}' left the trial before tick {fork.tick}: fork earlier to replace its actor"
            )
    for name in fork.actions:
        if name not in parent.asked:
            who = " and ".join(f"'{asked}'" for asked in parent.asked) or "nobody"
            raise InputError(f"'{name}' has no move at tick {fork.tick}: it is the turn of {who}")


def complete_params(params: pb.TrialParams, parent: pb.TrialInfo, original: pb.TrialParams, past: list[Entry]) -> None:
    """Gives a fork its parent's seeds, limit on invalid moves and reset. `original` is the parent's parameters."""
    fork = params.fork
    params.seed = parent.seed
    params.max_rejections = parent.max_rejections
    params.ClearField("reset")
    if original.HasField("reset"):
        first_step = next(entry for entry in past if isinstance(entry, Step))
        params.reset.CopyFrom(original.reset)
        # The fork gets a new environment, since a training loop may still be using the environment that it kept.
        params.reset.keep = ""
        params.reset.continues = False
        params.reset.random_state = first_step.extra.random_state if first_step.extra else b""
    fork.seeds.clear()
    fork.seeds.update({tick: seed for tick, seed in original.fork.seeds.items() if tick <= fork.tick})
    if fork.HasField("seed"):
        fork.seeds[fork.tick] = fork.seed


def is_inheriting(trial: TrialMachine) -> bool:
    """Returns whether a trial, whose own record has been played back, is a fork that is still in its parent's past."""
    if not trial.params.HasField("fork") or trial.over:
        return False
    fork = trial.params.fork
    awaits_given_move = any(seat.asked for seat in trial.seats if seat.name in fork.actions)
    return trial.phase <= RESETTING or trial.tick < fork.tick or (trial.tick == fork.tick and awaits_given_move)


class ForkDriver:
    """Plays a fork's seats from its parent's record, against a live environment. It is the trial's `ParentsPast`.

    Each step is compared with the recorded step, and answered with the recorded actions. Meanwhile the seats' events
    go to transcripts. At the fork's tick, each seat's actor is sent its transcript and takes over. A seat that was
    given a move is handed over after that move.
    """

    def __init__(self, trial: TrialMachine, past: list[Entry], clock: Clock) -> None:
        self._trial = trial
        self._clock = clock
        self._fork = trial.params.fork
        self._entries = deque(past)  # the entries that are still to be played
        self._player = EntryPlayer(trial, {seat.name: Transcript() for seat in trial.seats})
        self._dropped: set[int] = set()  # the seats that the parent had dropped by now

    def sink_for(self, seat: SeatState) -> Sink:
        return self._player.transcripts[seat.name]

    def on_step(self, step: Step, now: float) -> None:
        """Verifies a step, and then arranges for its answers or gives the seats to their actors."""
        if not self._entries:  # the game has ended by itself, before the given moves
            return
        self._verify(step, now)
        if self._trial.over:
            return
        if not self._entries:  # this is the fork's own tick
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
            if seat.is_dropped and seat.index not in self._dropped:  # the fork has lost a seat that the parent had
                trial.abort(seat.info.dropped, now)
                return
        if difference := step_difference(recorded, step, trial.roster.names, trial.environment.offer.payloads):
            detail = f"it does not repeat trial '{self._fork.parent}': tick {step.tick} differs: {difference}"
            detail += faults.kept_note(trial.params)
            trial.abort(faults.blame(trial.environment, pb.END_REASON_ENVIRONMENT_FAILED, detail), now)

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
        """Plays the recorded answers to the last step or, at the fork's tick, the moves that the fork was given."""
        trial = self._trial
        if self._entries:
            self._play_until_step(now)
            return
        moved_seats = [seat for seat in trial.seats if seat.name in self._fork.actions]
        for seat in moved_seats:
            move = Action(0, trial.tick, self._fork.actions[seat.name], _GIVEN, seat=seat.index)
            self._player.play_entry(move, now)
        self._hand_over(moved_seats, now)
        trial.inherit(None)

    def _play_until_step(self, now: float) -> None:
        """Plays the recorded entries that come before the next step. The live environment sends its own messages."""
        while self._entries:
            entry = self._entries[0]
            if isinstance(entry, Step):
                return
            self._entries.popleft()
            if isinstance(entry, Action):
                self._player.play_entry(_inherited_action(entry), now)
            elif entry.WhichOneof("kind") in _INHERITED and entry.message.sender != self._trial.environment.name:
                if entry.HasField("dropped"):
                    self._dropped.add(entry.seat)
                self._player.play_entry(_inherited_entry(entry), now)

    def _hand_over(self, seats: list[SeatState], now: float) -> None:
        """Gives seats to their own actors, each of which is sent its transcript."""
        for seat in seats:
            if seat.is_connected:
                transcript = self._player.transcripts[seat.name]
                transcript.has_sequences = False  # the inherited entries have none
                self._prepare_transcript(seat, transcript)
                self._trial.hand_over(seat, history_of(seat, transcript, seat.offer), now)

    def _prepare_transcript(self, seat: SeatState, transcript: Transcript) -> None:
        """Readies a seat's transcript for its actor. In a fork, nothing that the actor sends is a repeat."""
        transcript.unfinished.clear()


def _inherited_action(action: Action) -> Action:
    """Returns a copy of a parent's action, without the time and the money that it cost the parent."""
    extra = None
    original = action.extra
    if original and (original.attempt or original.HasField("unreadable")):
        unreadable = original.unreadable if original.HasField("unreadable") else None
        extra = pb.Action(attempt=original.attempt, unreadable=unreadable)
    return dataclasses.replace(action, extra=extra, seconds=0.0)


def _inherited_entry(entry: pb.Entry) -> pb.Entry:
    """Returns a copy of a parent's entry, without its sequence number and its usage."""
    copy = pb.Entry()
    copy.CopyFrom(entry)
    copy.sequence = 0
    if copy.HasField("note"):
        copy.note.usage.clear()
    return copy
