"""Reads two stored evaluations, and reports whether one did better than the other."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from statistics import fmean

from trialyard._util.imports import require
from trialyard._util.text import counted
from trialyard.client.blocking import wait_for
from trialyard.client.scoring.success import SuccessRule
from trialyard.errors import InputError
from trialyard.evaluation.comparing.matching import Matching, check_comparable, differences, match_blocks
from trialyard.evaluation.comparing.pairs import (
    UNKNOWN,
    PairScore,
    by_standing,
    by_value,
    mean_score,
    paired_interval,
    score_pair,
)
from trialyard.evaluation.comparing.report import ChangedTask, ComparedRun, RunComparison
from trialyard.evaluation.comparing.sides import Block, Side
from trialyard.evaluation.recorded import recorded_scores
from trialyard.evaluation.reporting.analysis import success_rules
from trialyard.evaluation.reporting.counted import Counted
from trialyard.evaluation.scores import Scores
from trialyard.runtime.connection import connection_to
from trialyard.store.location import Location

_MOST_NAMED = 5  # tasks in a warning


def compare(
    a: str,
    b: str,
    *,
    actors: str | Sequence[str] = (),
    gate: float | None = None,
    allow_changes: bool = False,
    store: Location = None,
    orchestrator: str | None = None,
) -> RunComparison:
    """Compares two stored evaluations task by task, or seed by seed if they have no tasks. It plays nothing.

    It needs the extra `eval`. Games are compared as `evaluate` compares those of two agents, so 0.5 is a level score.

    Args:
        a: The name of the run to judge, such as the new one.
        b: The name of the run to judge it against.
        actors: The labels of the agents to compare: one for each run, or one for both. A run with a single agent needs
            none.
        gate: A margin, from 0 to below 0.5. The comparison passes if `a` is shown to score at least 0.5 less the
            margin against `b`. By default there is no gate.
        allow_changes: Whether to compare the runs even if their games, fixed seats or opponents differ, and to pair
            tasks whose contents differ. The default is False.
        store: The store's path. The default is TRIALYARD_STORE, or else `.trialyard/trials.db`.
        orchestrator: The HOST:PORT of an orchestrator whose store has the runs.

    Returns:
        The verdict, the score with its interval, and the tasks that changed.

    Raises:
        NotFoundError: No game of one of the runs has ended.
        InputError: The runs cannot be compared, or an argument does not fit them.
    """
    require("scipy", "eval")
    if gate is not None and not 0 <= gate < 0.5:
        raise InputError(f"the gate's margin is in points of score, from 0 to below 0.5, not {gate}")

    async def read() -> list[Scores]:
        async with connection_to(orchestrator, store, must_exist=True) as client:
            return [await recorded_scores(client, name) for name in (a, b)]

    runs = wait_for(read())
    own, other = map(Side, runs, _labels(runs, [actors] if isinstance(actors, str) else actors))
    check_comparable(own, other)
    changes = "; ".join(differences(own, other))
    if changes and not allow_changes:
        raise InputError(f"the runs differ in more than the agent: {changes}. Give --allow-changes to compare them so")
    matching = match_blocks(own, other, with_edited=allow_changes)
    if not (matching.pairs or matching.unnamed):
        edited = f": {len(matching.edited):,} have the same id, and other contents" if matching.edited else ""
        raise InputError(f"the runs have no task in common{edited}")
    report = _report(own, other, matching, gate)
    warnings = [f"The runs differ in more than the agent: {changes}."] if changes else []
    warnings += _about_tasks(report, matching, are_edited_paired=allow_changes)
    return replace(report, warnings=[*warnings, *dict.fromkeys(_about_runs(own, other, matching))])


def _labels(runs: Sequence[Scores], actors: Sequence[str]) -> Sequence[str | None]:
    """Returns the label that is chosen in each run, or None. One label is for the runs that have a choice to make."""
    if len(actors) > len(runs):
        raise InputError("choose one agent for each run, or one for both")
    if len(actors) != 1:
        return actors or [None] * len(runs)
    has_choice = [len(run.schedule.labels) > 1 for run in runs]
    return [actors[0] if chooses or not any(has_choice) else None for chooses in has_choice]


def _report(a: Side, b: Side, matching: Matching, gate: float | None) -> RunComparison:
    """Scores the pairs, and returns the report without its warnings."""
    rule = _shared_rule(a, b, matching)
    pairs = [(_judged(own, rule), _judged(other, rule)) for own, other in matching.pairs]
    is_by_value = a.schedule.versus or a.schedule.reporting.success_return is not None
    judge = by_value if is_by_value else by_standing(by_return=a.schedule.by_return and b.schedule.by_return)
    is_sequential = a.schedule.stop_early or b.schedule.stop_early
    unnamed = [UNKNOWN] * matching.unnamed
    scores = [score_pair(own.games, other.games, judge) for own, other in pairs]
    low, high = paired_interval(scores + unnamed, is_sequential=is_sequential)
    better = None
    if low > 0.5:
        better = "a"
    elif high < 0.5:
        better = "b"
    passes_gate = None
    if gate is not None:
        # Tasks that the first run lacks count as lost, or it could pass by dropping those that it fails.
        least, _ = paired_interval(scores + unnamed + [UNKNOWN] * matching.lacking, is_sequential=is_sequential)
        passes_gate = min(low, least) >= 0.5 - gate and not (a.missing or b.missing)

    rates = [(_mean_value(own), _mean_value(other)) for own, other in pairs] if rule else []
    known_rates = [(own, other) for own, other in rates if own is not None and other is not None]
    rate_a = None
    rate_b = None
    difference = None
    success_interval = None
    if known_rates:
        rate_a, rate_b = map(fmean, zip(*known_rates, strict=True))
        difference = rate_a - rate_b
        successes = [score_pair(own.games, other.games, by_value) for own, other in pairs]
        ends = paired_interval(successes + unnamed, is_sequential=is_sequential)
        success_interval = (2 * ends[0] - 1, 2 * ends[1] - 1)  # a score is a half plus half the difference
    return RunComparison(
        a=ComparedRun(a.schedule.name, a.label, success_rate=rate_a, missing=a.missing, own_tasks=matching.only_a),
        b=ComparedRun(b.schedule.name, b.label, success_rate=rate_b, missing=b.missing, own_tasks=matching.only_b),
        unit="task" if a.schedule.tasks else "seed",
        pairs=len(pairs),
        score=mean_score(scores),
        interval=(low, high),
        better=better,
        success_means=rule.meaning if rule else None,
        success_difference=difference,
        success_interval=success_interval,
        no_result=sum(score.least < score.most for score in scores) + matching.unnamed,
        changed=sorted(_changed(pairs, scores, a), key=lambda task: task.score),
        edited_tasks=matching.edited,
        gate=gate,
        passes_gate=passes_gate,
        warnings=[],
    )


def _shared_rule(a: Side, b: Side, matching: Matching) -> SuccessRule | None:
    """Returns one rule for a success, which follows from the games of both sides, or None if there is none."""
    if a.schedule.versus:
        return None
    rule = success_rules(Counted.of(a.scores))[a.agent]
    for _, block in matching.pairs:
        for game in block.games:
            if game.part:
                rule.add(game.part)
    return rule if rule.meaning else None


def _judged(block: Block, rule: SuccessRule | None) -> Block:
    """Returns a block in which each game's value says whether it was a success, if there is a rule for that."""
    if rule is None:
        return block
    games = []
    for game in block.games:
        success = rule.test(game.part) if game.part else None
        games.append(game._replace(value=None if success is None else float(success)))
    return replace(block, games=games)


