"""Which trials, and which of their seats, a dataset is made of."""

from collections.abc import AsyncGenerator, Mapping
from contextlib import aclosing
from dataclasses import dataclass, field

from trialyard.client.client import Client, session_of
from trialyard.client.filters import trial_filter
from trialyard.client.results import ActorResult, TrialResult, wire_of
from trialyard.errors import InputError, NotFoundError
from trialyard.evaluation.recorded import recorded_scores
from trialyard.evaluation.schedule import RUN, SETTINGS
from trialyard.evaluation.scores import is_outage


@dataclass(frozen=True)
class Selection:
    run: str | None = None
    game: str | None = None
    actor: str | None = None
    """A label, an implementation or a seat's name."""
    outcome: str | None = None
    properties: Mapping[str, str] | None = None
    live: bool = False
    damaged: set[str] = field(default_factory=set)
    """The ids of trials to leave out."""
    with_no_ticks: bool = False
    """Also trials that ended before their first step, as by a forfeit."""

    async def trials(self, client: Client) -> AsyncGenerator[tuple[TrialResult, list[ActorResult]], None]:
        """Those that had ended when it began. Raises NotFoundError if one of them is deleted before its turn."""
        expected = {} if self.live else await self._listed(client)
        async with aclosing(self._matching(client)) as results:
            async for trial in results:
                if _counts(trial) if self.live else expected.pop(trial.id, None) == wire_of(trial).started_at:
                    yield trial, self._seats(trial)
                if not (self.live or expected):
                    return
        for trial_id in expected:
            raise NotFoundError(f"trial '{trial_id}' was deleted while the dataset was being read")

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
        async with aclosing(self._matching(client)) as results:
            async for trial in results:
                name = trial.properties.get(RUN) if SETTINGS in trial.properties else None
                if name is not None and name not in counted:
                    counted[name] = {result.id for result in (await recorded_scores(client, name)).counted()}
                if trial.id not in self.damaged and (name is None or trial.id in counted[name]):
                    listed[trial.id] = wire_of(trial).started_at
        return listed

    async def _matching(self, client: Client) -> AsyncGenerator[TrialResult, None]:
        properties = {**(self.properties or {}), **({} if self.run is None else {RUN: self.run})}
        wanted = trial_filter("ended", None, properties, "", self.game, self.actor, self.outcome)
        async with aclosing(session_of(client).ended(wanted, live=self.live)) as results:
            async for trial in results:
                # Checked here too, since an older orchestrator does not know these filters.
                is_recorded = (trial.ticks or self.with_no_ticks) and not wire_of(trial).result_only
                if is_recorded and self.game in (None, trial.environment) and self._seats(trial):
                    yield trial

    def _seats(self, trial: TrialResult) -> list[ActorResult]:
        return [
            actor
            for actor in trial.actors
            if actor.answers
            and self.actor in (None, actor.label, actor.implementation, actor.name)
            and self.outcome in (None, actor.outcome)
        ]


def invalid_value(trial: TrialResult, where: str, problem: str) -> InputError:
    return InputError(f"trial '{trial.id}' has an invalid value {where} ({problem}): delete it or filter it out")


def _counts(trial: TrialResult) -> bool:
    """As far as one trial can tell: where a run stops early is known only later."""
    return SETTINGS not in trial.properties or not is_outage(trial, [a.name for a in trial.actors if not a.observer])
