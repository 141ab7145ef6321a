"""Turns the frames of one vector into trials, as a source of its store's recording.

The trainer's thread only appends to one list, and the recording's thread takes what is in it, so neither needs a lock.
"""

import functools
import itertools
import json
import math
import operator
import time
from typing import NamedTuple

from trialyard import pb
from trialyard._util.identifiers import series_of_ids
from trialyard.core import faults
from trialyard.orchestrator.recorder import COMMIT_BYTES, INTERVAL
from trialyard.record.arrays import MID_EPISODE, last_step_as_first
from trialyard.runtime import sigterm
from trialyard.runtime.recording import Commit, Recording, Update
from trialyard.store.base import WholeTrials
from trialyard.store.lineups import lineup_of
from trialyard.training.copies import is_recorded_whole
from trialyard.training.vectors.cutting import Piece, PieceWriter, cut
from trialyard.training.vectors.frames import START, TERMINATED, Frame, Reset, joined
from trialyard.training.vectors.given import Heading

_COMPLETED = pb.End(reason=pb.END_REASON_COMPLETED)
_TERMINATED = pb.End(reason=pb.END_REASON_TERMINATED)


class _Stop(NamedTuple):
    """An end for the running trial of one id, or with None for all running trials."""

    end: pb.End
    trial_id: str | None


class _Trial:
    """An episode, as far as its pieces have been taken."""

    __slots__ = (
        "checksums",
        "first_busy",
        "id",
        "info",
        "is_stored",
        "last_busy",
        "last_time",
        "options",
        "records",
        "result_only",
        "reward",
        "started_at",
        "steps",
    )

    def __init__(self, trial_id: str, piece: Piece, result_only: bool) -> None:
        self.id = trial_id
        self.result_only = result_only
        self.info = f'{{"copy": {piece.copy}}}'
        self.options = b""
        self.started_at = piece.first_time
        self.first_busy = piece.first_busy
        self.last_time = 0.0
        self.last_busy = 0.0
        self.steps = 0
        """The number of its steps, with that of tick 0."""
        self.reward = 0.0
        self.checksums = [0, 0]
        self.records: list[bytes] = []
        """The parts of its record that are not in a commit yet."""
        self.is_stored = False


class VectorBook:
    """The frames of one vector that have not been committed yet, and its running trials."""

    def __init__(self, heading: Heading) -> None:
        self._heading = heading
        self._news: list[Frame | _Stop] = []
        self.add = self._news.extend
        """A function that adds frames."""
        self._is_keeping = False
        # The rest is the recording thread's.
        self._waiting: list[Frame] = []  # the latest rows of running episodes, which cost less if those end first
        self._running: dict[int, _Trial] = {}  # by copy
        self._latest: dict[int, tuple[str, bytes]] = {}  # by copy: its latest trial's id, and the last piece of that
        self._ids = series_of_ids()
        self._started = 0
        self._lineup = lineup_of(pb.TrialInfo.FromString(heading.info))
        self.recording = Recording.join(heading.store, self)

    def keep(self) -> None:
        """Returns when the process's end can no longer lose the trials that have ended."""
        if not sigterm.is_orderly():  # an orderly process commits everything before it ends
            self._is_keeping = True  # to store each running trial too, at each step, would take many times as long
            try:
                self.recording.flush()
            finally:
                self._is_keeping = False

    def stop(self, end: pb.End, trial_id: str | None = None) -> None:
        """Ends trials after the rows that have been added so far. Either thread may call it, with no id."""
        if trial_id is None or any(trial.id == trial_id for trial in self._running.values()):
            self._news.append(_Stop(end, trial_id))

    def close(self) -> None:
        """Terminates the running trials, and commits all. Raises StoreError if that fails."""
        self.stop(_TERMINATED)
        self.recording.leave(self)

    def collect(self, commit: Commit) -> None:
        news = self._news[:]
        del self._news[: len(news)]
        frames = self._waiting
        self._waiting = []
        results = _Results(self._heading, commit)
        for item in news:
            if isinstance(item, Frame):
                frames.append(item)
                continue
            self._take_frames(frames, math.inf, results)
            frames = []
            for copy, trial in list(self._running.items()):
                if item.trial_id in (None, trial.id):
                    results.add(self._running.pop(copy), item.end)
        self._take_frames(frames, time.time() - INTERVAL if self._is_keeping else commit.running_since, results)
        if sum(frame.size for frame in self._waiting) > COMMIT_BYTES:
            self._take_frames([self._waiting.pop()], math.inf, results)
        for trial in self._running.values():
            if trial.records:
                results.add(trial, None)
        if whole := results.whole.ids:
            results.whole.lineups = [self._lineup] * len(whole)
            commit.whole.append(results.whole)

    def _take_frames(self, frames: list[Frame], running_since: float, results: "_Results") -> None:
        """Adds the rows of frames to their trials, except those of the last frame that can wait."""
        for frame, following in itertools.pairwise(itertools.chain(joined(frames), [None])):
            assert frame
            rows, pieces, waiting = cut(frame, math.inf if following else running_since)
            writer = PieceWriter(rows)
            for piece in pieces:
                self._take_piece(piece, rows, writer, results)
            if waiting:
                self._waiting.append(waiting)
                for copy in waiting.copies[waiting.marks == START].tolist():
                    if copy in self._running:  # a reset has cut it short
                        results.add(self._running.pop(copy), _TERMINATED)

    def _take_piece(self, piece: Piece, rows: Frame, writer: PieceWriter, results: "_Results") -> None:
        copy = piece.copy
        trial = self._running.pop(copy, None)
        if trial and not piece.is_start:
            trial.reward = functools.reduce(operator.add, rows.rewards[piece.first : piece.stop].tolist(), trial.reward)
        else:
            if trial:
                results.add(trial, _TERMINATED)
            trial = self._begin(piece, None if rows.resets is None else rows.resets[piece.first])
        record = writer.write(piece, trial.steps, trial.checksums)
        trial.records.append(record)
        trial.steps += piece.stop - piece.first
        trial.last_time = piece.last_time
        trial.last_busy = piece.last_busy
        self._latest[copy] = trial.id, record
        if not piece.flags:
            self._running[copy] = trial
        else:
            results.add(trial, _COMPLETED if piece.flags & TERMINATED else faults.truncation(trial.steps - 1))

    def _begin(self, piece: Piece, reset: Reset | None) -> _Trial:
        """Returns a new trial. If its copy plays on with no reset, it begins where the copy's last trial ended."""
        share = self._heading.share
        trial = _Trial(next(self._ids), piece, share < 1 and not is_recorded_whole(self._started, share))
        self._started += 1
        trial.reward = piece.reward
        if reset:
            trial.options = reset.options
            if reset.seed is not None:
                trial.info = json.dumps({"copy": piece.copy, "reset_seed": reset.seed})
        if not piece.is_start:
            earlier, record = self._latest[piece.copy]
            last = pb.Record.FromString(record).entries[0].arrays
            trial.records.append(pb.Record(entries=[last_step_as_first(last)]).SerializeToString())
            trial.steps = 1
            info = {"copy": piece.copy, "continues": earlier}
            trial.info = json.dumps(info if last.terminated or last.truncated else info | {MID_EPISODE: True})
        return trial


