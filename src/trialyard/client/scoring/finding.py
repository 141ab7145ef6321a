"""Finds the stored trials in which an agent succeeded, or failed, as an evaluation's report counts them."""

import json
from collections import defaultdict
from contextlib import aclosing

from cachetools import FIFOCache

from trialyard import pb
from trialyard.client.filters import seats_called
from trialyard.client.results import ActorResult, TrialInfo, TrialResult
from trialyard.client.scoring.parts import Part, contested
from trialyard.client.scoring.success import SuccessRule
from trialyard.client.scoring.tries import Tries, lone_part, place_of
from trialyard.client.session import ClientSession
from trialyard.errors import InputError
from trialyard.record.run_properties import REPORTING, RUN, SETTINGS
from trialyard.values import EndReason, counted_as

_MOST_CACHED_RUNS = 16


class SuccessFilter:
    """Picks out the seats that succeeded, or those that failed.

    `actor` is a label, an implementation or a seat's name. Without it, any player's seat may match. An evaluation's
    trial is judged in the light of its whole run, which is read for that.
    """

    def __init__(self, session: ClientSession, success: bool, actor: str | None) -> None:
        if not isinstance(success, bool):
            raise InputError(f"success is True, False or None, not {success!r}")
        self._session = session
        self._success = success
        self._actor = actor
        self._runs = FIFOCache[str, _Run](_MOST_CACHED_RUNS)

    async def seats(self, trial: TrialInfo) -> list[str]:
        """Returns the names of a trial's seats that match. A trial that has no result has none."""
        if not isinstance(trial, TrialResult):
            return []
        if SETTINGS in trial.properties and RUN in trial.properties:
            run = await self._run_of(trial)
            judged = run.judge(trial)
        else:
            tries = Tries()
            tries.add(trial)
            judged = _judge_each_seat(tries)
        called = {seat.name for seat in seats_called(trial, self._actor)}
        return [seat.name for seat, success in judged if success is self._success and seat.name in called]

    async def _run_of(self, trial: TrialResult) -> "_Run":
        name = trial.properties[RUN]
        if name not in self._runs:
            wanted = pb.TrialFilter(state=pb.TRIAL_STATE_ENDED, properties={RUN: name})
            async with aclosing(self._session.ended(wanted)) as ended:
                results = [result async for result in ended if SETTINGS in result.properties]
            self._runs[name] = _Run(results or [trial])
        return self._runs[name]


Judged = list[tuple[ActorResult, bool | None]]
"""Seats, each with whether it succeeded, or None if that cannot be told."""


class _Run:
    """The stored games of one evaluation, and what they show a success to be for each of its agents."""

    def __init__(self, results: list[TrialResult]) -> None:
        latest = results[-1].properties
        reporting = json.loads(latest.get(REPORTING, "{}"))
        least_return = reporting.get("success_return")
        self._chosen = reporting.get("success")
        settings = json.loads(latest[SETTINGS])
        self._is_versus = settings["versus"]
        self._by_return = settings["by_return"]
        self._agents = len(settings["actors"])
        self._games = defaultdict[int, Tries](Tries)
        self._rules = defaultdict[int, SuccessRule](lambda: SuccessRule(least_return))
        self._known: set[str] = set()
        for result in results:
            self._add(result)

    def judge(self, trial: TrialResult) -> Judged:
        """Judges the seats of one of the run's trials. Only the try that settled its game is judged."""
        self._add(trial)  # it may have ended since the run was read
        number, _ = place_of(trial.id)
        tries = self._games[number]
        if not tries.final or tries.final.id != trial.id:
            return []
        if self._is_versus:
            return _judge_contest(tries, by_return=self._by_return)
        part = lone_part(tries, self._chosen)
        if not part:
            return []
        return [(seat, self._rule_for(number).test(part)) for seat in part.seats]

    def _add(self, result: TrialResult) -> None:
        if result.id in self._known:
            return
        self._known.add(result.id)
        number, _ = place_of(result.id)
        self._games[number].add(result)
        if self._is_versus:
            return
        if part := lone_part(self._games[number], self._chosen):
            self._rule_for(number).add(part)

    def _rule_for(self, number: int) -> SuccessRule:
        return self._rules[number % self._agents]  # agents that play alone take turns in the schedule


def _judge_contest(tries: Tries, *, by_return: bool) -> Judged:
    """Judges a game in which agents met. Where that has no outcomes, the agent with the highest return succeeded."""
    assert tries.final
    players = contested(tries.final)
    whole = Part(tries.final, players, players)
    if tries.cause or whole.fault or (whole.points is not None and not by_return):
        return _judge_each_seat(tries)
    if not (by_return or counted_as(tries.final.end) == EndReason.COMPLETED):
        return []
    returns = {}
    for label in {seat.label for seat in players}:
        own_seats = [seat for seat in players if seat.label == label]
        returns[label] = whole.only(own_seats).mean_return
    judged: Judged = []
    for seat in players:
        is_best = all(returns[seat.label] > other for label, other in returns.items() if label != seat.label)
        judged.append((seat, is_best))
    return judged


def _judge_each_seat(tries: Tries) -> Judged:
    """Judges each contested seat of a game by itself. If a failure ended the game, only its seats are judged."""
    if tries.final is None:
        return []
    if tries.cause:
        return [(seat, False) for seat in tries.at_fault]
    players = contested(tries.final)
    parts = [Part(tries.final, players, [seat]) for seat in players]
    return [(part.seats[0], SuccessRule(None, [part]).test(part)) for part in parts]
