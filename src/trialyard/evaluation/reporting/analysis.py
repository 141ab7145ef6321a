"""Works out an evaluation's report from its results."""

import dataclasses
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from statistics import fmean
from typing import Any

from trialyard.client.scoring.parts import NamedScores, Part
from trialyard.client.scoring.success import SuccessRule
from trialyard.core.outcomes import sides_of
from trialyard.evaluation.comparison import Comparison, ranks, splits_a_team
from trialyard.evaluation.reporting.cautions import cautions
from trialyard.evaluation.reporting.counted import CONDUCT, RESULTS, Counted, Scored, grouped
from trialyard.evaluation.reporting.named_scores import Scale, scales_of, scores_by_game
from trialyard.evaluation.reporting.no_results import no_results
from trialyard.evaluation.reporting.report import (
    AgentReport,
    Estimate,
    Evaluation,
    GroupReport,
    Interval,
    NamedScore,
    PairingReport,
    ScoreReport,
    Tally,
)
from trialyard.evaluation.reporting.task_rows import task_rows
from trialyard.evaluation.schedule import MIXED, Match, Pairing
from trialyard.evaluation.scores import NO_RESULT, Bounds, Scores
from trialyard.evaluation.stats.passing import pass_all, pass_at

Values = Iterable[tuple[int, float | None]]
"""A value for each game, after the number of its block. The value is None if the game was not decided."""
Rating = tuple[float, Interval] | None
"""An agent's rating with its interval, or None if the games do not give one."""


def build_report(run_scores: Scores) -> Evaluation:
    """Returns the report of a run's results so far."""
    schedule = run_scores.schedule
    counted = Counted.of(run_scores)
    rules = success_rules(counted)
    scales = scales_of(counted)
    whole = _Analysis(counted, rules, scales)
    pairings = whole.pairings()
    agents = whole.agents(whole.ratings())
    rating_model = "Plackett-Luce" if schedule.tables == MIXED else "Bradley-Terry"

    gate = schedule.reporting.gate
    gates_passed = [pairing.passes_gate for pairing in pairings if pairing.passes_gate is not None]
    if gate is not None and not pairings:  # a single agent's gate is on its success rate
        gates_passed = [agents[0].success_rate is not None and whole.least_success_rate(0) >= gate]

    needed = counted.needed
    missing = sum(not run_scores.is_settled(match) for match in needed)
    set_aside = [match for match in needed if run_scores.is_settled(match) and match.number not in run_scores.results]
    report = Evaluation(
        name=schedule.name,
        seed=schedule.seed,
        versus=schedule.versus,
        paired=run_scores.is_paired,
        trials=len(counted.played),
        missing=missing,
        outages=dict(Counter(str(result.end.reason) for result in run_scores.outages)),
        agents=[dataclasses.replace(agent, cost=run_scores.costs.get(agent.label)) for agent in agents],
        pairings=pairings,
        passes_gate=(all(gates_passed) and not missing) if gates_passed else None,
        warnings=[],
        tables=schedule.tables,
        rating_model=rating_model if pairings else None,
        success_means=_meaning_of(rules, schedule.labels),
        gate=gate,
        tasks=schedule.tasks,
        repeats=schedule.repeats,
        groups=list(_groups(counted, whole)),
        set_aside=dict(Counter(run_scores.tries[match.number].cause for match in set_aside)),
        no_result=no_results(counted),
        by_task=task_rows(counted, rules, scales),
        fixed=list(schedule.fixed),
        cost=sum(run_scores.costs.values()) if run_scores.costs else None,
        other_costs=dict(sorted(run_scores.other_costs.items())),
    )
    return dataclasses.replace(report, warnings=list(cautions(run_scores, report)))


def success_rules(counted: Counted) -> list[SuccessRule]:
    """Returns each agent's rule for what a success is. Agents that meet have none."""
    schedule = counted.scores.schedule
    if schedule.versus:
        return []
    return [
        SuccessRule(schedule.reporting.success_return, (part for _, part in counted.parts(agent)))
        for agent in range(len(schedule.labels))
    ]


def _meaning_of(rules: Sequence[SuccessRule], labels: Sequence[str]) -> str | None:
    """Says what a success is in a run. An agent that never finished a game has not shown what it would be."""
    if all(rule.is_guessed for rule in rules):
        return None
    shown = {label: rule.meaning for label, rule in zip(labels, rules, strict=True) if rule.is_shown}
    if len(set(shown.values())) > 1:
        return ", and ".join(f"{meaning} for {label}" for label, meaning in shown.items() if meaning)
    return next(iter(shown.values()), rules[0].meaning)


