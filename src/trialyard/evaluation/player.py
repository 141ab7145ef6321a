"""Plays an evaluation's missing games, and takes them up again after outages."""

import asyncio
import itertools
from collections import Counter
from collections.abc import Callable
from contextlib import aclosing

from trialyard import pb
from trialyard.client.results import TrialResult, permanent_outage, wire_of
from trialyard.client.scoring.tries import place_of
from trialyard.client.session import Play
from trialyard.cost.budgets import Budget
from trialyard.evaluation.planning.plan import Plan, Try
from trialyard.evaluation.planning.probe import Deal, Probe
from trialyard.evaluation.schedule import Match
from trialyard.evaluation.scores import Scores

Progress = Callable[[int, int], object]
"""A function that is told how many games are done, and how many there are in all."""
RETRY_PAUSE = 1.0  # seconds for an outage to pass, times the number of tries that it has lasted


class Player:
    """Plays a plan's unsettled matches in waves, and adds each try to the run's scores."""

    def __init__(
        self, plan: Plan, scores: Scores, play: Play, probe: Probe, progress: Progress | None, budget: Budget | None
    ) -> None:
        self._plan = plan
        self._scores = scores
        self._play = play
        self._probe = probe
        self._progress = progress
        self._budget = budget
        self._deals: dict[int, Deal] = {}  # by draw, if the game deals its teams
        self._settled = sum(map(scores.is_settled, plan.schedule.matches))
        self._furthest: dict[int, tuple[int, int]] = {}  # by match: the ticks and answers that a try has reached
        self._failures = Counter[int]()  # by match: the tries that have ended there

    async def play_all(self, retries: int, width: int) -> None:
        """Plays until each match is over, or has failed `retries` more times without coming any further.

        `width` is the number of trials that keep the run busy, and so the least size of a wave.
        """
        stop_early = self._plan.schedule.stop_early
        while True:
            needed = self._scores.needed()
            wave = self._still_to_play(needed, retries)
            if not wave:
                return
            if stop_early:  # test after each wave of games, and let the waves grow so that testing stays cheap
                wave = wave[: max(width, len(self._scores.results) // 10)]
            await self._find_deals(wave)
            to_play = wave
            while to_play:
                await asyncio.sleep(RETRY_PAUSE * max(self._failures[match.number] for match in to_play))
                if not await self._play_wave(to_play, len(needed)):
                    return
                to_play = self._still_to_play(to_play, retries)
            if stop_early and not all(map(self._scores.is_settled, wave)):
                return  # the test cannot get past a missing game

    def _still_to_play(self, matches: list[Match], retries: int) -> list[Match]:
        """Returns the matches that are not settled, and have retries left."""
        return [
            match for match in matches if not self._scores.is_settled(match) and self._failures[match.number] <= retries
        ]

    async def _find_deals(self, wave: list[Match]) -> None:
        """Finds out the teams that the game will deal, since an agent can fill one only if it is known beforehand."""
        if self._plan.sides is None:
            games = {match.draw: self._plan.game_for(match) for match in wave if match.draw not in self._deals}
            deals = await self._probe.deals(list(games.values()), self._plan.schedule.sides)
            self._deals.update(zip(games, deals, strict=True))

    async def _play_wave(self, wave: list[Match], total: int) -> bool:
        """Plays one try of each match, and returns whether the run may go on.

        It may not after an outage that trying again would not mend, or when the budget is spent. It raises
        UnknownScoreError if the games show that the report's options name a score which they do not have.
        """
        is_permanent = False
        tries = [self._next_try(match) for match in wave]
        # A score that no game has is likely a slip. The games in play go on, since they may have it, and are paid for.
        trials = self._plan.trials_for(tries, self._deals)
        trials = itertools.takewhile(lambda _: self._scores.unknown_score is None, trials)
        async with aclosing(self._play(trials)) as results:
            async for result in results:
                self._add(result)
                is_permanent |= permanent_outage(result) is not None
                if self._progress:
                    self._progress(min(self._settled, total), total)
        self._scores.check_score_names()
        return not (is_permanent or (self._budget and self._budget.stopped_by))

    def _next_try(self, match: Match) -> Try:
        tries = self._scores.tries.get(match.number)
        return Try(match, self._scores.attempts[match.number], tries.earlier[-1].id if tries else None)

    def _add(self, result: TrialResult) -> None:
        """Scores a try. If it settled nothing, it is counted against its match's retries."""
        self._scores.add(result)
        number = place_of(result.id)[0]
        reached = result.ticks, sum(actor.answers for actor in result.actors)
        if self._scores.tries[number].final:
            self._settled += 1
        elif reached > self._furthest.get(number, (-1, 0)):
            self._furthest[number] = reached
            self._failures[number] = 1  # the match has come further, so its retries are counted anew
        elif wire_of(result).retry != pb.RETRY_STUCK:  # a stuck try has only found that the game must start again
            self._failures[number] += 1
