"""Works out an evaluation's report from its results."""

import dataclasses
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from statistics import fmean
from typing import Any

from trialyard.client.scoring.parts import Part
from trialyard.client.scoring.success import SuccessRule
from trialyard.core.outcomes import sides_of
from trialyard.evaluation.comparison import Comparison, ranks, splits_a_team
from trialyard.evaluation.reporting.cautions import cautions
from trialyard.evaluation.reporting.counted import CONDUCT, RESULTS, Counted, Scored, grouped
from trialyard.evaluation.reporting.no_results import no_results
from trialyard.evaluation.reporting.report import (
    AgentReport,
    Estimate,
    Evaluation,
    GroupReport,
    Interval,
    PairingReport,
    ScoreReport,
    Tally,
)
from trialyard.evaluation.reporting.task_rows import task_rows
from trialyard.evaluation.schedule import MIXED, Match, Pairing
from trialyard.evaluation.scores import NO_RESULT, Bounds, Scores
from trialyard.evaluation.stats.passing import pass_all, pass_at

Values = Iterable[tuple[int, float | None]]
"""Each with its block. None is a game that was not decided."""
Rating = tuple[float, Interval] | None


def build_report(run_scores: Scores) -> Evaluation:
    schedule = run_scores.schedule
    counted = Counted.of(run_scores)
    needed, played = counted.needed, counted.played
    rules = [
        SuccessRule(schedule.reporting.success_return, (part for _, part in counted.parts(agent)))
        for agent in range(0 if schedule.versus else len(schedule.labels))
    ]
    whole = _Analysis(counted, rules)
    pairings, agents, gate = whole.pairings(), whole.agents(whole.ratings()), schedule.reporting.gate
    gated = [report.passes_gate for report in pairings if report.passes_gate is not None]
    if gate is not None and not pairings:
        gated = [agents[0].success_rate is not None and whole.least_success_rate(0) >= gate]
    missing = sum(not run_scores.is_settled(match) for match in needed)
    set_aside = [match for match in needed if run_scores.is_settled(match) and match.number not in run_scores.results]
    report = Evaluation(
        name=schedule.name,
        seed=schedule.seed,
        versus=schedule.versus,
        paired=run_scores.is_paired,
        trials=len(played),
        missing=missing,
        outages=dict(Counter(str(result.end.reason) for result in run_scores.outages)),
        agents=[dataclasses.replace(agent, cost=run_scores.costs.get(agent.label)) for agent in agents],
        pairings=pairings,
        passes_gate=all(gated) and not missing if gated else None,
        warnings=[],
        tables=schedule.tables,
        rating_model=("Plackett-Luce" if schedule.tables == MIXED else "Bradley-Terry") if pairings else None,
        success_means=_meaning_of(rules, schedule.labels),
        gate=gate,
        tasks=schedule.tasks,
        repeats=schedule.repeats,
        groups=list(_groups(counted, whole)),
        set_aside=dict(Counter(run_scores.tries[match.number].cause for match in set_aside)),
        no_result=no_results(counted),
        by_task=task_rows(counted, rules),
        fixed=list(schedule.fixed),
        cost=sum(run_scores.costs.values()) if run_scores.costs else None,
    )
    return dataclasses.replace(report, warnings=list(cautions(run_scores, report)))


def _meaning_of(rules: Sequence[SuccessRule], labels: Sequence[str]) -> str | None:
    """Says what a success is in a run. An agent that never finished a game has not shown what it would be."""
    shown = {label: rule.meaning for label, rule in zip(labels, rules, strict=False) if rule.is_shown}
    if len(set(shown.values())) > 1:
        return ", and ".join(f"{meaning} for {label}" for label, meaning in shown.items() if meaning)
    return next(iter(shown.values()), rules[0].meaning if rules else None)


def _groups(counted: Counted, whole: "_Analysis") -> Iterator[GroupReport]:
    for column in counted.scores.schedule.reporting.by:
        tasks = counted.tasks_by(column)
        for value in sorted(tasks, key=_natural_order):
            if (part := whole.within(tasks[value])).played:
                pairings = [dataclasses.replace(one, passes_gate=None) for one in part.pairings()]
                yield GroupReport(column, value, len(tasks[value]), part.agents(), pairings)


def _natural_order(value: str) -> list[tuple[float, str]]:
    """So that 9 comes before 10."""
    parts = re.split(r"(\d+(?:\.\d+)?)", value)
    return [(float(part), "") if index % 2 else (0.0, part.casefold()) for index, part in enumerate(parts)]


