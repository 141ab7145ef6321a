"""Collects an evaluation's results so far, and decides which of them count."""

import json
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from math import isfinite
from typing import NamedTuple

from trialyard.client.results import ActorResult, TrialInfo, TrialResult, fingerprints_in, wire_of
from trialyard.client.scoring.parts import NamedScores, Part, contested
from trialyard.client.scoring.tries import Tries, is_orphaned, place_of
from trialyard.client.spending import lost_cost
from trialyard.cost.budgets import COST
from trialyard.errors import Error, InputError, choose_from
from trialyard.evaluation.comparison import Comparison, compare_alone, compare_at_table, compare_head_to_head
from trialyard.evaluation.schedule import MIXED, Match, Pairing, Reporting, Schedule
from trialyard.record.run_properties import SETTINGS
from trialyard.spec.tasks import SCORE_ERROR

Bounds = tuple[float, float]
"""The least and the most that a game may be counted as. They differ where it has no result."""
NO_RESULT: Bounds = (0.0, 1.0)


class UnknownScoreError(InputError):
    """Raised when an option names a score that no game has."""


class TaskNames(NamedTuple):
    """The names by which a task is reported."""

    id: str
    groups: Mapping[str, str]
    """The task's value in each column that results are broken down by."""


class Scores:
    """The tries of a run's matches so far, and the comparisons between agents that follow from them."""

    def __init__(self, schedule: Schedule, tasks: Sequence[TaskNames]) -> None:
        self.schedule = schedule
        self.tasks = tasks
        self.tries: dict[int, Tries] = {}
        """The tries of each match that has had any, by its number."""
        self.results: dict[int, TrialResult] = {}
        """The try that is scored, by the number of each match that has one."""
        self.attempts: Counter[int] = Counter()
        """The number that each match's next try gets."""
        self.costs = defaultdict[str | None, float](float)
        """The cost of all tries, by agent's label. None stands for other seats, such as judges, and lost workers."""
        self.other_costs = defaultdict[str, float](float)
        """The cost of those other seats, by the name of the seat, or of the fixed team that it was dealt to."""
        self.score_errors: dict[int, str] = {}
        """How the scorer failed, by the number of each match in which it did."""
        self._score_names: set[str] | None = None  # None until a game has come as far as being scored
        self._new_scores: dict[int, Mapping[str, NamedScores]] | None = None  # by match, once they replace the games'
        self._stops: dict[Pairing, int | None] = {}  # where the sequential tests had stopped before that
        self.fingerprints: list[dict[str, str]] = []
        """Each distinct set of fingerprints of the code and options that the tries were played with."""
        self._labels: dict[str, dict[str, str]] = {}  # by a trial's settings: today's label for each that differs
        self._first_orphan: TrialResult | None = None
        self._crashes_often = False
        # Each pairing's matches, by their block.
        self._blocks: dict[Pairing, dict[int, list[Match]]] = {
            pairing: defaultdict(list) for pairing in schedule.pairings
        }
        for match in schedule.matches:
            for pairing in schedule.pairings_of(match):
                self._blocks[pairing][match.block].append(match)

    def add(self, result: TrialResult) -> None:
        """Adds a try, and scores its match if the try settles it. The tries of one match must come in their order."""
        number, attempt = place_of(result.id)
        self.attempts[number] = max(self.attempts[number], attempt + 1)
        self.add_to(number, self._with_present_labels(result))

    def add_to(self, number: int, result: TrialResult) -> None:
        """Adds a try to the match with this number, whatever the try's id."""
        self._add_costs(result)
        if is_orphaned(result):
            self._add_orphan(result)
        tries = self.tries.setdefault(number, Tries())
        tries.add(result)
        if tries.final is None or number in self.results:
            return
        fingerprints = fingerprints_in(result)
        if fingerprints is not None and fingerprints not in self.fingerprints:
            self.fingerprints.append(fingerprints)
        if tries.cause == SCORE_ERROR:
            self.score_errors[number] = tries.final.end.detail
        elif result.end.ok or result.end.scored:
            self._note_names(result.scores)
        # A match that ended with a cause is set aside, unless that is the failure of an agent that played alone.
        # Where agents meet, one may have brought the other's failure about, so that is no win.
        if tries.cause and (self.schedule.versus or not tries.at_fault):
            return
        if infinite := [actor.name for actor in result.actors if not isfinite(actor.total_reward)]:
            raise Error(f"the return of '{infinite[0]}' in trial '{result.id}' overflowed, so it cannot be compared")
        self.results[number] = tries.final

    def _note_names(self, scores: NamedScores) -> None:
        if self._score_names is None:
            self._score_names = set()
        self._score_names.update(scores)

    @property
    def unknown_score(self) -> str | None:
        """A score that the report's options name and no game has, though some have been scored. Otherwise None."""
        if self._score_names is None:
            return None
        return next((name for name in self.schedule.reporting.score_names if name not in self._score_names), None)

    def check_score_names(self) -> None:
        """Raises UnknownScoreError if there is an `unknown_score`."""
        if (name := self.unknown_score) is not None:
            known = choose_from(name, sorted(self._score_names or ()))
            raise UnknownScoreError(f"no game that was scored has a score '{name}'; {known}")

    def drop_own_scores(self, reporting: Reporting, tasks: Sequence[TaskNames]) -> None:
        """Forgets the games' own scores, so that `set_scores` can give new ones. The same matches go on counting."""
        self._stops = {pairing: self.decided_after(pairing) for pairing in self.schedule.pairings}
        self.schedule = replace(self.schedule, reporting=reporting)
        self.tasks = tasks
        self._new_scores = {}
        self._score_names = None

    def set_scores(self, match: Match, by_label: Mapping[str, NamedScores], error: str = "") -> None:
        """Gives new scores to the agents of a scored match. `error` says how the scorer failed for any others."""
        assert self._new_scores is not None
        self._new_scores[match.number] = by_label
        for scores in by_label.values():
            self._note_names(scores)
        tries = self.tries[match.number]
        if error:
            self.score_errors[match.number] = error
            tries.cause = SCORE_ERROR
            tries.at_fault = [seat for seat in self.players_in(match) if seat.label not in by_label]
            if self.schedule.versus:
                del self.results[match.number]
        elif self.score_errors.pop(match.number, None):  # only the game's own scorer had failed
            tries.cause = ""
            tries.at_fault = []

    def set_aside(self, match: Match, cause: str) -> None:
        """Takes a match's result away, for a cause that is no agent's."""
        del self.results[match.number]
        self.score_errors.pop(match.number, None)
        self.tries[match.number].cause = cause
        self.tries[match.number].at_fault = []

    def _add_orphan(self, result: TrialResult) -> None:
        """Notices that the run's process has been lost more than once, as when an agent crashes it to undo a move."""
        first = self._first_orphan or result
        self._first_orphan = first
        # A lost process's trials are marked as ended before the next process starts any, so the two never overlap.
        self._crashes_often |= result.started_at > first.ended_at or first.started_at > result.ended_at

    def _add_costs(self, result: TrialResult) -> None:
        agents = {seat.name for seat in contested(result)}
        for actor in result.actors:
            if COST in actor.usage:
                self.costs[actor.label if actor.name in agents else None] += actor.usage[COST]
                if actor.name not in agents:
                    team = actor.team if actor.team in self.schedule.fixed else None
                    self.other_costs[team or actor.name] += actor.usage[COST]
        if lost := lost_cost(result):
            self.costs[None] += lost

    def _with_present_labels(self, result: TrialResult) -> TrialResult:
        """Renames a try's agents, since a label shows options that --allow-changes may have changed."""
        settings = result.properties[SETTINGS]
        if settings not in self._labels:
            pairs = zip(labels_of(result), self.schedule.labels, strict=True)
            self._labels[settings] = {old: new for old, new in pairs if old != new}
        new_labels = self._labels[settings]
        if not new_labels:
            return result
        agents = {seat.name for seat in contested(result)}
        actors = (
            replace(actor, label=new_labels.get(actor.label, actor.label)) if actor.name in agents else actor
            for actor in result.actors
        )
        return replace(result, actors=tuple(actors))

    def is_settled(self, match: Match) -> bool:
        """Returns whether a match is over, with a result or without. It is then not played again."""
        return match.number in self.tries and self.tries[match.number].final is not None

    def is_sure(self, match: Match) -> bool:
        """Returns whether a match has a result, and has had only one chance at it."""
        if match.number not in self.results:
            return False
        tries = self.tries[match.number]
        return not (tries.is_restarted or (self._crashes_often and tries.was_orphaned))

    @property
    def outages(self) -> list[TrialResult]:
        """The tries that an outage spoilt, the latest last."""
        spoilt = [result for tries in self.tries.values() for result in tries.outages]
        return sorted(spoilt, key=lambda result: result.ended_at)

    @property
    def is_paired(self) -> bool:
        """Whether every scored game followed its seed, so that the agents met the same chance."""
        return not any(wire_of(result).unseeded for result in self.results.values())

    def blocks(self, pairing: Pairing) -> list[list[Match]]:
        """Returns a pairing's blocks that count: all of them, or those up to the sequential test's decision."""
        blocks = list(self._blocks[pairing].values())
        return blocks[: self.decided_after(pairing)]

    def decided_after(self, pairing: Pairing) -> int | None:
        """Returns how many blocks the sequential test took to decide a pairing, or None if it has not.

        The test takes the blocks in the schedule's order, since the games that end first are no fair sample.
        """
        if not self.schedule.stop_early:
            return None
        if pairing in self._stops:
            return self._stops[pairing]
        from trialyard.evaluation.stats.intervals import ALPHA, first_decision  # only this needs SciPy

        least = []
        most = []
        for block in self._blocks[pairing].values():
            if not all(map(self.is_settled, block)):
                break
            if bounds := self.bounds(pairing, block):
                least.append([low for low, _ in bounds])
                most.append([high for _, high in bounds])
        guess = 0.5 - (self.schedule.reporting.gate or 0)
        return first_decision(least, guess, ALPHA / len(self.schedule.pairings), at_most=most)

    def needed(self) -> list[Match]:
        """Returns the matches that the report needs: all but those beyond their pairings' early stops."""
        if not self.schedule.stop_early:
            return self.schedule.matches
        wanted = {match for pairing in self.schedule.pairings for block in self.blocks(pairing) for match in block}
        return sorted(wanted, key=lambda match: match.number)

    def counted(self) -> list[TrialResult]:
        """Returns the tries that the report rests on."""
        return [self.results[match.number] for match in self.needed() if match.number in self.results]

    def games(self, pairing: Pairing, block: list[Match]) -> list[Comparison]:
        """Compares a pairing's agents in each game of a block that has been played."""
        comparisons = (self._compare(pairing, matches) for matches in self._compared_together(block))
        return [comparison for comparison in comparisons if comparison]

    def bounds(self, pairing: Pairing, block: list[Match]) -> list[Bounds]:
        """Returns what the first agent's score may be counted as, for every game of a block."""
        bounds = []
        for matches in self._compared_together(block):
            comparison = self._compare(pairing, matches) if all(map(self.is_sure, matches)) else None
            if comparison is None or comparison.score is None:
                bounds.append(NO_RESULT)
            else:
                bounds.append((comparison.score, comparison.score))
        return bounds

    def _compared_together(self, block: list[Match]) -> list[list[Match]]:
        """Groups a block's matches by comparison: agents that meet are compared in each match, others on each seed."""
        groups = defaultdict[int, list[Match]](list)
        for match in block:
            groups[match.number if self.schedule.versus else match.draw].append(match)
        return list(groups.values())

    def _compare(self, pairing: Pairing, matches: list[Match]) -> Comparison | None:
        """Compares a pairing's agents in one group of matches, or returns None if any of those is not scored."""
        schedule = self.schedule
        if not all(match.number in self.results for match in matches):
            return None
        first, second = pairing
        own = next(self.part(match, first) for match in matches if first in match.assignment)
        other = next(self.part(match, second) for match in matches if second in match.assignment)
        if not schedule.versus:
            return compare_alone(own, other, by_return=schedule.by_return)
        compare = compare_at_table if schedule.tables == MIXED else compare_head_to_head
        return compare(own, other, by_return=schedule.by_return)

    def part(self, match: Match, agent: int) -> Part:
        """Returns how an agent did in a match. Its seats are found by its label, since the game may have dealt them."""
        players = self.players_in(match)
        seats = [seat for seat in players if seat.label == self.schedule.labels[agent]]
        tries = self.tries[match.number]
        has_failed = not {seat.name for seat in tries.at_fault}.isdisjoint(seat.name for seat in seats)
        return Part(
            self.results[match.number],
            players,
            seats,
            failure=tries.cause if has_failed else "",
            chosen=self.schedule.reporting.success,
            new_scores=None if self._new_scores is None else self._new_scores.get(match.number, {}),
        )

    def players_in(self, match: Match) -> list[ActorResult]:
        """Returns the results of a scored match's contested seats."""
        return contested(self.results[match.number])


def labels_of(trial: TrialInfo) -> list[str]:
    """Returns the labels of the agents in a trial's evaluation."""
    # Each entry is a label, a space and a digest.
    return [entry.rpartition(" ")[0] for entry in json.loads(trial.properties[SETTINGS])["actors"]]
