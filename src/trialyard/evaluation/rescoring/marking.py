"""Has a scorer go through a run's stored games, and puts the new scores in the place of the old."""

import asyncio
from collections import deque
from dataclasses import replace

from trialyard.client.client import Client
from trialyard.client.history import Tick
from trialyard.client.scoring.parts import Part
from trialyard.errors import InputError, StoreError, brief
from trialyard.evaluation.player import Progress
from trialyard.evaluation.reporting.no_results import NOT_SCORED
from trialyard.evaluation.reporting.report import GameScores
from trialyard.evaluation.rescoring.scorers import Scorer
from trialyard.evaluation.rescoring.stored_game import StoredGame
from trialyard.evaluation.rescoring.stored_runs import task_id
from trialyard.evaluation.schedule import Match
from trialyard.evaluation.scores import Scores
from trialyard.service.actor import Unavailable
from trialyard.spec.tasks import SCORE_ERROR, ScoreError


class Marking:
    """Scores each game of a run that has a result. It holds only the records of the games that are being scored."""

    def __init__(self, client: Client, scores: Scores, scorer: Scorer, progress: Progress | None) -> None:
        self._client = client
        self._scores = scores
        self._scorer = scorer
        self._progress = progress
        self._waiting = deque(match for match in scores.needed() if match.number in scores.results)
        self._total = len(self._waiting)
        self._games: dict[int, list[GameScores]] = {}  # by match
        self._is_stopped = False
        self.outage = ""
        """Why games were left unscored, if any were. It is what stopped the scoring, or else the last outage."""

    @property
    def games(self) -> list[GameScores]:
        """Each agent's scores in each game, in the run's order."""
        return [game for number in sorted(self._games) for game in self._games[number]]

    async def mark_all(self, concurrency: int) -> None:
        """Scores the games, this many at a time. Raises UnknownScoreError as soon as they show a wrong name."""
        while self._waiting:
            workers = [asyncio.create_task(self._work()) for _ in range(min(concurrency, len(self._waiting)))]
            try:
                await asyncio.gather(*workers)
            finally:
                for worker in workers:
                    worker.cancel()
                await asyncio.gather(*workers, return_exceptions=True)
            self._scores.check_score_names()

    async def _work(self) -> None:
        while self._waiting and self._scores.unknown_score is None:
            match = self._waiting.popleft()
            parts = [self._scores.part(match, agent) for agent in sorted(set(match.assignment))]
            try:
                self._games[match.number] = await self._mark(match, parts)
            except Unavailable as error:
                if not self._is_stopped:
                    self.outage = str(error)
                    self._is_stopped = error.permanent
                self._scores.set_aside(match, NOT_SCORED)
                self._games[match.number] = [_entry(part, f"it was not scored: {error}") for part in parts]
            if self._progress:
                self._progress(len(self._games), self._total)

    async def _mark(self, match: Match, parts: list[Part]) -> list[GameScores]:
        """Scores each agent of a match that has no fault. Raises Unavailable if that cannot be done now."""
        entries = []
        ticks = None
        error = ""
        for part in parts:
            fault = replace(part, failure="").fault if part.failure == SCORE_ERROR else part.fault
            if not fault:
                ticks = ticks or await self._read(part.result.id)
                game = StoredGame(part.seats[0].label, [seat.name for seat in part.seats], part.result, ticks)
                fault = SCORE_ERROR if part.failure and _lacks_last_results(game) else None
            if fault:
                entries.append(_entry(part, f"the game ended with {fault}"))
                continue
            try:
                marks = await self._scorer.mark(game)
            except ScoreError as failure:
                task = task_id(part.result)
                error = str(failure) if task is None else f"for the task {brief(task)}, {failure}"
                entries.append(_entry(part, error))
            else:
                entries.append(replace(_entry(part, None), scores=marks.scores, comment=marks.comment))
        by_label = {entry.agent: entry.scores for entry in entries if entry.scores}
        if by_label or error:
            self._scores.set_scores(match, by_label, error)
        return entries

    async def _read(self, trial_id: str) -> list[Tick]:
        if self._is_stopped:
            raise Unavailable(self.outage)
        try:
            return await self._client.trial(trial_id).history()
        except (InputError, StoreError) as error:  # one lost record must not cost the grades that are paid for
            raise Unavailable(f"a record cannot be read: {error}") from None


def _lacks_last_results(game: StoredGame) -> bool:
    """Returns whether a game's own scorer failed right after calls, whose results and answer were then not recorded."""
    return any(message["role"] == "assistant" and "tool_calls" in message for message in game.messages[-1:])


def _entry(part: Part, error: str | None) -> GameScores:
    """Returns a part's row with no scores."""
    return GameScores(part.result.id, task_id(part.result), part.seats[0].label, error=error)
