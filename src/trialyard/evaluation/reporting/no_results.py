"""Counts the games that have no result, and says whose they are."""

from collections import Counter

from trialyard.client.results import TrialResult
from trialyard.client.scoring.tries import Tries
from trialyard.evaluation.reporting.counted import Counted
from trialyard.evaluation.reporting.report import NoResult
from trialyard.values import EndReason

MISSING, RESTARTED, UNDECIDED = "missing", "restarted", "undecided"
THE_GAME = "the environment"


def no_results(counted: Counted) -> list[NoResult]:
    """Returns how many of the needed games have no result, for each reason and for whom it lies with."""
    scores = counted.scores
    undecided = {game.own.result.id for games in counted.games.values() for _, game in games if game.score is None}
    found = Counter[tuple[str, str | None]]()
    for match in counted.needed:
        if not scores.is_sure(match):
            found[_why(scores.tries.get(match.number) or Tries())] += 1
        elif scores.results[match.number].id in undecided:
            found[UNDECIDED, None] += 1
    return [NoResult(why, whose, games) for (why, whose), games in found.most_common()]


def _why(tries: Tries) -> tuple[str, str | None]:
    if tries.final and tries.cause and not (tries.is_restarted or tries.was_orphaned):
        labels = sorted({seat.label for seat in tries.at_fault})
        return tries.cause, " and ".join(labels) or _whose(tries.final)
    spoilt = tries.outages
    return RESTARTED if tries.final else MISSING, _whose(spoilt[-1]) if spoilt else None


def _whose(result: TrialResult) -> str:
    lost = (actor for actor in result.actors if actor.dropped and actor.dropped.reason == EndReason.UNREACHABLE)
    seat = result.actor(result.end.actor) if result.end.actor else next(lost, None)
    return seat.label if seat else THE_GAME
