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

_MOST_ON_THE_LOOP = 200  # the most entries that are played on the event loop, and not on a thread


class _LiveEntries(list[Entry]):
    """A listener that collects the entries that a trial accepts while its stored record is being played."""

    def on_entry(self, entry: Entry) -> None:
        self.append(entry)

    def on_end(self, *, is_abort: bool) -> None:
        return None

    def on_stored(self) -> None:
        return None


class Restorer:
    """Plays a running trial's record into a second state machine, to learn what its lost participants were sent."""

    def __init__(self, recorder: Recorder, clock: Clock) -> None:
        self._recorder = recorder
        self._clock = clock
        self._tasks: dict[str, asyncio.Task[None]] = {}

    def restore(self, trial: TrialMachine, then: Callable[[dict[str, Transcript]], None]) -> None:
        """Begins to work out a transcript for each participant that is lost now, and calls `then` with them by name.

        The transcripts go stale after that call. Nothing is done if the trial is being restored already.
        """
        if trial.id not in self._tasks:
            self._tasks[trial.id] = asyncio.create_task(self._restore(trial, then))

    async def close(self) -> None:
        for task in self._tasks.values():
            task.cancel()
        await asyncio.gather(*self._tasks.values(), return_exceptions=True)

    async def _restore(self, trial: TrialMachine, then: Callable[[dict[str, Transcript]], None]) -> None:
        live = _LiveEntries()
        trial.journal.listen(live)
        trial.waits.pause(self._clock.now())  # restoring is Trialyard's own time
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
        """Plays the stored record and then the `live` entries, and returns the lost participants' transcripts."""
        if not trial.missing:
            return {}
        recorder = self._recorder
        stored = trial.journal.count  # so many entries are read from the store, and `live` gets the later ones
        lost_at = {participant.name: participant.seen_entries for participant in trial.missing}
        spec = CompiledSpec(trial.environment.offer.announced.spec)
        playback = Playback(trial.params, trial.describe(), spec, lost_at)

        def play(part: pb.Record) -> None:
            entries = list(read_entries(part, len(trial.seats)))
            playback.play(entries[: stored - playback.count])

        number = recorder.active[trial.id].number
        place = 0
        await recorder.flush()
        while playback.count < stored and trial.phase is not Phase.ENDED:
            part, place = await recorder.read(recorder.reader.record, trial.id, number, place)
            if not part.entries:
                raise RuntimeError(f"the store has {playback.count} of its {stored} entries")
            await asyncio.to_thread(play, part)
        while len(live) > _MOST_ON_THE_LOOP:
            entries = live.copy()
            live.clear()
            await asyncio.to_thread(playback.play, entries)
        playback.play(live)  # with no await, so that the trial cannot move on before the transcripts are used
        return playback.transcripts