def _mean_value(block: Block) -> float | None:
    values = [game.value for game in block.games if game.value is not None]
    return fmean(values) if values else None


def _changed(pairs: Sequence[tuple[Block, Block]], scores: Sequence[PairScore], side: Side) -> Iterator[ChangedTask]:
    for (own, other), score in zip(pairs, scores, strict=True):
        if score.seen is not None and score.seen != 0.5:
            yield ChangedTask(
                task=own.name,
                score=score.seen,
                a=_in_words(own, other, side),
                b=_in_words(other, own, side),
                a_trials=_worst_first(own),
                b_trials=_worst_first(other),
            )


def _in_words(block: Block, other: Block, side: Side) -> str:
    """Says how a run did on a task. The figure that decides is added where the successes do not tell the runs apart."""
    parts = [game.part for game in block.games if game.part]
    values = [game.value for game in block.games if game.value is not None]
    figures = []
    if values:
        figures.append(f"score {fmean(values):.3f}" if side.schedule.versus else f"{sum(values):g} of {len(values)}")
    if not values or _mean_value(block) == _mean_value(other):
        name = side.reporting.get("success")
        numbers = [part.result.scores.get(name) if name else part.mean_return for part in parts]
        known = [number for number in numbers if number is not None]
        figures.append(f"{name or 'return'} {fmean(known):.4g}" if known else f"no {name}")
    counts = Counter(str(part.mishap) for part in parts if part.mishap)
    counts["no result"] = len(block.games) - len(values or parts)
    notes = [f"{count} {name}" for name, count in counts.items() if count]
    return ", ".join(figures) + (f" ({', '.join(notes)})" if notes else "")


def _worst_first(block: Block) -> list[str]:
    ranked = [(game.value or 0, game.part.standing, game.part.result.id) for game in block.games if game.part]
    return [trial_id for _, _, trial_id in sorted(ranked, key=lambda entry: entry[:2])]


def _about_tasks(report: RunComparison, matching: Matching, *, are_edited_paired: bool) -> Iterator[str]:
    """Warns of the tasks that are left out, or that are paired though they differ."""
    for run in (report.a, report.b):
        if run.own_tasks:
            yield f"Not paired, since only '{run.name}' has played them: {_some_of(run.own_tasks)}."
    if matching.edited:
        fate = "Paired though" if are_edited_paired else "Not paired, since"
        yield f"{fate} their contents differ between the runs: {_some_of(matching.edited)}."
    if matching.lacking and report.gate is not None:
        lacking = counted(matching.lacking, "task")
        yield f"The gate counts as lost the {lacking} of '{report.b.name}' that '{report.a.name}' does not have."


def _about_runs(a: Side, b: Side, matching: Matching) -> Iterator[str]:
    """Warns of runs that are unfinished, stopped early, changed on the way, or played on different seeds."""
    for side in (a, b):
        name = side.schedule.name
        if side.missing:
            yield f"The run '{name}' lacks {counted(side.missing, 'game')} of {side.label}. Resume it to play them."
        if side.schedule.stop_early:
            yield f"The run '{name}' was free to stop early, so the interval is the sequential test's, which is wider."
        if len(side.scores.fingerprints) > 1:
            yield f"The games of '{name}' were not all played alike: --allow-changes let its options or code change."
    if not a.schedule.tasks and a.schedule.seed != b.schedule.seed:
        yield "The runs have different seeds, so luck does not cancel out. Give both the same --seed."
    if not a.schedule.tasks and a.stop != b.stop:
        yield f"Only the first {counted(len(matching.pairs), 'seed')} of each run are paired."


def _some_of(tasks: Sequence[str]) -> str:
    rest = f" and {len(tasks) - _MOST_NAMED:,} more" if len(tasks) > _MOST_NAMED else ""
    return ", ".join(tasks[:_MOST_NAMED]) + rest
