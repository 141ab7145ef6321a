"""Takes a game up where an earlier try stopped, so that nothing is drawn again or paid for twice.

A retry is a fork of the earlier try's whole record, with the moves of its last tick. Some games cannot be continued so:
the environment takes no seed, is not replayable or does not repeat itself, or an actor has a memory that it cannot
get back. They are played from the start and compared with the earlier try. If they go otherwise, their result is
marked as restarted.
"""

import asyncio
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from trialyard import pb
from trialyard.core.contract import step_difference
from trialyard.core.events import Action, Entry, Step, Turn
from trialyard.core.participants import SeatState
from trialyard.core.trial import TrialMachine
from trialyard.errors import DamagedTrialError, InputError, NotFoundError
from trialyard.orchestrator.clock import Clock
from trialyard.orchestrator.forking import ForkDriver, check_seats, complete_params
from trialyard.orchestrator.recorder import Recorder
from trialyard.orchestrator.weights import check_same_weights
from trialyard.record.codec import read_entries
from trialyard.record.playback import Transcript


@dataclass
class Retry:
    """Everything that a new try of a game takes from the earlier tries."""

    past: list[Entry] = field(default_factory=list)
    """The record of the try that came furthest. It is empty if the game never began."""
    is_restarted: bool = False
    """Whether the game's chance has been drawn again, or nothing can show that it was not."""
    forgetful: str = ""
    """The name of a player's seat whose actor cannot go on in a new instance, or empty."""

    def begin(self, trial: TrialMachine, clock: Clock) -> None:
        """Sets a new trial up to continue the past, or to be compared with it. Nobody may be bound yet."""
        trial.note_retry(pb.RETRY_BEHIND if self.past else pb.RETRY_ON_ITS_OWN, is_restarted=self.is_restarted)
        if trial.params.HasField("fork"):
            trial.inherit(_Continuation(trial, self, clock))
        elif self.past:
            trial.journal.listen(_Comparison(trial, self.past))


async def prepare_retries(
    trials: Iterable[pb.TrialParams], recorder: Recorder, can_fork: Callable[[pb.TrialParams], bool]
) -> dict[str, Retry]:
    """Reads the past of each retry, and makes a fork of each that can be continued. Returns the retries by id."""
    retries = {}
    for params in trials:
        if params.retry_of:
            try:
                retries[params.id] = await _prepare(params, recorder, can_fork=can_fork(params))
            except (NotFoundError, DamagedTrialError):  # its past is gone, so nothing shows that it is the same game
                retries[params.id] = Retry(is_restarted=True)
    return retries


async def _prepare(params: pb.TrialParams, recorder: Recorder, *, can_fork: bool) -> Retry:
    """Reads one retry's past, and turns its parameters into a fork's if the game can be continued."""
    if params.retry_of in recorder.active:
        await recorder.flush()
    number, info, heading = await recorder.read(recorder.reader.heading, params.retry_of)
    if info.state != pb.TRIAL_STATE_ENDED:
        raise InputError(f"trial '{info.id}' has not ended, so it cannot be tried again")
    check_seats(params, heading.params)
    check_same_weights(params, heading.params)
    # A try that never caught up has less than the try before it, so go back to the try that came furthest.
    while info.retry in (pb.RETRY_BEHIND, pb.RETRY_STUCK):
        can_fork &= info.retry != pb.RETRY_STUCK
        number, info, heading = await recorder.read(recorder.reader.heading, info.retry_of)
    entries = await _read_record(recorder, number, info)
    retry = Retry(_up_to_outage(entries, info), is_restarted=info.restarted or info.result_only)
    steps = [entry for entry in retry.past if isinstance(entry, Step)]
    if not steps:
        return Retry(is_restarted=retry.is_restarted)
    for entry in retry.past:
        if isinstance(entry, pb.Entry) and entry.HasField("remembers"):
            retry.forgetful = info.actors[entry.seat].name
            break
    # Even with a forgetful actor, the action on which the environment failed is worth another try: it may end the game.
    is_worth_continuing = not retry.forgetful or any(actor.unplayed_action for actor in info.actors)
    if can_fork and is_worth_continuing and not (info.unseeded or info.unreplayable):
        params.fork.parent = info.id
        params.fork.tick = steps[-1].tick
        complete_params(params, info, heading.params, retry.past)
    return retry


async def _read_record(recorder: Recorder, number: int, info: pb.TrialInfo) -> list[Entry]:
    """Returns all the entries of a stored trial."""
    entries: list[Entry] = []
    part, place = await recorder.read(recorder.reader.record, info.id, number, 0)
    while part.entries:
        await asyncio.to_thread(entries.extend, read_entries(part, len(info.actors)))
        part, place = await recorder.read(recorder.reader.record, info.id, number, place)
    return entries


