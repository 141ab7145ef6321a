"""Reads the transitions of a selection's trials, of which decisions and episodes are made."""

from collections.abc import AsyncGenerator, Callable, Iterable
from contextlib import ExitStack, aclosing, closing
from dataclasses import dataclass
from itertools import starmap
from typing import Any, TypeVar

from trialyard import pb
from trialyard.client.client import Client, session_of
from trialyard.client.history import Parts, Seating, check_recorded, sorted_feedback, spec_of
from trialyard.client.results import ActorResult, TrialResult
from trialyard.datasets.selection import Selection
from trialyard.errors import DamagedTrialError, NotFoundError
from trialyard.record.feedback import SortedFeedback
from trialyard.record.transitions import DEFAULT, TransitionReader, Transitions
from trialyard.spec.spec import CompiledSpec
from trialyard.values import last_flags

Item = TypeVar("Item")

_TRIALS_AT_ONCE = 500


@dataclass(slots=True)
class Stretch:
    """The transitions of some seats in a trial, or in a part of a long one."""

    trial: TrialResult
    params: pb.TrialParams
    seating: Seating
    rules: str
    seats: list[Transitions]

    def last_flags(self, own: Transitions) -> tuple[bool, bool]:
        """Returns terminated and truncated for a seat's last transition."""
        if own.flags:
            return own.flags
        # A dropped seat whose default action is played stays in the game.
        has_stayed = own.played_by(own.ticks[-1]) == DEFAULT
        dropped = None if has_stayed else self.trial.actors[own.seat].dropped
        return last_flags((dropped or self.trial.end).reason)


class TrialReading:
    """Makes stretches of one trial's record, for the seats of some of its actors.

    With `with_inherited`, a fork's stretches have the ticks that it inherited too.
    """

    def __init__(
        self, trial: TrialResult, actors: list[ActorResult], selection: Selection, *, with_inherited: bool = False
    ) -> None:
        names = {actor.name for actor in actors}
        self._trial = trial
        self._selection = selection
        self._with_inherited = with_inherited
        self._seats = [seat for seat, actor in enumerate(trial.actors) if actor.name in names]
        self.is_graded = any(actor.feedback is not None for actor in actors)

    def of_whole(self, params: pb.TrialParams, spec: CompiledSpec, record: pb.Record) -> Stretch:
        """Returns one stretch for all of a record that came in one piece."""
        reader = self._reader(params)
        reader.read(record)
        self._finish(reader)
        if self.is_graded:
            reader.add_feedback(entry for entry in record.entries if entry.HasField("feedback"))
        return Stretch(self._trial, params, Seating(params, spec), rules=reader.rules, seats=reader.rest())

    async def of_parts(
        self, record: Parts, feedback: SortedFeedback | None = None, *, whole: bool = False
    ) -> AsyncGenerator[Stretch, None]:
        """Yields a stretch of the transitions that each part of a record completes, and then one of the rest.

        With `whole`, it yields only one stretch, at the end.
        """
        async with aclosing(record) as parts:
            heading = await anext(parts)
            check_recorded(heading)
            params = heading.params
            seating = Seating(params, spec_of(heading.spec.SerializeToString()))
            reader = self._reader(params)
            async for part in parts:
                reader.read(part.record)
                if feedback:
                    reader.add_feedback(feedback.take_before(reader.tick))
                if whole:
                    continue
                if complete := reader.take_complete():
                    yield Stretch(self._trial, params, seating, rules=reader.rules, seats=complete)
        self._finish(reader)
        if feedback:
            reader.add_feedback(feedback.take_before(reader.tick + 1))
        yield Stretch(self._trial, params, seating, rules=reader.rules, seats=reader.rest())

    def _reader(self, params: pb.TrialParams) -> TransitionReader:
        actors = self._trial.actors
        without_given = [seat for seat in self._seats if self._selection.names_actor(actors[seat])]
        return TransitionReader(params, self._seats, with_inherited=self._with_inherited, without_given=without_given)

    def _finish(self, reader: TransitionReader) -> None:
        """Gives the reader what the selection pays for forfeits, and then the record's last tick."""
        for record in self._selection.payments(self._trial):
            reader.read(record)
        reader.read_end()


async def read_stretches(
    client: Client, selection: Selection, *, whole: bool
) -> AsyncGenerator[Iterable[Stretch], None]:
    """Yields the stretches of a selection's trials, in groups. A group's records are decoded only as it is iterated.

    Short records are fetched many at a time, since a request costs more than such a record does. With `whole`, each
    trial is one stretch, which need not have its feedback.
    """
    session = session_of(client)

    def read_short(trial: TrialResult, actors: list[ActorResult], stored: Any, spec: CompiledSpec) -> Stretch:
        return TrialReading(trial, actors, selection).of_whole(stored.params, spec, stored.record)

    async def read_long(trial: TrialResult, actors: list[ActorResult]) -> AsyncGenerator[list[Stretch], None]:
        reading = TrialReading(trial, actors, selection)
        with ExitStack() as stack:
            feedback = None
            if reading.is_graded and not whole:
                feedback = stack.enter_context(closing(await sorted_feedback(session.record(trial.id))))
            async with aclosing(reading.of_parts(session.record(trial.id), feedback, whole=whole)) as stretches:
                async for stretch in stretches:
                    yield [stretch]

    async with aclosing(selection.groups(client, 1 if selection.live else _TRIALS_AT_ONCE)) as groups:
        async for waiting in groups:
            while waiting:
                # The reply may cover only the first of these trials. A record that must be read in parts is left empty.
                reply = await session.api.call("ReadRecords", pb.TrialIds(ids=[trial.id for trial, _ in waiting]))
                specs = [spec_of(spec.SerializeToString()) for spec in reply.specs]
                short = []
                for (trial, actors), stored in zip(waiting, reply.records, strict=False):
                    if stored.HasField("params"):
                        short.append((trial, actors, stored, specs[stored.spec]))
                        continue
                    yield starmap(read_short, short)  # the earlier trials come first
                    short = []
                    async with aclosing(_unless_lost(client, selection, trial, read_long(trial, actors))) as long:
                        async for stretches in long:
                            yield stretches
                del waiting[: len(reply.records)]
                yield starmap(read_short, short)


async def read_trials(
    client: Client, selection: Selection, read: Callable[[TrialResult, list[ActorResult]], AsyncGenerator[Item, None]]
) -> AsyncGenerator[Item, None]:
    """Yields what `read` makes of each trial, one trial at a time."""
    async with aclosing(selection.trials(client)) as trials:
        async for trial, actors in trials:
            async with aclosing(_unless_lost(client, selection, trial, read(trial, actors))) as items:
                async for item in items:
                    yield item


async def _unless_lost(
    client: Client, selection: Selection, trial: TrialResult, items: AsyncGenerator[Item, None]
) -> AsyncGenerator[Item, None]:
    """Yields a trial's items, but leaves out a damaged trial and names it. A live reading also skips a deleted one.

    If some of a damaged trial's items were given out already, DamagedTrialError is raised.
    """
    has_begun = False
    try:
        async with aclosing(items):
            async for item in items:
                has_begun = True
                yield item
    except NotFoundError as error:
        selection.pass_over(error)
    except DamagedTrialError:
        session_of(client).report_damage(trial.id)
        selection.damaged.add(trial.id)
        if has_begun:
            raise
