"""What a reader of an evaluation's report must be warned of."""

import itertools
import shlex
from collections import Counter
from collections.abc import Generator, Iterator

from trialyard.client.results import permanent_outage
from trialyard.client.scoring.forfeits import ForfeitCheck
from trialyard.client.scoring.parts import contested
from trialyard.client.scoring.tries import GAME_ERROR
from trialyard.evaluation.comparison import alike_seats, splits_a_team
from trialyard.evaluation.reporting.no_results import RESTARTED
from trialyard.evaluation.reporting.report import Evaluation
from trialyard.evaluation.schedule import MIXED
from trialyard.evaluation.scores import Scores
from trialyard.record.run_properties import TASK
from trialyard.runtime.resuming.fingerprints import changes
from trialyard.values import EndReason


def cautions(run_scores: Scores, report: Evaluation) -> Iterator[str]:
    schedule = run_scores.schedule
    if outages := run_scores.outages:
        task = f", on the task '{outages[-1].properties[TASK]}'" if schedule.tasks else ""
        yield f"{len(outages)} tries met an outage, and are not scored themselves. The last{task}: {outages[-1].end}"
    if causes := report.set_aside:
        counts = ", ".join(f"{count} for {cause}" for cause, count in causes.items())
        yield f"{sum(causes.values())} games were set aside unscored, which may bias the results: {counts}."
    yield from _about_failures(run_scores, report)
    if changed := _changed(run_scores):
        yield f"The games were not all played alike: --allow-changes let {changed} change."
    if outage := next(filter(None, map(permanent_outage, run_scores.counted())), None):
        yield f"A game went without '{outage.actor}', which stopped the run: {outage.detail}"
    cut_off = Counter[str]()
    for actor in (actor for result in run_scores.counted() for actor in result.actors):
        cut_off[actor.label] += int(actor.usage.get("cut_off", 0))
    for label, count in (+cut_off).items():
        yield f"{count} replies of {label} were cut off by the token cap, which may have cost it games."
    if not report.paired:
        yield "The games are unpaired: the environment takes no seed, as is so for every Cogment environment."
    if missing := report.missing:
        yield f"{missing} games are missing, which may bias the results. Resume the run {report.name} to play them."
    if not schedule.tasks and schedule.trials % schedule.games_a_seed:
        yield f"The seats are not shared out evenly: make the number of trials a multiple of {schedule.games_a_seed}."
    if not schedule.versus and (schedule.tasks or not report.pairings):
        yield from _about_success(run_scores, report)
    split = yield from _about_teams(run_scores)
    for pairing in report.pairings:
        games, who = (
            pairing.wins + pairing.draws + pairing.losses + pairing.undecided,
            f"{pairing.a} against {pairing.b}",
        )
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
    if restarted := sum(one.games for one in report.no_result if one.why == RESTARTED):
        yield (
            f"{restarted} games could not be continued and were started again, which may bias the results. That "
            "happens if a worker is lost, the game does not follow from its seed, or an actor keeps a memory and has "
            "no `restore`."
        )
    for agent in report.agents:
        if total := sum(agent.failed_tries.values()):
            counts = ", ".join(f"{count} for {cause}" for cause, count in agent.failed_tries.items())
            yield f"{total} tries of {agent.label} ended early, and count as failures: {counts}."
    if errors := [tries.final for tries in run_scores.tries.values() if tries.cause == GAME_ERROR and tries.final]:
        last = f"The last, '{errors[-1].id}': {errors[-1].end}"
        yield f"In {len(errors)} games the environment failed twice on one action. {last}"
    check = ForfeitCheck()
    for result in run_scores.counted():
        check.add(result, contested(result))
    if check.worst_return < 0:
        yield f"Mean returns flatter whoever gave up or failed: {check.problem}. Give --forfeit-reward."


def _about_success(run_scores: Scores, report: Evaluation) -> Iterator[str]:
    results = run_scores.counted()
    if not all(agent.success_means for agent in report.agents):
        yield "The game gives no outcomes, so there is no success rate. Say what counts with --success-return."
    elif run_scores.schedule.reporting.success_return is None:
        cut = (contested(one) for one in results if one.end.reason == EndReason.TRUNCATED)
        if count := sum(any(seat.total_reward > 0 and not seat.outcome for seat in seats) for seats in cut):
            yield f"{count} games had earned something when they were truncated. Only --success-return counts those."
    if any(len({seat.outcome for seat in contested(one)}) > 1 for one in results if one.end.reason == "completed"):
        yield "An agent won in one seat and lost in another. To keep its opponents out of the contest, give --fixed."


def _changed(run_scores: Scores) -> str:
    pairs = itertools.pairwise(run_scores.fingerprints)
    return " and ".join(dict.fromkeys(what for before, after in pairs for what in changes(before, after)))


def _about_teams(run_scores: Scores) -> Generator[str, None, int]:
    """Returns how many games split a team between the agents."""
    schedule, results = run_scores.schedule, run_scores.counted()
    if not schedule.versus:
        return 0
    if any(actor.team for result in results for actor in result.actors):
        tables = map(contested, results)
        if split := 0 if schedule.tables == MIXED else sum(map(splits_a_team, tables)):
            yield (
                f"In {split} games one team held both agents, so they are not scored. The game's teams do not follow "
                "from its seed alone: use --tables mixed."
            )
        return split
    groups = [
        group
        for group in schedule.reporting.alike_seats or alike_seats(results, schedule.seats)
        if all(len({result.actor(name).total_reward for name in group}) == 1 for result in results if result.end.ok)
    ]
    if groups:
        flags = " ".join(f"--team {shlex.quote(f'team{at}=' + ','.join(group))}" for at, group in enumerate(groups, 1))
        yield (
            f"The seats {'; '.join(map(' and '.join, groups))} always share their return, but no teams are declared, "
            f"so the scores may be wrong. If they are teams, give: {flags}"
        )
    return 0