class _Analysis:
    def __init__(self, counted: Counted, rules: Sequence[SuccessRule]) -> None:
        """`rules` has each agent's, unless the agents meet."""
        from trialyard.evaluation.stats import (
            intervals as statistics,  # which needs SciPy, as the store's other readers do not
        )

        run_scores, self._counted = counted.scores, counted
        self.played, self._games, self._rules = counted.played, counted.games, rules
        self._scores, self._schedule, self._statistics = run_scores, run_scores.schedule, statistics
        is_one_a_block = self._schedule.tasks or len(self._schedule.labels) == 1
        self._fixed_interval = statistics.independent_interval if is_one_a_block else statistics.score_interval
        self._interval = statistics.sequential_interval if self._schedule.stop_early else self._fixed_interval
        returns = [seat.total_reward for match in self.played for seat in run_scores.players_in(match)] or [0.0]
        self._span = min(returns), max(returns)

    def within(self, blocks: Container[int]) -> "_Analysis":
        part = _Analysis(self._counted.within(blocks), self._rules)
        part._span = self._span
        return part

    def pairings(self) -> list[PairingReport]:
        return [self._pairing(pairing, games) for pairing, games in self._games.items()]

    def agents(self, ratings: Sequence[Rating] = ()) -> list[AgentReport]:
        return [self._agent(agent, ratings[agent] if ratings else None) for agent in range(len(self._schedule.labels))]

    def ratings(self) -> list[Rating]:
        count, anchor = len(self._schedule.labels), self._schedule.anchor
        if self._schedule.tables == MIXED:
            from trialyard.evaluation.stats.rankings import ranking_ratings

            blocks = defaultdict[int, list[list[list[int]]]](list)
            for match in self.played:
                if ranking := self._ranking(match):
                    blocks[match.block].append(ranking)
            return ranking_ratings(count, list(blocks.values()), anchor)
        scored = [(*pairing, self._units(_scores(self._counted.of_pairing(pairing)))) for pairing in self._games]
        return self._statistics.ratings(count, [one for one in scored if one[2]], anchor)

    def least_success_rate(self, agent: int) -> float:
        """Returns the rate that is shown even if each game with no result was a failure."""
        scores, rule = self._scores, self._rules[agent]
        bounds = [
            (
                match.block,
                (float(bool(rule.test(scores.part(match, agent)))),) * 2 if scores.is_sure(match) else NO_RESULT,
            )
            for match in self._counted.needed
        ]
        seen = [(block, float(bool(rule.test(part)))) for block, part in self._counted.parts(agent)]
        return self._sure_interval(seen, bounds, self._statistics.ALPHA)[0]

    def _sure_interval(self, seen: Values, bounds: Sequence[tuple[int, Bounds]], alpha: float) -> Interval:
        """Widens the interval of the scores that were seen, to allow for any result of the games that have none."""
        if not (units := self._units(seen)):
            return NO_RESULT
        low, high = self._interval(units, alpha)
        if any(one == NO_RESULT for _, one in bounds):
            low = min(low, self._interval(self._units((block, one[0]) for block, one in bounds), alpha)[0])
            high = max(high, self._interval(self._units((block, one[1]) for block, one in bounds), alpha)[1])
        return low, high

    def _ranking(self, match: Match) -> list[list[int]]:
        """A team that one agent fills counts once."""
        part, by_place = self._scores.part(match, match.assignment[0]), defaultdict[float, list[int]](list)
        if places := ranks(part, by_return=self._schedule.by_return):
            is_by_team = self._schedule.sides < len(part.players) and not splits_a_team(part.players)
            for seat in [side[0] for side in sides_of(part.players)] if is_by_team else part.players:
                by_place[places[seat.name]].append(self._schedule.labels.index(seat.label))
        return [by_place[place] for place in sorted(by_place)]

    def _units(self, values: Values) -> list[list[float]]:
        """By block. A task is one observation, however often it is played: its tries may all be alike."""
        blocks = defaultdict[int, list[float]](list)
        for block, value in values:
            if value is not None:
                blocks[block].append(value)
        return [[fmean(block)] if self._schedule.tasks else block for block in blocks.values()]

    def _estimate(self, values: Values) -> Estimate | None:
        return Estimate(_mean(units), self._interval(units)) if (units := self._units(values)) else None

    def _mean_interval(self, units: list[list[float]], span: Interval) -> Interval | None:
        return self._statistics.mean_interval(units, span, self._fixed_interval)

    def _pairing(self, pairing: Pairing, games: list[tuple[int, Comparison]]) -> PairingReport:
        schedule, gate = self._schedule, self._schedule.reporting.gate
        a, b = (schedule.labels[agent] for agent in pairing)
        own = self._counted.of_pairing(pairing)
        score = self._estimate(_scores(own))
        bounds = self._counted.bounds[pairing]
        # Bonferroni correction: with several pairings, any one verdict could be a fluke.
        low, high = self._sure_interval(_scores(own), bounds, self._statistics.ALPHA / len(schedule.pairings))
        differences = [(block, game.own.mean_return - game.other.mean_return) for block, game in games]
        widest = max((abs(difference) for _, difference in differences), default=0.0)
        passes_gate = None
        if gate is not None and (schedule.anchor is not None or pairing[0] == 0):
            passes_gate = self._sure_interval(_scores(own), bounds, self._statistics.ALPHA)[0] >= 0.5 - gate
        return PairingReport(
            **_tally(own),
            a=a,
            b=b,
            undecided=_count(own, "undecided"),
            score=score.value if score else None,
            interval=score.interval if score else None,
            better=a if low > 0.5 else b if high < 0.5 else None,
            by_seat=self._by_seat(own),
            return_difference=_mean(self._units(differences)) if games else None,
            return_difference_interval=self._mean_interval(self._units(differences), (-widest, widest)),
            distinct_games=len({game.fingerprint for _, game in games}),
            stopped_early=self._scores.decided_after(pairing) is not None,
            passes_gate=passes_gate,
            no_result=sum(one == NO_RESULT for _, one in bounds),
            by_team=self._by_dealt("team", own) if schedule.versus else {},
            by_role=self._by_dealt("role", own) if schedule.versus else {},
        )

    def _agent(self, agent: int, rating: Rating) -> AgentReport:
        schedule, counted = self._schedule, self._counted
        parts, tallied, dealt = counted.parts(agent), counted.tallied(agent), counted.dealt(agent)
        score = self._estimate(_scores(tallied)) if self._games else None
        returns = self._units((block, part.mean_return) for block, part in parts)
        seats = [seat for _, part in parts for seat in part.seats]
        conduct: dict[str, Any] = {name: sum(count(part) for _, part in parts) for name, count in CONDUCT.items()}
        moves = conduct["moves"]
        tokens = sum(seat.usage.get(name, 0) for seat in seats for name in ("input_tokens", "output_tokens"))
        tries, grades = self._tries(agent, parts), [seat.feedback for seat in seats if seat.feedback is not None]
        success = self._estimate((block, float(one)) for block, own in tries.items() for one in own)
        return AgentReport(
            **_tally(tallied),
            **conduct,
            label=schedule.labels[agent],
            score=score.value if score else None,
            interval=score.interval if score else None,
            rating=rating[0] if rating else None,
            rating_interval=rating[1] if rating else None,
            mean_return=_mean(returns) if returns else None,
            return_interval=self._mean_interval(returns, self._span),
            by_seat=self._by_seat(tallied),
            seconds_per_move=sum(seat.seconds for seat in seats) / moves if moves else None,
            paused_seconds_per_move=sum(seat.paused_seconds for seat in seats) / moves if moves else None,
            tokens_per_move=tokens / moves if tokens and moves else None,
            weights=seats[0].weights if seats else None,
            feedback=fmean(grades) if grades else None,
            by_team=self._by_dealt("team", dealt),
            by_role=self._by_dealt("role", dealt),
            mean_rank=self._mean_rank(part for _, part in parts) if schedule.tables == MIXED else None,
            success_rate=success.value if success else None,
            success_interval=success.interval if success else None,
            success_means=self._rules[agent].meaning if self._rules else None,
            failed_tries=dict(Counter(part.failure for _, part in parts if part.failure)),
            no_result=sum(agent in match.assignment and not self._scores.is_sure(match) for match in counted.needed),
            pass_at=self._passing(pass_at, tries),
            pass_all=self._passing(pass_all, tries),
        )

    def _by_seat(self, scored: Iterable[Scored]) -> dict[str, Tally]:
        by_seat = grouped(scored, "name")
        return {seat: Tally(**_tally(by_seat[seat])) for seat in self._schedule.seats}

    def _by_dealt(self, kind: str, scored: Iterable[Scored]) -> dict[str, ScoreReport]:
        """`kind` is "team" or "role"."""
        return {
            name: ScoreReport(**_tally(own), score=found.value, interval=found.interval)
            for name, own in sorted(grouped(scored, kind).items())
            if (found := self._estimate(_scores(own)))
        }

    def _mean_rank(self, parts: Iterable[Part]) -> float | None:
        ranked = [(part, ranks(part, by_return=self._schedule.by_return)) for part in parts]
        places = [places[seat.name] for part, places in ranked if places for seat in part.seats]
        return fmean(places) if places else None

    def _tries(self, agent: int, parts: Iterable[tuple[int, Part]]) -> dict[int, list[bool]]:
        """Returns whether each of an agent's games succeeded, by block."""
        tries = defaultdict[int, list[bool]](list)
        if self._rules and self._rules[agent].meaning:
            for block, part in parts:
                tries[block].append(bool(self._rules[agent].test(part)))
        return tries

    def _passing(self, chance: Callable[[int, int, int], float], tries: dict[int, list[bool]]) -> dict[int, Estimate]:
        """A task with fewer than k tries, since some are missing, is left out."""
        found = {
            k: self._estimate((block, chance(len(own), sum(own), k)) for block, own in tries.items() if len(own) >= k)
            for k in self._schedule.reporting.pass_at
        }
        return {k: estimate for k, estimate in found.items() if estimate}


def _scores(scored: Iterable[Scored]) -> Values:
    return [(one.block, one.score) for one in scored]


def _mean(units: Iterable[Iterable[float]]) -> float:
    return fmean(value for unit in units for value in unit)


def _count(scored: Iterable[Scored], result: str) -> int:
    return sum(RESULTS[result](one.score) for one in scored)


def _tally(scored: Sequence[Scored]) -> dict[str, Any]:
    return {result: _count(scored, result) for result in ("wins", "draws", "losses")}
