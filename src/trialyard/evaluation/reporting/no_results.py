"""Counts the games that have no result, and says whose they are."""

from collections import Counter

from trialyard.client.results import TrialResult
from trialyard.client.scoring.tries import Tries
from trialyard.evaluation.reporting.counted import Counted
from trialyard.evaluation.reporting.report import NoResult
from trialyard.values import EndReason

MISSING = "missing"
RESTARTED = "restarted"
UNDECIDED = "undecided"
NOT_SCORED = "not_scored"
"""The cause of a stored game that could not be scored again, as in an outage of its judge."""
THE_GAME = "the environment"


def no_results(counted: Counted) -> list[NoResult]:
    """Returns how many of the needed games have no result, for each reason and for whom it lies with."""
    scores = counted.scores
    undecided = {game.own.result.id for games in counted.games.values() for _, game in games if game.score is None}
    counts = Counter[tuple[str, str | None]]()
    for match in counted.needed:
        if not scores.is_sure(match):
            counts[_why(scores.tries.get(match.number) or Tries())] += 1
        elif scores.results[match.number].id in undecided:
            counts[UNDECIDED, None] += 1
    return [NoResult(why, whose, games) for (why, whose), games in counts.most_common()]


def _why(tries: Tries) -> tuple[str, str | None]:
    """Returns why a match has no sure result, and with whom that lies, if anyone."""
    if tries.final and tries.cause and not (tries.is_restarted or tries.was_orphaned):
        if tries.cause == NOT_SCORED:  # nobody who played has a part in that
            return NOT_SCORED, None
        labels = sorted({seat.label for seat in tries.at_fault})
        return tries.cause, " and ".join(labels) or _whose(tries.final)
    why = RESTARTED if tries.final else MISSING
    outages = tries.outages
    whose = _whose(outages[-1]) if outages else None
    return why, whose


def _whose(result: TrialResult) -> str:
    """Returns the label of the actor that ended a trial or was lost in it, or else names the environment."""
    lost = (actor for actor in result.actors if actor.dropped and actor.dropped.reason == EndReason.UNREACHABLE)
    seat = result.actor(result.end.actor) if result.end.actor else next(lost, None)
    return seat.label if seat else THE_GAME
