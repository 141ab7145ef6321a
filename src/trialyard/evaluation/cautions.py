"""What a reader of an evaluation's report must be warned of."""

import shlex
from collections import Counter
from collections.abc import Generator, Iterator

from trialyard.client.results import permanent_outage
from trialyard.evaluation.comparison import alike_seats, splits_a_team
from trialyard.evaluation.report import Evaluation
from trialyard.evaluation.schedule import MIXED, TASK
from trialyard.evaluation.scores import Scores


def cautions(run_scores: Scores, report: Evaluation) -> Iterator[str]:
    schedule = run_scores.schedule
    if outages := run_scores.outages:
        task = f", on the task '{outages[-1].properties[TASK]}'" if schedule.tasks else ""
        yield f"{len(outages)} trials met an outage and were not scored. The last{task}: {outages[-1].end}"
    if causes := report.set_aside:
        counts = ", ".join(f"{count} for {cause}" for cause, count in causes.items())
        yield f"{sum(causes.values())} games were set aside unscored, which may bias the results: {counts}."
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
    if not (schedule.versus or report.success_means) and (schedule.tasks or not report.pairings):
        yield "The game gives no outcomes, so there is no success rate. Say what counts with --success-return."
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


def _about_teams(run_scores: Scores) -> Generator[str, None, int]:
    """Returns how many games split a team between the agents."""
    schedule, results = run_scores.schedule, run_scores.counted()
    if not schedule.versus:
        return 0
    if any(actor.team for result in results for actor in result.actors):
        tables = ([result.actor(name) for name in schedule.seats] for result in results)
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
