"""Feeds a record's seed, actions and messages to its environment, and compares what comes back."""

import asyncio
from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import AsyncExitStack, aclosing
from typing import Self

from trialyard import pb
from trialyard.client.client import Client, session_of
from trialyard.client.history import check_recorded, spec_of
from trialyard.client.results import TrialInfo, wire_of
from trialyard.core.contract import NOT_REPLAYABLE, step_difference
from trialyard.core.events import NO_PAST_VIEWS, Actions, Ending, Start, Step, read_uses
from trialyard.core.faults import kept_note
from trialyard.errors import Error, InputError
from trialyard.record.codec import expand_routines, read_entries
from trialyard.record.playback import Playback
from trialyard.replay.environment_stream import EnvironmentAddress, EnvironmentStream, address_of
from trialyard.spec.payloads import SpecPayloads
from trialyard.wire.frames import write_step


class DivergenceError(Error):
    def __init__(self, tick: int, difference: str) -> None:
        super().__init__(f"tick {tick} differs: {difference}")
        self.tick = tick


class Replayer:
    """Keeps the environments that it has used, for the next trial of the same game."""

    def __init__(self, client: Client, environment: str | None) -> None:
        self._client = client
        self._environment = environment
        self._streams: dict[tuple[EnvironmentAddress, str], EnvironmentStream] = {}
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
        """The record again, with the aids in `uses` computed for every seat. Raises DivergenceError.

        `aids_from` is the first tick at which text and images are needed.
        """
        async with aclosing(session_of(self._client).record(trial.id)) as parts:
            heading = await anext(parts)
            if not heading.HasField("spec"):
                raise InputError(f"trial '{trial.id}' never reached its environment, so there is nothing to replay")
            if wire_of(trial).unseeded:
                raise InputError(
                    f"trial '{trial.id}' cannot be verified or played again: its environment takes no seed, "
                    "as is so for every Cogment environment"
                )
            if wire_of(trial).unreplayable:
                raise InputError(f"trial '{trial.id}' cannot be played again: {NOT_REPLAYABLE}")
            check_recorded(heading)
            spec, params = spec_of(heading.spec.SerializeToString()), heading.params
            trusted = session_of(self._client).trusts(trial)
            key = address_of(params.environment, self._environment, trusted=trusted), spec.id
            if key not in self._streams:
                self._streams[key] = await self._stack.enter_async_context(EnvironmentStream(key[0], spec))
            stream = self._streams[key]
            yield heading
            playback = Playback(params, wire_of(trial), spec, {params.environment.name: 0})
            sent, seats = playback.transcripts[params.environment.name].events, playback.trial.roster.names
            stream.next_trial()
            async for stored in parts:
                part = pb.RecordPart(record=expand_routines(stored.record), place=stored.place)
                await asyncio.to_thread(playback.play, read_entries(part.record, len(seats)))
                recorded = (entry.step for entry in part.record.entries if entry.HasField("step"))
                for event, size in sent:
                    if isinstance(event, Step):
                        fresh = await stream.answer()
                        if isinstance(fresh, pb.Failure):
                            raise DivergenceError(event.tick, f"the environment now fails: {fresh.detail}")
                        if difference := step_difference(event, fresh, seats, SpecPayloads(spec)):
                            raise DivergenceError(event.tick, difference + kept_note(params))
                        (step := next(recorded)).Clear()
                        write_step(step, fresh)
                        if on_step:
                            await on_step(step)
                    elif isinstance(event, Start):
                        event.implementation = stream.implementation
                        event.uses = [read_uses(uses) | NO_PAST_VIEWS] * len(seats)
                        event.past_ticks = aids_from
                        if event.reset is not None:
                            event.reset.keep = ""  # the training loop may still be using that one
                        stream.send(event, size)
                    # The last actions may have had no step, and the record does not hold every cause of an end.
                    elif not (isinstance(event, Ending) or (isinstance(event, Actions) and event.tick >= trial.ticks)):
                        stream.send(event, size)
                sent.clear()
                yield part
            stream.send(Ending(0, wire_of(trial).end, trial.ticks), 0)
