"""Feeds a record's seed, actions and messages to its environment, and compares what comes back."""

import asyncio
from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import AsyncExitStack, aclosing
from typing import Self

from trialyard import pb
from trialyard.client.client import Client, session_of
from trialyard.client.history import check_recorded, spec_of
from trialyard.client.results import TrialInfo, wire_of
from trialyard.core.contract import FROM_VECTOR, NOT_REPLAYABLE, step_difference
from trialyard.core.events import NO_PAST_VIEWS, Actions, Ending, Start, Step, read_uses
from trialyard.core.faults import kept_note
from trialyard.errors import Error, InputError
from trialyard.record.codec import expand_routines, read_entries
from trialyard.record.playback import Playback
from trialyard.replay.environment_stream import EnvironmentAddress, EnvironmentStream, address_of
from trialyard.spec.payloads import SpecPayloads
from trialyard.spec.spec import CompiledSpec
from trialyard.wire.frames import write_step


class DivergenceError(Error):
    """Says that a replayed environment did not repeat the recorded step of `tick`."""

    def __init__(self, tick: int, difference: str) -> None:
        super().__init__(f"tick {tick} differs: {difference}")
        self.tick = tick


class Replayer:
    """Replays recorded trials, each into its recorded environment or else into the one that `environment` names.

    It keeps the stream to each environment for the next trial of the same game, until its `async with` block ends.
    """

    def __init__(self, client: Client, environment: str | None) -> None:
        self._client = client
        self._environment = environment
        self._streams: dict[tuple[EnvironmentAddress, str], EnvironmentStream] = {}  # by address and spec id
        self._stack = AsyncExitStack()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._stack.aclose()

    async def replay(
        self,
        trial: TrialInfo,
        uses: pb.Uses,
        on_step: Callable[[pb.Step], Awaitable[None]] | None = None,
        *,
        aids_from: int = 0,
    ) -> AsyncGenerator[pb.RecordPart, None]:
        """Plays a trial into its environment again, and checks each step against the record.

        Args:
            trial: the trial to replay.
            uses: the aids that the environment computes for every seat.
            on_step: is awaited with each new step, as soon as that has been checked.
            aids_from: the first tick at which text and images are needed.

        Yields:
            The parts of the record, with each recorded step replaced by the new step and its aids.

        Raises:
            DivergenceError: if a step differs from the record, or the environment now fails.
            InputError: if the trial cannot be replayed.
        """
        async with aclosing(session_of(self._client).record(trial.id)) as parts:
            heading = await anext(parts)
            _check_replayable(trial, heading)
            spec = spec_of(heading.spec.SerializeToString())
            params = heading.params
            stream = await self._stream_for(trial, params.environment, spec)
            yield heading
            # Playing the record into a state machine gives the environment's transcript: the events that it was sent,
            # and among them the steps that it gave.
            playback = Playback(params, wire_of(trial), spec, {params.environment.name: 0})
            transcript = playback.transcripts[params.environment.name].events
            seats = playback.trial.roster.names
            stream.next_trial()
            async for stored in parts:
                part = pb.RecordPart(record=expand_routines(stored.record), place=stored.place)
                await asyncio.to_thread(playback.play, read_entries(part.record, len(seats)))
                recorded_steps = (entry.step for entry in part.record.entries if entry.HasField("step"))
                for event, size in transcript:
                    if isinstance(event, Step):
                        fresh = await stream.answer()
                        if isinstance(fresh, pb.Failure):
                            raise DivergenceError(event.tick, f"the environment now fails: {fresh.detail}")
                        if difference := step_difference(event, fresh, seats, SpecPayloads(spec)):
                            raise DivergenceError(event.tick, difference + kept_note(params))
                        step = next(recorded_steps)
                        step.Clear()
                        write_step(step, fresh)
                        if on_step:
                            await on_step(step)
                    elif isinstance(event, Start):
                        event.implementation = stream.implementation
                        event.uses = [read_uses(uses) | NO_PAST_VIEWS] * len(seats)
                        event.past_ticks = aids_from
                        if event.reset is not None:
                            event.reset.keep = ""  # a training loop may still be using the kept environment
                        stream.send(event, size)
                    elif isinstance(event, Ending):
                        continue  # the record does not hold every cause of an end, so the stored end is sent below
                    elif isinstance(event, Actions) and event.tick >= trial.ticks:
                        continue  # the trial ended before these last actions had a step
                    else:
                        stream.send(event, size)
                transcript.clear()
                yield part
            stream.send(Ending(0, wire_of(trial).end, trial.ticks), 0)

    async def _stream_for(
        self, trial: TrialInfo, recorded: pb.ParticipantParams, spec: CompiledSpec
    ) -> EnvironmentStream:
        """Returns the stream to a trial's environment, which is opened for the first trial of its game."""
        trusted = session_of(self._client).trusts(trial)
        address = address_of(recorded, self._environment, trusted=trusted)
        key = (address, spec.id)
        if key not in self._streams:
            self._streams[key] = await self._stack.enter_async_context(EnvironmentStream(address, spec))
        return self._streams[key]


def _check_replayable(trial: TrialInfo, heading: pb.RecordPart) -> None:
    """Raises InputError if a trial cannot be replayed. `heading` is the first part of its record."""
    if not heading.HasField("spec"):
        raise InputError(f"trial '{trial.id}' never reached its environment, so there is nothing to replay")
    if wire_of(trial).from_vector:
        raise InputError(f"trial '{trial.id}' cannot be played again: {FROM_VECTOR}")
    if wire_of(trial).unseeded:
        raise InputError(
            f"trial '{trial.id}' cannot be verified or played again: its environment takes no seed, "
            "as is so for every Cogment environment"
        )
    if wire_of(trial).unreplayable:
        raise InputError(f"trial '{trial.id}' cannot be played again: {NOT_REPLAYABLE}")
    check_recorded(heading)