def _groups(counted: Counted, whole: "_Analysis") -> Iterator[GroupReport]:
    """Yields a report for each value of each column that the results are broken down by."""
    for column in counted.scores.schedule.reporting.by:
        tasks = counted.tasks_by(column)
        for value in sorted(tasks, key=_natural_order):
            group = whole.within(tasks[value])
            if group.played:
                pairings = [dataclasses.replace(pairing, passes_gate=None) for pairing in group.pairings()]
                yield GroupReport(
                    column=column, value=value, tasks=len(tasks[value]), agents=group.agents(), pairings=pairings
                )


def _natural_order(value: str) -> list[tuple[float, str]]:
    """Returns a sort key that compares the numbers in a text by their value, so that 9 comes before 10."""
    parts = re.split(r"(\d+(?:\.\d+)?)", value)
    return [(float(part), "") if index % 2 else (0.0, part.casefold()) for index, part in enumerate(parts)]


class _Analysis:
    """Computes the estimates of a report, from all of a run's counted games or from those of some tasks.

    `rules` has each agent's rule for a success, and is empty if the agents meet. `scales` has the whole run's
    named scores.
    """

    def __init__(self, counted: Counted, rules: Sequence[SuccessRule], scales: Mapping[str, Scale]) -> None:
        # This is imported late since it needs SciPy, which the store's other readers do not.
        from trialyard.evaluation.stats import intervals

        self.played = counted.played
        self._counted = counted
        self._games = counted.games
        self._rules = rules
        self._scales = scales
        self._scores = counted.scores
        self._schedule = counted.scores.schedule
        self._intervals = intervals
        has_one_value_a_block = self._schedule.tasks or len(self._schedule.labels) == 1
        # The method for a number of games that was fixed beforehand, and the method for this run's scores.
        self._fixed_interval = intervals.independent_interval if has_one_value_a_block else intervals.score_interval
        self._interval = intervals.sequential_interval if self._schedule.stop_early else self._fixed_interval
        returns = [seat.total_reward for match in self.played for seat in self._scores.players_in(match)] or [0.0]
        self._span = min(returns), max(returns)

    def within(self, blocks: Container[int]) -> "_Analysis":
        """Returns the analysis of some blocks alone. It keeps the whole run's range of returns, for its intervals."""
        analysis = _Analysis(self._counted.within(blocks), self._rules, self._scales)
        analysis._span = self._span
        return analysis

    def pairings(self) -> list[PairingReport]:
        return [self._pairing(pairing, games) for pairing, games in self._games.items()]

    def agents(self, ratings: Sequence[Rating] = ()) -> list[AgentReport]:
        return [self._agent(agent, ratings[agent] if ratings else None) for agent in range(len(self._schedule.labels))]

    def ratings(self) -> list[Rating]:
        """Returns each agent's rating: from the ranks at mixed tables, and otherwise from the pairings' scores."""
        count = len(self._schedule.labels)
        anchor = self._schedule.anchor
        if self._schedule.tables == MIXED:
            from trialyard.evaluation.stats.rankings import ranking_ratings

            blocks = defaultdict[int, list[list[list[int]]]](list)
            for match in self.played:
                if ranking := self._ranking(match):
                    blocks[match.block].append(ranking)
            return ranking_ratings(count, list(blocks.values()), anchor)
        scored = []
        for pairing in self._games:
            if units := self._units(_scores(self._counted.of_pairing(pairing))):
                scored.append((*pairing, units))
        return self._intervals.ratings(count, scored, anchor)

    def least_success_rate(self, agent: int) -> float:
        """Returns the success rate that is shown even if each game with no result was a failure."""

        def success(part: Part) -> float:
            return 1.0 if self._rules[agent].test(part) else 0.0

        bounds = []
        for match in self._counted.needed:
            if self._scores.is_sure(match):
                value = success(self._scores.part(match, agent))
                bounds.append((match.block, (value, value)))
            else:
                bounds.append((match.block, NO_RESULT))
        seen = [(block, success(part)) for block, part in self._counted.parts(agent)]
        low, _ = self._sure_interval(seen, bounds, self._intervals.ALPHA)
        return low

    def _sure_interval(self, seen: Values, bounds: Sequence[tuple[int, Bounds]], alpha: float) -> Interval:
        """Returns the interval of the scores seen, widened to allow for any result of the games that have none."""
        units = self._units(seen)
        if not units:
            return NO_RESULT
        low, high = self._interval(units, alpha)
        if any(bound == NO_RESULT for _, bound in bounds):
            at_worst = self._units((block, least) for block, (least, _) in bounds)
            at_best = self._units((block, most) for block, (_, most) in bounds)
            low = min(low, self._interval(at_worst, alpha)[0])
            high = max(high, self._interval(at_best, alpha)[1])
        return low, high

    def _ranking(self, match: Match) -> list[list[int]]:
        """Returns the agents in each place at a table, from the first. A team that one agent fills counts once."""
        part = self._scores.part(match, match.assignment[0])  # any agent's part has the whole table
        places = ranks(part, by_return=self._schedule.by_return)
        if not places:
            return []
        is_by_team = self._schedule.sides < len(part.players) and not splits_a_team(part.players)
        seats = [side[0] for side in sides_of(part.players)] if is_by_team else part.players
        by_place = defaultdict[float, list[int]](list)
        for seat in seats:
            by_place[places[seat.name]].append(self._schedule.labels.index(seat.label))
        return [by_place[place] for place in sorted(by_place)]

    def _units(self, values: Values) -> list[list[float]]:
        """Groups the values of decided games by their block, as the intervals take them.

        A task is one observation, however often it is played, since its games may all be alike.
        """
        blocks = defaultdict[int, list[float]](list)
        for block, value in values:
            if value is not None:
                blocks[block].append(value)
        return [[fmean(block)] if self._schedule.tasks else block for block in blocks.values()]

    def _estimate(self, values: Values) -> Estimate | None:
        """Returns the mean of values from 0 to 1 with its interval, or None if no game was decided."""
        units = self._units(values)
        return Estimate(_mean(units), self._interval(units)) if units else None

    def _mean_interval(self, units: list[list[float]], span: Interval) -> Interval | None:
        return self._intervals.mean_interval(units, span, self._fixed_interval)

    def _pairing(self, pairing: Pairing, games: list[tuple[int, Comparison]]) -> PairingReport:
        schedule = self._schedule
        gate = schedule.reporting.gate
        a = schedule.labels[pairing[0]]
        b = schedule.labels[pairing[1]]
        own = self._counted.of_pairing(pairing)
        score = self._estimate(_scores(own))
        bounds = self._counted.bounds[pairing]
        # Bonferroni correction: with several pairings, any one verdict could be a fluke.
        low, high = self._sure_interval(_scores(own), bounds, self._intervals.ALPHA / len(schedule.pairings))
        better = None
        if low > 0.5:
            better = a
        elif high < 0.5:
            better = b
        differences = [(block, game.own.mean_return - game.other.mean_return) for block, game in games]
        widest = max((abs(difference) for _, difference in differences), default=0.0)
        passes_gate = None
        # The gate is for every agent against the baseline, or else for the first agent against the others.
        if gate is not None and (schedule.anchor is not None or pairing[0] == 0):
            passes_gate = self._sure_interval(_scores(own), bounds, self._intervals.ALPHA)[0] >= 0.5 - gate
        return PairingReport(
            **_tally(own),
            a=a,
            b=b,
            undecided=_count(own, "undecided"),
            score=score.value if score else None,
            interval=score.interval if score else None,
            better=better,
            by_seat=self._by_seat(own),
            return_difference=_mean(self._units(differences)) if games else None,
            return_difference_interval=self._mean_interval(self._units(differences), (-widest, widest)),
            distinct_games=len({game.fingerprint for _, game in games}),
            stopped_early=self._scores.decided_after(pairing) is not None,
            passes_gate=passes_gate,
            no_result=sum(bound == NO_RESULT for _, bound in bounds),
            by_team=self._by_dealt("team", own) if schedule.versus else {},
            by_role=self._by_dealt("role", own) if schedule.versus else {},
        )

    def _agent(self, agent: int, rating: Rating) -> AgentReport:
        schedule = self._schedule
        counted = self._counted
        parts = counted.parts(agent)
        tallied = counted.tallied(agent)
        dealt = counted.dealt(agent)
        score = self._estimate(_scores(tallied)) if self._games else None
        returns = self._units((block, part.mean_return) for block, part in parts)
        seats = [seat for _, part in parts for seat in part.seats]
        conduct: dict[str, Any] = {name: sum(count(part) for _, part in parts) for name, count in CONDUCT.items()}
        moves = conduct["moves"]
        tokens = sum(seat.usage.get(name, 0) for seat in seats for name in ("input_tokens", "output_tokens"))
        grades = [seat.feedback for seat in seats if seat.feedback is not None]
        successes = self._successes(agent, parts)
        success = self._estimate((block, float(succeeded)) for block, games in successes.items() for succeeded in games)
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
            pass_at=self._passing(pass_at, successes),
            pass_all=self._passing(pass_all, successes),
            scores=self._named_scores(agent),
        )

    def _named_scores(self, agent: int) -> dict[str, NamedScore]:
        games = scores_by_game(self._scores, self._counted.needed, agent) if self._scales else []
        if not games:
            return {}
        return {name: self._named_score(scale, games) for name, scale in self._scales.items()}

    def _named_score(self, scale: Scale, games: Sequence[tuple[int, NamedScores | None]]) -> NamedScore:
        """Returns the mean of one score over all of an agent's games, in which those that lack it count at their worst.

        The interval also allows for the other end of the scale, in the games that may really have been there.
        """
        lacking = sum(scale.name not in (scores or {}) for _, scores in games)
        if lacking and scale.worst is None:
            return NamedScore(mean=None, interval=None, is_truth=scale.is_truth, lacking=lacking)

        def interval_of(units: list[list[float]]) -> Interval | None:
            return self._interval(units) if scale.is_truth else self._mean_interval(units, scale.span)

        at_worst = self._units((block, scale.at_worst(scores)) for block, scores in games)
        interval = interval_of(at_worst)
        if lacking:
            at_best = interval_of(self._units((block, scale.at_best(scores)) for block, scores in games))
            if interval and at_best:
                interval = min(interval[0], at_best[0]), max(interval[1], at_best[1])
        return NamedScore(mean=_mean(at_worst), interval=interval, is_truth=scale.is_truth, lacking=lacking)

    def _by_seat(self, scored: Iterable[Scored]) -> dict[str, Tally]:
        by_seat = grouped(scored, "name")
        return {seat: Tally(**_tally(by_seat[seat])) for seat in self._schedule.seats}

    def _by_dealt(self, kind: str, scored: Iterable[Scored]) -> dict[str, ScoreReport]:
        """Returns the score in each team or in each role, as `kind` is "team" or "role"."""
        reports = {}
        for name, games in sorted(grouped(scored, kind).items()):
            if estimate := self._estimate(_scores(games)):
                reports[name] = ScoreReport(**_tally(games), score=estimate.value, interval=estimate.interval)
        return reports

    def _mean_rank(self, parts: Iterable[Part]) -> float | None:
        """Returns the mean place of an agent's seats, over the games that were decided."""
        own_places = []
        for part in parts:
            if places := ranks(part, by_return=self._schedule.by_return):
                own_places += [places[seat.name] for seat in part.seats]
        return fmean(own_places) if own_places else None

    def _successes(self, agent: int, parts: Iterable[tuple[int, Part]]) -> dict[int, list[bool]]:
        """Returns whether each of an agent's games succeeded, by block. It is empty if nothing counts as a success."""
        successes = defaultdict[int, list[bool]](list)
        if self._rules and self._rules[agent].meaning:
            for block, part in parts:
                successes[block].append(bool(self._rules[agent].test(part)))
        return successes

    def _passing(
        self, chance: Callable[[int, int, int], float], successes: dict[int, list[bool]]
    ) -> dict[int, Estimate]:
        """Estimates pass@k or pass^k for each k that was asked for.

        A task that has fewer than k games, since some are missing, is left out.
        """
        estimates = {}
        for k in self._schedule.reporting.pass_at:
            chances = [
                (block, chance(len(games), sum(games), k)) for block, games in successes.items() if len(games) >= k
            ]
            if estimate := self._estimate(chances):
                estimates[k] = estimate
        return estimates


def _scores(scored: Iterable[Scored]) -> Values:
    return [(game.block, game.score) for game in scored]


def _mean(units: Iterable[Iterable[float]]) -> float:
    return fmean(value for unit in units for value in unit)


def _count(scored: Iterable[Scored], result: str) -> int:
    return sum(RESULTS[result](game.score) for game in scored)


def _tally(scored: Sequence[Scored]) -> dict[str, Any]:
    """Returns the fields of a `Tally` of these games."""
    return {result: _count(scored, result) for result in ("wins", "draws", "losses")}
