"""Chooses the trials, and the seats in them, that a dataset is made of."""

import logging
from collections.abc import AsyncGenerator, Collection, Mapping
from contextlib import aclosing
from dataclasses import dataclass, field

from trialyard import pb
from trialyard.client.client import Client, session_of
from trialyard.client.filters import resume_from, seats_called, trial_filter, unasked_property
from trialyard.client.history import Parts
from trialyard.client.results import ActorResult, TrialResult, simulated_seats, wire_of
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
    """The filters of one reading or export. Most fields are the arguments of `ty.decisions`."""

    run: str | None = None
    game: str | None = None
    actor: str | None = None
    """A label, an implementation or a seat's name."""
    outcome: str | None = None
    properties: Mapping[str, str] | None = None
    success: bool | None = None
    live: bool = False
    cursor: str | None = None
    """The place from which a live reading goes on: the cursor of a trial, a decision or an episode."""
    forfeit_reward: float | None = None
    """The reward for a forfeit in trials that did not say what one earns."""
    checks_forfeits: bool = False
    """Whether to refuse trials in which a forfeit beats a game that was played out, if `forfeit_reward` is None."""
    damaged: set[str] = field(default_factory=set)
    """The ids of the trials that have been found damaged, and are left out."""
    with_no_ticks: bool = False
    """Whether to include trials that ended before their first step, as by a forfeit."""
    reviews: bool = False
    """Whether to include the forks of reviews."""

    def __post_init__(self) -> None:
        check_forfeit_reward(self.forfeit_reward or 0)

    async def trials(self, client: Client) -> AsyncGenerator[tuple[TrialResult, list[ActorResult]], None]:
        """Yields each selected trial with its selected seats.

        Unless the reading is live, those are the trials that had ended when it began. It raises NotFoundError if one of
        them is deleted before its turn.
        """
        expected = {} if self.live else await self._listed(client)
        async with aclosing(self._matching(client)) as results:
            async for trial, succeeded in results:
                if self.live:
                    is_wanted = _counts(trial)
                else:
                    listed_start = expected.pop(trial.id, None)
                    is_wanted = listed_start == wire_of(trial).started_at
                if is_wanted:
                    priced = forfeits.with_reward(trial, self.forfeit_reward)
                    if seats := self._seats(priced, succeeded):
                        yield priced, seats
                if not (self.live or expected):
                    return
        if expected:
            raise NotFoundError(f"trial '{next(iter(expected))}' was deleted while the dataset was being read")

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
        """Returns the entries that `forfeit_reward` and an evaluation's failures add to a trial's record."""
        return forfeits.payments(trial, self.forfeit_reward)

    async def groups(
        self, client: Client, size: int
    ) -> AsyncGenerator[list[tuple[TrialResult, list[ActorResult]]], None]:
        """Yields the selected trials in lists of `size`. The last list is shorter, and may be empty."""
        group = []
        async with aclosing(self.trials(client)) as trials:
            async for selected in trials:
                group.append(selected)
                if len(group) == size:
                    yield group
                    group = []
        yield group

    async def _listed(self, client: Client) -> dict[str, float]:
        """Returns the start time of each trial to read, by its id. The time tells it from a later trial of that id.

        Of an evaluation, only the tries that its report counts are listed.
        """
        listed = {}
        counted: dict[str, set[str]] = {}  # by an evaluation's name: the ids of its tries that count
        check = forfeits.ForfeitCheck() if self.checks_forfeits and self.forfeit_reward is None else None
        async with aclosing(self._matching(client)) as results:
            async for trial, succeeded in results:
                name = trial.properties.get(RUN) if SETTINGS in trial.properties else None
                if name is not None and name not in counted:
                    scores = await recorded_scores(client, name)
                    counted[name] = {result.id for result in scores.counted()}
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
        properties = {**(self.properties or {})}
        if self.run is not None:
            properties[RUN] = self.run
        wanted = trial_filter("ended", None, properties, game=self.game, actor=self.actor, outcome=self.outcome)
        cursor, given_out = split_cursor(self.cursor)
        resume_from(wanted, cursor, live=self.live)
        wanted.repeats_cursor = bool(given_out)  # the cursor's own trial may have items left to give out
        unasked = unasked_property(wanted, reviews=self.reviews)
        async with aclosing(session_of(client).ended(wanted, live=self.live, without_property=unasked)) as results:
            async for trial in results:
                if (trial.ticks or self.with_no_ticks) and not wire_of(trial).result_only:
                    succeeded = await by_success.seats(trial) if by_success else None
                    if by_success is None or self._seats(trial, succeeded):
                        yield trial, succeeded

    def _seats(self, trial: TrialResult, succeeded: Collection[str] | None) -> list[ActorResult]:
        """Returns a trial's players that pass the filters by actor, outcome and success.

        A simulated seat passes only if the filter names it: by its seat, or by an actor that no other seat has.
        """
        seats = seats_called(trial, self.actor)
        simulated = simulated_seats(trial)
        is_asked_for = self.actor is not None and all(seat.name in simulated for seat in seats)
        return [
            seat
            for seat in seats
            if not seat.observer
            and (is_asked_for or seat.name not in simulated)
            and self.outcome in (None, seat.outcome)
            and (succeeded is None or seat.name in succeeded)
        ]


def invalid_value(trial: TrialResult, where: str, problem: str) -> InputError:
    """Returns the error for a recorded value that is not in its space."""
    return InputError(f"trial '{trial.id}' has an invalid value {where} ({problem}): delete it or filter it out")


def _counts(trial: TrialResult) -> bool:
    """Returns whether a trial is its game's result, as far as the trial alone can tell.

    An evaluation's outage is not. Whether a game lies beyond its run's early stop is known only later.
    """
    return SETTINGS not in trial.properties or not (is_outage(trial) or is_stopped(trial))
