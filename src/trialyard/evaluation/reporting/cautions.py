"""Writes the warnings that go with an evaluation's report."""

import itertools
import shlex
from collections import Counter, defaultdict
from collections.abc import Generator, Iterator

from trialyard._util.text import counted
from trialyard.client.coverage import cost_cautions
from trialyard.client.results import TrialResult, permanent_outage
from trialyard.client.scoring.forfeits import ForfeitCheck
from trialyard.client.scoring.parts import contested
from trialyard.client.scoring.tries import GAME_ERROR
from trialyard.evaluation.comparison import alike_seats, splits_a_team
from trialyard.evaluation.reporting.no_results import RESTARTED
from trialyard.evaluation.reporting.report import Evaluation
from trialyard.evaluation.schedule import MIXED, Schedule
from trialyard.evaluation.scores import Scores
from trialyard.record.run_properties import TASK
from trialyard.runtime.resuming.fingerprints import changes
from trialyard.values import EndReason

_MOST_NAMED = 20


def cautions(run_scores: Scores, report: Evaluation) -> Iterator[str]:
    """Yields a sentence for each thing that may have biased a run's results, or that limits what they show."""
    schedule = run_scores.schedule
    if outages := run_scores.outages:
        task = f", on the task '{outages[-1].properties[TASK]}'" if schedule.tasks else ""
        yield f"{len(outages)} tries met an outage, and are not scored themselves. The last{task}: {outages[-1].end}"
    if causes := report.set_aside:
        counts = ", ".join(f"{count} for {cause}" for cause, count in causes.items())
        yield f"{sum(causes.values())} games were set aside unscored, which may bias the results: {counts}."
    yield from _about_failures(run_scores, report)
    if changed := _what_changed(run_scores):
        yield f"The games were not all played alike: --allow-changes let {changed} change."
    for result in run_scores.counted():
        if outage := permanent_outage(result):
            yield f"A game went without '{outage.actor}', which stopped the run: {outage.detail}"
            break
    yield from _about_cut_off_replies(run_scores)
    yield from _about_costs(run_scores)
    if not report.paired:
        yield "The games are unpaired: the environment takes no seed, as is so for every Cogment environment."
    if missing := report.missing:
        remedy = f" Resume the run {report.name} to play them." if schedule.can_resume else ""
        yield f"{missing} games are missing, which may bias the results.{remedy}"
    if not schedule.tasks and schedule.trials % schedule.games_a_seed:
        yield f"The seats are not shared out evenly: make the number of trials a multiple of {schedule.games_a_seed}."
    if not schedule.versus and (schedule.tasks or not report.pairings):
        yield from _about_success(run_scores, report)
    yield from _about_named_scores(schedule, report)
    split = yield from _about_teams(run_scores)
    for pairing in report.pairings:
        games = pairing.wins + pairing.draws + pairing.losses + pairing.undecided
        who = f"{pairing.a} against {pairing.b}"
        if pairing.undecided and schedule.tables == MIXED:
            yield f"{who}: {pairing.undecided} games had no outcome, as after a step limit or a third agent's fault."
        elif pairing.undecided and not split:
            yield f"{who}: {pairing.undecided} games had no outcome, as after a step limit. --by-return scores them."
        if pairing.distinct_games <= schedule.games_a_seed < games:
            yield (
                f"{who}: only {pairing.distinct_games} of {games} games were distinct. Deterministic players repeat "
                "one game, so the interval says nothing of how they would do in other positions."
            )


def _about_failures(run_scores: Scores, report: Evaluation) -> Iterator[str]:
    """Warns of restarted games, of agents' and the environment's failures, and of forfeits that paid."""
    if restarted := sum(entry.games for entry in report.no_result if entry.why == RESTARTED):
        yield (
            f"{restarted} games could not be continued and were started again, which may bias the results. That "
            "happens if the game is not replayable or does not follow from its seed, a worker is lost, or an actor "
            "keeps a memory and has no `restore`."
        )
    for agent in report.agents:
        if total := sum(agent.failed_tries.values()):
            counts = ", ".join(f"{count} for {cause}" for cause, count in agent.failed_tries.items())
            yield f"{total} tries of {agent.label} ended early, and count as failures: {counts}."
    yield from _about_scored_failures(run_scores)
    if errors := [tries.final for tries in run_scores.tries.values() if tries.cause == GAME_ERROR and tries.final]:
        task = f", on the task '{errors[-1].properties[TASK]}'" if run_scores.tasks else ""
        last = f"The last, '{errors[-1].id}'{task}: {errors[-1].end}"
        yield f"In {len(errors)} games the environment failed twice on one action. {last}"
    yield from _about_score_errors(run_scores)
    check = ForfeitCheck()
    for result in run_scores.counted():
        check.add(result, contested(result))
    if check.worst_return < 0:
        yield f"Mean returns flatter whoever gave up or failed: {check.problem}. Give --forfeit-reward."


def _about_scored_failures(run_scores: Scores) -> Iterator[str]:
    """Warns of each agent whose failures were scored as they stood, and quotes its last."""
    failed = defaultdict[str, list[TrialResult]](list)
    for result in run_scores.counted():
        if result.end.scored:
            failed[result.actor(str(result.end.actor)).label].append(result)
    for label, results in failed.items():
        last = f"The last, '{results[-1].id}': {results[-1].end.detail}"
        yield f"{label} failed in {counted(len(results), 'game')}, and was scored on what it had done by then. {last}"