class _Results:
    """Adds trials to one commit. It fills the same messages again and again, which is far quicker than new ones."""

    def __init__(self, heading: Heading, commit: Commit) -> None:
        self.whole = WholeTrials(heading.spec, heading.properties)
        self._heading = heading
        self._commit = commit
        self._params = pb.TrialParams()
        self._info = pb.TrialInfo.FromString(heading.info)
        self._actor = self._info.actors[0]
        self._timing = self._info.timing
        self._end: pb.End | None = None  # the one that `_info` has

    def add(self, trial: _Trial, end: pb.End | None) -> None:
        """Adds a trial that has ended or, with no end, the news of one that is running."""
        self._params.id = trial.id
        self._params.result_only = trial.result_only
        params = self._heading.params + self._params.SerializeToString()  # joined messages read as one
        if trial.options:
            params += pb.TrialParams(reset=pb.Reset(options=pb.Data.FromString(trial.options))).SerializeToString()
        info = self._describe(trial, end)
        record = b"" if trial.result_only else b"".join(trial.records)
        if end is None or trial.is_stored:
            trial.is_stored = True
            trial.records = []
            self._commit.updates.append(Update(self._heading.spec, params, pb.TrialInfo.FromString(info), record))
            return
        whole = self.whole
        whole.ids.append(trial.id)
        whole.params.append(params)
        whole.infos.append(info)
        whole.records.append(record)
        whole.reasons.append(end.reason)

    def _describe(self, trial: _Trial, end: pb.End | None) -> bytes:
        """Returns a trial's serialised result. All of the vector's time counts for each episode that waited for it."""
        info = self._info
        if end is not self._end:
            self._end = end
            if end is None:
                info.state = pb.TRIAL_STATE_RUNNING
                info.ClearField("end")
            else:
                info.state = pb.TRIAL_STATE_ENDED
                info.end.CopyFrom(end)
        ticks = trial.steps - 1
        environment_seconds = trial.last_busy - trial.first_busy
        actor_seconds = max(trial.last_time - trial.started_at - environment_seconds, 0.0)
        info.id = trial.id
        info.info = trial.info
        info.ticks = ticks
        info.result_only = trial.result_only
        info.fingerprint = trial.checksums[0] ^ trial.checksums[1]
        info.started_at = trial.started_at
        info.ended_at = 0.0 if end is None else trial.last_time
        self._timing.environment = environment_seconds
        self._timing.actors = actor_seconds
        actor = self._actor
        actor.total_reward = trial.reward
        actor.answers = ticks
        actor.seconds = actor_seconds
        actor.own_seconds = actor_seconds
        return info.SerializeToString()
