"""Runs a review: plays forks just before and just after each of a seat's moves, to see what the move cost."""

import functools
import json
import uuid
from collections.abc import Callable, Iterator
from contextlib import aclosing
from typing import Any

from trialyard._util.identifiers import new_ids
from trialyard.client.client import Client, session_of
from trialyard.client.coverage import Coverage
from trialyard.client.forks import Forks
from trialyard.client.history import Invalid, classes_in
from trialyard.client.results import TrialInfo, TrialResult, permanent_outage
from trialyard.client.session import Play
from trialyard.client.spending import within
from trialyard.core.seeds import seed_of_name, trial_seed
from trialyard.cost.budgets import Budget
from trialyard.errors import Error, InputError
from trialyard.evaluation.review.report import ForkResults, Review
from trialyard.record.run_properties import REVIEW_OF, REVIEW_SETTINGS
from trialyard.spec.params import ForkParams
from trialyard.values import EndReason, Outcome

# The property that says whether a fork began before its move or after it. From this, REVIEW_OF and REVIEW_SETTINGS, a
# review can be worked out again from its stored forks.
SIDE = "review_side"
BEFORE = "before"
AFTER = "after"


def usual_seat(trial: TrialInfo) -> str:
    """Returns the seat to review by default: the first that moved and lost, or else the first that moved."""
    return min(trial.actors, key=lambda actor: (actor.observer, not actor.answers, actor.outcome != Outcome.LOSS)).name


async def review(
    client: Client,
    forks: Forks,
    seat: str,
    *,
    count: int,
    every: int,
    seed: int | None,
    concurrency: int,
    progress: Callable[[int, int], object],
    max_cost: float | None = None,
) -> Review:
    """Reviews every `every`-th move of a seat, by playing `count` forks before each move and as many after it.

    With `max_cost`, it plays only the forks that this pays for.
    """
    budget = None if max_cost is None else Budget(max_cost)
    forks.action_space(seat)  # this refuses an observer
    moves, texts = await _moves_of(client, forks.parent, seat, every)
    base_seed = seed_of_name(forks.parent.id) if seed is None else seed
    total = 2 * count * len(moves)
    tags = {
        REVIEW_OF: forks.parent.id,
        REVIEW_SETTINGS: json.dumps({"id": uuid.uuid4().hex, "seat": seat, "forks": total}),
    }

    def planned() -> Iterator[ForkParams]:
        for tick, move in moves.items():
            for number in range(1, count + 1):
                # The two sides share their seeds, so that less of their difference is chance.
                fork_seed = trial_seed(trial_seed(base_seed, tick), number)
                yield forks.at(tick, {}, fork_seed, id=next(new_ids(1)), properties={**tags, SIDE: BEFORE})
                yield forks.at(tick, {seat: move}, fork_seed, id=next(new_ids(1)), properties={**tags, SIDE: AFTER})

    collected = ForkResults(forks.parent, seat, total)
    play: Play = functools.partial(client.run, concurrency=concurrency)
    if budget:
        play = within(budget, (), play)
    play = Coverage([forks.params], has_cost_limit=budget is not None).watching(play)
    async with (
        session_of(client).holding(REVIEW_OF, forks.parent.id, [forks.params]),
        aclosing(play(planned())) as results,
    ):
        async for result in results:
            _check(result)
            collected.add(result, is_after=result.properties[SIDE] == AFTER)
            progress(collected.ended, total)
    return collected.review(texts, budget.stopped_by if budget else None)


async def recorded_review(client: Client, trial: TrialInfo) -> Review | None:
    """Returns a trial's latest complete review, or else its latest, from the stored forks. None if it has none."""
    reviews: dict[str, ForkResults] = {}  # by their settings, which have each review's id
    async for result in client.results(properties={REVIEW_OF: trial.id}):
        if result.started_at < trial.started_at:  # it is a fork of a deleted trial that had this id
            continue
        tag = result.properties[REVIEW_SETTINGS]
        if tag not in reviews:
            settings = json.loads(tag)
            reviews[tag] = ForkResults(trial, settings["seat"], settings["forks"])
        reviews[tag].add(result, is_after=result.properties[SIDE] == AFTER)
    if not reviews:
        return None
    chosen = max(reversed(reviews.values()), key=lambda collected: collected.is_complete)
    _, texts = await _moves_of(client, trial, chosen.seat, 1)
    return chosen.review(texts)


async def _moves_of(client: Client, trial: TrialInfo, seat: str, every: int) -> tuple[dict[int, Any], dict[int, str]]:
    """Returns every `every`-th action that was played for a seat, and the texts of those actions, both by tick."""
    if trial.end is None:
        raise InputError(f"trial '{trial.id}' has not ended")
    moves = []
    async with aclosing(client.trial(trial.id).follow()) as ticks:
        async for tick in ticks:
            if seat not in tick.actions or tick.tick >= trial.ticks:  # the last tick's actions were never played
                continue
            space = classes_in(tick)[seat].action_space
            move = tick.actions[seat]
            if space and not isinstance(move, Invalid):
                moves.append((tick.tick, move, space.to_text(move)))
    moves = moves[::every]
    if not moves:
        raise InputError(f"'{seat}' made no move in trial '{trial.id}'")
    return {tick: move for tick, move, _ in moves}, {tick: text for tick, _, text in moves}


def _check(result: TrialResult) -> None:
    """Raises Error if a fork could not repeat its past or met a permanent outage, as more forks would too."""
    is_in_past = result.end.reason == EndReason.ENVIRONMENT_FAILED and result.ticks <= (result.fork_tick or 0)
    if is_in_past or permanent_outage(result):
        raise Error(f"the fork '{result.id}' ended as {permanent_outage(result) or result.end}")
