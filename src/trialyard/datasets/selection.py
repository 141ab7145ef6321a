"""Which trials, and which of their seats, a dataset is made of."""

import logging
from collections.abc import AsyncGenerator, Collection, Mapping
from contextlib import aclosing
from dataclasses import dataclass, field

from trialyard import pb
from trialyard.client.client import Client, session_of
from trialyard.client.filters import resume_from, seats_called, trial_filter, unasked_property
from trialyard.client.history import Parts
from trialyard.client.results import ActorResult, TrialResult, wire_of
from trialyard.client.scoring import forfeits
from trialyard.client.scoring.finding import SuccessFilter
from trialyard.client.scoring.tries import is_outage, is_stopped
from trialyard.core.params import check_forfeit_reward
from trialyard.datasets.cursors import split_cursor
from trialyard.errors import InputError, NotFoundError
from trialyard.evaluation.recorded import recorded_scores
from trialyard.record.run_properties import RUN, SETTINGS

log = logging.getLogger("trialyard.client")


@dataclass(frozen=True)
class Selection:
    run: str | None = None
    game: str | None = None
    actor: str | None = None
    """A label, an implementation or a seat's name."""
    outcome: str | None = None
    properties: Mapping[str, str] | None = None
    success: bool | None = None
    live: bool = False
    cursor: str | None = None
    """Of a live reading: a trial's, a decision's or an episode's."""
    forfeit_reward: float | None = None
    """For the forfeits of trials that had none."""
    checks_forfeits: bool = False
    """Without that, a forfeit must not beat a game that was played out."""
    damaged: set[str] = field(default_factory=set)
    """The ids of trials to leave out."""
    with_no_ticks: bool = False
    """Also trials that ended before their first step, as by a forfeit."""
    reviews: bool = False
    """Also the forks of reviews."""

    def __post_init__(self) -> None:
        check_forfeit_reward(self.forfeit_reward or 0)

    async def trials(self, client: Client) -> AsyncGenerator[tuple[TrialResult, list[ActorResult]], None]:
        """Those that had ended when it began. Raises NotFoundError if one of them is deleted before its turn."""
        expected = {} if self.live else await self._listed(client)
        async with aclosing(self._matching(client)) as results:
            async for trial, succeeded in results:
                if _counts(trial) if self.live else expected.pop(trial.id, None) == wire_of(trial).started_at:
                    priced = forfeits.with_reward(trial, self.forfeit_reward)
                    if seats := self._seats(priced, succeeded):
                        yield priced, seats
                if not (self.live or expected):
                    return
        for trial_id in expected:
            raise NotFoundError(f"trial '{trial_id}' was deleted while the dataset was being read")

    async def record(self, client: Client, trial: TrialResult) -> Parts:
        """Reads a trial's record, with what `forfeit_reward` adds to it."""
        async with aclosing(session_of(client).record(trial.id)) as parts:
            async for part in parts:
                yield part
        for record in self.payments(trial):
            yield pb.RecordPart(record=record)

    def names_actor(self, seat: ActorResult) -> bool:
        """Returns whether a seat was chosen for who plays it. A move that it was given is then not wanted."""
        return self.actor is not None and (self.actor == seat.label or self.actor != seat.name)

    def pass_over(self, error: NotFoundError) -> None:
        """Goes on without a trial that was deleted just before it was read, if this is a live reading."""
        if not self.live:
            raise error
        log.warning("A trial is left out of a live reading: %s", error)

    def payments(self, trial: TrialResult) -> list[pb.Record]:
        return forfeits.payments(trial, self.forfeit_reward)

    async def groups(
        self, client: Client, size: int
    ) -> AsyncGenerator[list[tuple[TrialResult, list[ActorResult]]], None]:
        group = []
        async with aclosing(self.trials(client)) as trials:
            async for found in trials:
                group.append(found)
                if len(group) == size:
                    yield group
                    group = []
        yield group

    async def _listed(self, client: Client) -> dict[str, float]:
        """Each trial's id, with its start to tell it from a later one of that id. Of a run, the tries that counted."""
        listed, counted = {}, dict[str, set[str]]()
        check = forfeits.ForfeitCheck() if self.checks_forfeits and self.forfeit_reward is None else None
        async with aclosing(self._matching(client)) as results:
            async for trial, succeeded in results:
                name = trial.properties.get(RUN) if SETTINGS in trial.properties else None
                if name is not None and name not in counted:
                    counted[name] = {result.id for result in (await recorded_scores(client, name)).counted()}
                if trial.id not in self.damaged and (name is None or trial.id in counted[name]):
                    listed[trial.id] = wire_of(trial).started_at
                    if check:
                        check.add(trial, [seat for seat in self._seats(trial, succeeded) if seat.answers])
        if check and check.problem:
            remedy = "Say what a forfeit earns, with --forfeit-reward or forfeit_reward="
            raise InputError(f"{check.problem}, so a learner would learn to give up. {remedy}")
        return listed

    async def _matching(self, client: Client) -> AsyncGenerator[tuple[TrialResult, Collection[str] | None], None]:
        """Yields trials, each with the names of the seats that pass the filter by success, if there is one."""
        by_success = None if self.success is None else SuccessFilter(session_of(client), self.success, self.actor)
        properties = {**(self.properties or {}), **({} if self.run is None else {RUN: self.run})}
        wanted = trial_filter("ended", None, properties, "", self.game, self.actor, self.outcome)
        cursor, given_out = split_cursor(self.cursor)
        resume_from(wanted, cursor, live=self.live)
        wanted.repeats_cursor = bool(given_out)
        unasked = unasked_property(wanted, reviews=self.reviews)
        async with aclosing(session_of(client).ended(wanted, live=self.live, without_property=unasked)) as results:
            async for trial in results:
                if (trial.ticks or self.with_no_ticks) and not wire_of(trial).result_only:
                    succeeded = await by_success.seats(trial) if by_success else None
                    if by_success is None or self._seats(trial, succeeded):
                        yield trial, succeeded

    def _seats(self, trial: TrialResult, succeeded: Collection[str] | None) -> list[ActorResult]:
        return [
            seat
            for seat in seats_called(trial, self.actor)
            if not seat.observer
            and self.outcome in (None, seat.outcome)
            and (succeeded is None or seat.name in succeeded)
        ]


def invalid_value(trial: TrialResult, where: str, problem: str) -> InputError:
    return InputError(f"trial '{trial.id}' has an invalid value {where} ({problem}): delete it or filter it out")


def _counts(trial: TrialResult) -> bool:
    """Returns whether a trial is its game's result. Where a run stops early is known only later."""
    return SETTINGS not in trial.properties or not (is_outage(trial) or is_stopped(trial))
