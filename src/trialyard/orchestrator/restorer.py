"""Works out what lost participants' successors must be sent, from the store and off the event loop."""

import asyncio
from collections.abc import Callable

from trialyard import pb
from trialyard.core.events import Entry
from trialyard.core.phases import Phase
from trialyard.core.trial import TrialMachine
from trialyard.orchestrator.bugs import abort_for_bug
from trialyard.orchestrator.clock import Clock
from trialyard.orchestrator.recorder import Recorder
from trialyard.record.codec import read_entries
from trialyard.record.playback import Playback, Transcript
from trialyard.spec.spec import CompiledSpec

_MOST_ON_THE_LOOP = 200  # entries


class _LiveEntries(list[Entry]):
    """What the trial accepts while its stored record is being played."""

    def on_entry(self, entry: Entry) -> None:
        self.append(entry)

    def on_end(self, *, is_abort: bool) -> None:
        return None

    def on_stored(self) -> None:
        return None


class Restorer:
    def __init__(self, recorder: Recorder, clock: Clock) -> None:
        self._recorder = recorder
        self._clock = clock
        self._tasks: dict[str, asyncio.Task[None]] = {}

    def restore(self, trial: TrialMachine, then: Callable[[dict[str, Transcript]], None]) -> None:
        """Calls `then` with a transcript for each participant that is lost now. They go stale after that call."""
        if trial.id not in self._tasks:
            self._tasks[trial.id] = asyncio.create_task(self._restore(trial, then))

    async def close(self) -> None:
        for task in self._tasks.values():
            task.cancel()
        await asyncio.gather(*self._tasks.values(), return_exceptions=True)

    async def _restore(self, trial: TrialMachine, then: Callable[[dict[str, Transcript]], None]) -> None:
        live = _LiveEntries()
        trial.journal.listen(live)
        trial.waits.pause(self._clock.now())
        try:
            try:
                transcripts = await self._play(trial, live)
            finally:
                del self._tasks[trial.id]
                trial.journal.forget(live)
                trial.waits.resume(self._clock.now())
            if trial.phase is not Phase.ENDED:
                then(transcripts)
        except Exception as error:
            abort_for_bug(trial, error, self._clock.now())

    async def _play(self, trial: TrialMachine, live: list[Entry]) -> dict[str, Transcript]:
        if not trial.missing:
            return {}
        recorder, stored, place = self._recorder, trial.journal.count, 0
        lost_at = {one.name: one.seen_entries for one in trial.missing}
        playback = Playback(
            trial.params, trial.describe(), CompiledSpec(trial.environment.offer.announced.spec), lost_at
        )

        def play(part: pb.Record) -> None:
            playback.play([*read_entries(part, len(trial.seats))][: stored - playback.count])

        number = recorder.active[trial.id].number
        await recorder.flush()
        while playback.count < stored and trial.phase is not Phase.ENDED:
            part, place = await recorder.read(recorder.reader.record, trial.id, number, place)
            if not part.entries:
                raise RuntimeError(f"the store has {playback.count} of its {stored} entries")
            await asyncio.to_thread(play, part)
        while len(live) > _MOST_ON_THE_LOOP:
            entries, live[:] = live[:], []
            await asyncio.to_thread(playback.play, entries)
        playback.play(live)
        return playback.transcripts