def _up_to_outage(entries: list[Entry], info: pb.TrialInfo) -> list[Entry]:
    """Returns a record up to where its trial went on without a player who had met an outage.

    A judge gets another chance, so the entry that dropped it is left out.
    """
    past: list[Entry] = []
    is_over = False
    for entry in entries:
        if isinstance(entry, pb.Entry):
            is_over |= entry.HasField("lingering")
            is_outage = entry.dropped.reason == pb.END_REASON_UNREACHABLE
            if is_outage and not (is_over or info.actors[entry.seat].observer):
                break
            if is_outage or (is_over and entry.HasField("dropped")):
                continue
        past.append(entry)
    return past


class _Continuation(ForkDriver):
    """Plays a whole record into a new trial, and then gives each seat to its actor."""

    def __init__(self, trial: TrialMachine, retry: Retry, clock: Clock) -> None:
        super().__init__(trial, retry.past, clock)
        self._forgetful = retry.forgetful
        self._has_all_steps = False

    def on_step(self, step: Step, now: float) -> None:
        """Verifies and answers a recorded step, or deals with the first step beyond the record.

        The past sees such a step only if a forgetful actor kept the seats from being handed over. The game must then
        end with that step.
        """
        trial = self._trial
        if not self._has_all_steps:
            self._verify(step, now)
            self._has_all_steps = step.tick == self._fork.tick
            if trial.over:
                return
            if not (self._has_all_steps and self._ends_game(step)):
                self._answer_soon()
                return
        if self._ends_game(step):
            self._go_live(now)
        else:
            trial.note_retry(pb.RETRY_STUCK)
            detail = "it keeps a memory and has no `restore`, so its game cannot be continued"
            trial.abort(pb.End(reason=pb.END_REASON_UNREACHABLE, actor=self._forgetful, detail=detail), now)

    def _ends_game(self, step: Step) -> bool:
        is_last = step.extra is not None and (step.extra.done or step.extra.truncated)
        return is_last or 0 < self._trial.params.max_steps <= step.tick

    def _answer_step(self, now: float) -> None:
        """Plays the recorded answers to the last step, and goes live if the record has no more steps."""
        if self._has_all_steps:
            self._trial.note_retry(pb.RETRY_ON_ITS_OWN)
        self._play_until_step(now)
        if self._has_all_steps and not (self._forgetful or self._trial.over):
            self._go_live(now)

    def _go_live(self, now: float) -> None:
        """Gives every seat to its actor, so that the trial goes on by itself."""
        self._trial.note_retry(pb.RETRY_ON_ITS_OWN)
        self._hand_over(self._trial.seats, now)
        self._trial.inherit(None)

    def _prepare_transcript(self, seat: SeatState, transcript: Transcript) -> None:
        """Marks as new the events that a seat may not have handled: all since its last answer, or a judge's last grade.

        The messages and feedback that it had sent for those stay in the transcript, so that none is delivered twice.
        """
        events = [event for event, _ in transcript.events]
        if seat.plays:
            answers = [place for place, event in enumerate(events) if isinstance(event, Action)]
            transcript.seen = max(answers, default=0) + 1
        else:
            graded_ticks = [frame.feedback.tick for frame in transcript.unfinished if frame.HasField("feedback")]
            last_graded = max(graded_ticks, default=-1)
            ungraded = (
                place for place, event in enumerate(events) if isinstance(event, Turn) and event.tick > last_graded
            )
            transcript.seen = next(ungraded, None)


class _Comparison:
    """Follows a game that was started again, until it has repeated the earlier try or has gone otherwise."""

    def __init__(self, trial: TrialMachine, past: list[Entry]) -> None:
        self._trial: TrialMachine | None = trial  # None once the comparison is over
        # The earlier try's steps and answers that have not been repeated yet.
        self._steps = {entry.tick: entry for entry in past if isinstance(entry, Step)}
        self._answers = {_turn_of(entry): _answer_in(entry) for entry in past if isinstance(entry, Action)}

    def on_entry(self, entry: Entry) -> None:
        trial = self._trial
        if trial is None or isinstance(entry, pb.Entry):
            return
        if isinstance(entry, Action):
            answer = _answer_in(entry)
            is_same = self._answers.pop(_turn_of(entry), answer) == answer  # an answer that was never given is new
        elif recorded := self._steps.pop(entry.tick, None):
            is_same = not step_difference(recorded, entry, trial.roster.names, trial.environment.offer.payloads)
        else:
            is_same = False  # it has gone on without a move that the earlier try had
        if not (is_same and (self._steps or self._answers)):
            self._trial = None
            trial.note_retry(pb.RETRY_ON_ITS_OWN, is_restarted=not is_same)

    def on_end(self, *, is_abort: bool) -> None:
        self._trial = None  # the trial refers to us, and a cycle waits for the collector

    def on_stored(self) -> None:
        return None


def _turn_of(action: Action) -> tuple[int, int, int]:
    """Returns the tick, the seat and the attempt that an action answers."""
    return action.tick, action.seat, action.extra.attempt if action.extra else 0


def _answer_in(action: Action) -> bytes | None:
    """Returns an action's payload, or None if it was unreadable."""
    return None if action.extra and action.extra.HasField("unreadable") else action.payload