def _about_score_errors(run_scores: Scores) -> Iterator[str]:
    """Warns of the games in which the scorer failed, and names their tasks."""
    failed = [match for match in run_scores.needed() if match.number in run_scores.score_errors]
    if not failed:
        return
    where = ""
    if run_scores.tasks:
        tasks = list(dict.fromkeys(f"'{run_scores.tasks[match.block].id}'" for match in failed))
        more = f" and {len(tasks) - _MOST_NAMED:,} more" if len(tasks) > _MOST_NAMED else ""
        where = f", on the {'task' if len(tasks) == 1 else 'tasks'} {', '.join(tasks[:_MOST_NAMED])}{more}"
    last = run_scores.tries[failed[-1].number].final
    assert last
    error = run_scores.score_errors[failed[-1].number]
    yield f"The scorer failed in {counted(len(failed), 'game')}{where}. The last, '{last.id}': {error}"


def _about_named_scores(schedule: Schedule, report: Evaluation) -> Iterator[str]:
    """Says why a score has no mean, and how to get one."""
    worst = dict(schedule.reporting.worst)
    names = dict.fromkeys(name for agent in report.agents for name, score in agent.scores.items() if score.mean is None)
    for name in itertools.islice(names, _MOST_NAMED):
        if name in worst:
            why = f"some games have less than the {worst[name]:g} that --worst gives, and some have more"
        else:
            why = f"leaving them out could flatter it. Say what they count as, with --worst {shlex.quote(name)}=VALUE"
        yield f"The score '{name}' has no mean where games lack it, since {why}."


def _about_cut_off_replies(run_scores: Scores) -> Iterator[str]:
    """Warns of each model whose replies reached its token cap."""
    cut_off = Counter[str]()
    for result in run_scores.counted():
        for actor in result.actors:
            cut_off[actor.label] += int(actor.usage.get("cut_off", 0))
    for label, count in cut_off.items():
        if count > 0:
            yield f"{count} replies of {label} were cut off by the token cap, which may have cost it games."


def _about_costs(run_scores: Scores) -> list[str]:
    """Warns of each agent that a cost limit did not cover, and whose spending the report's costs therefore lack."""
    played = run_scores.tries.values()
    return cost_cautions([trial for tries in played for trial in (*tries.earlier, tries.final) if trial])


def _about_success(run_scores: Scores, report: Evaluation) -> Iterator[str]:
    """Warns where the success rate is missing, or may not count what the user means by a success."""
    results = run_scores.counted()
    has_scores = any(agent.scores for agent in report.agents)
    if not all(agent.success_means for agent in report.agents):
        why = "The score goes beyond -1 to 1" if has_scores else "The game gives no outcomes"
        yield f"{why}, so there is no success rate. Say what counts with --success-return."
    elif run_scores.schedule.reporting.success_return is None and not has_scores:
        truncated = [contested(result) for result in results if result.end.reason == EndReason.TRUNCATED]
        count = sum(any(seat.total_reward > 0 and not seat.outcome for seat in seats) for seats in truncated)
        if count:
            yield f"{count} games had earned something when they were truncated. Only --success-return counts those."
    completed = (contested(result) for result in results if result.end.reason == EndReason.COMPLETED)
    if not has_scores and any(len({seat.outcome for seat in seats}) > 1 for seats in completed):
        yield "An agent won in one seat and lost in another. To keep its opponents out of the contest, give --fixed."


def _what_changed(run_scores: Scores) -> str:
    """Names the options and code that changed between a run's games. The text is empty if none did."""
    pairs = itertools.pairwise(run_scores.fingerprints)
    return " and ".join(dict.fromkeys(what for before, after in pairs for what in changes(before, after)))


def _about_teams(run_scores: Scores) -> Generator[str, None, int]:
    """Warns of teams that held both agents, or that are not declared. Returns how many games split a team."""
    schedule = run_scores.schedule
    if not schedule.versus:
        return 0
    results = run_scores.counted()
    if not any(actor.team for result in results for actor in result.actors):
        yield from _about_undeclared_teams(schedule, results)
        return 0
    if schedule.tables == MIXED:  # there, agents are meant to share teams
        return 0
    split = sum(splits_a_team(contested(result)) for result in results)
    if split:
        yield (
            f"In {split} games one team held both agents, so they are not scored. The game's teams do not follow "
            "from its seed alone: use --tables mixed."
        )
    return split


def _about_undeclared_teams(schedule: Schedule, results: list[TrialResult]) -> Iterator[str]:
    """Warns of seats that always share their return, and gives the flags that would make them teams."""
    suspected = schedule.reporting.alike_seats or alike_seats(results, schedule.seats)
    groups = [group for group in suspected if _always_share_return(group, results)]
    if not groups:
        return
    seats = "; ".join(" and ".join(group) for group in groups)
    teams = [f"team{number}={','.join(group)}" for number, group in enumerate(groups, 1)]
    flags = " ".join(f"--team {shlex.quote(team)}" for team in teams)
    yield (
        f"The seats {seats} always share their return, but no teams are declared, "
        f"so the scores may be wrong. If they are teams, give: {flags}"
    )


def _always_share_return(seats: tuple[str, ...], results: list[TrialResult]) -> bool:
    return all(len({result.actor(name).total_reward for name in seats}) == 1 for result in results if result.end.ok)
