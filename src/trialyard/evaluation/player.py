"""Plays an evaluation's missing games, and takes them up again after outages."""

import asyncio
from collections import Counter
from collections.abc import Callable
from contextlib import aclosing

from trialyard import pb
from trialyard.client.results import TrialResult, permanent_outage, wire_of
from trialyard.client.scoring.tries import place_of
from trialyard.client.spending import Play
from trialyard.cost.budgets import Budget
from trialyard.evaluation.planning.plan import Plan, Try
from trialyard.evaluation.planning.probe import Deal, Probe
from trialyard.evaluation.schedule import Match
from trialyard.evaluation.scores import Scores

Progress = Callable[[int, int], object]
RETRY_PAUSE = 1.0  # seconds for an outage to pass, times the number of tries that it has lasted


class Player:
    def __init__(
        self, plan: Plan, scores: Scores, play: Play, probe: Probe, progress: Progress | None, budget: Budget | None
    ) -> None:
        self._plan = plan
        self._scores = scores
        self._play = play
        self._probe = probe
        self._progress = progress
        self._budget = budget
        self._deals: dict[int, Deal] = {}
        self._settled = sum(map(scores.is_settled, plan.schedule.matches))
        self._furthest: dict[int, tuple[int, int]] = {}  # by match: the ticks and answers that a try has reached
        self._failures = Counter[int]()  # by match: the tries that have ended there

    async def play_all(self, retries: int, width: int) -> None:
        """Plays until each game is over, or has failed `retries` more times without coming any further."""
        stop_early = self._plan.schedule.stop_early
        while True:
            needed = self._scores.needed()
            if not (wave := self._open(needed, retries)):
                return
            if stop_early:  # test after each wave of games, and let the waves grow so that testing stays cheap
                wave = wave[: max(width, len(self._scores.results) // 10)]
            await self._deal(wave)
            to_play = wave
            while to_play:
                await asyncio.sleep(RETRY_PAUSE * max(self._failures[match.number] for match in to_play))
                if not await self._play_wave(to_play, len(needed)):
                    return
                to_play = self._open(to_play, retries)
            if stop_early and not all(map(self._scores.is_settled, wave)):
                return  # the test cannot get past a missing game

    def _open(self, matches: list[Match], retries: int) -> list[Match]:
        return [
            match for match in matches if not self._scores.is_settled(match) and self._failures[match.number] <= retries
        ]

    async def _deal(self, wave: list[Match]) -> None:
        """Finds out the games' teams, since an agent can fill a dealt one only if it is known before the game."""
        if self._plan.sides is None:
            games = {match.draw: self._plan.game_for(match) for match in wave if match.draw not in self._deals}
            found = await self._probe.deals(list(games.values()), self._plan.schedule.sides)
            self._deals.update(zip(games, found, strict=True))

    async def _play_wave(self, wave: list[Match], total: int) -> bool:
        """Returns False after an outage that trying again would not mend, and when the budget is spent."""
        is_permanent = False
        async with aclosing(self._play(self._plan.trials_for(list(map(self._next_try, wave)), self._deals))) as results:
            async for result in results:
                self._add(result)
                is_permanent |= permanent_outage(result) is not None
                if self._progress:
                    self._progress(min(self._settled, total), total)
        return not (is_permanent or (self._budget and self._budget.stopped_by))

    def _next_try(self, match: Match) -> Try:
        tries = self._scores.tries.get(match.number)
        return Try(match, self._scores.attempts[match.number], tries.earlier[-1].id if tries else None)

    def _add(self, result: TrialResult) -> None:
        self._scores.add(result)
        number = place_of(result.id)[0]
        reached = result.ticks, sum(actor.answers for actor in result.actors)
        if self._scores.tries[number].final:
            self._settled += 1
        elif reached > self._furthest.get(number, (-1, 0)):
            self._furthest[number] = reached
            self._failures[number] = 1
        elif wire_of(result).retry != pb.RETRY_STUCK:  # which has only found out that the game must start again
            self._failures[number] += 1
