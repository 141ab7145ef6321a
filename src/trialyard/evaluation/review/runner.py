"""What each of a seat's moves cost it, from forks that are played before the move and after it."""

import functools
import json
import uuid
from collections.abc import Callable, Iterator
from contextlib import aclosing
from typing import Any

from trialyard._util.identifiers import new_ids
from trialyard.client.client import Client, session_of
from trialyard.client.forks import Forks
from trialyard.client.history import Invalid, classes_in
from trialyard.client.results import TrialInfo, TrialResult, permanent_outage
from trialyard.client.spending import Play, within
from trialyard.core.seeds import seed_of_name, trial_seed
from trialyard.cost.budgets import Budget
from trialyard.errors import Error, InputError
from trialyard.evaluation.review.report import ForkResults, Review
from trialyard.record.run_properties import REVIEW_OF, REVIEW_SETTINGS
from trialyard.spec.params import ForkParams
from trialyard.values import EndReason, Outcome

# With the two other properties of its forks, a review can be worked out again from this one.
SIDE = "review_side"
BEFORE, AFTER = "before", "after"


def usual_seat(trial: TrialInfo) -> str:
    """The first that moved and lost, or else the first that moved."""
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
    """Plays `count` forks before each move and as many after it, or those that `max_cost` pays for."""
    budget = None if max_cost is None else Budget(max_cost)
    forks.action_space(seat)  # which refuses an observer
    moves, texts = await _moves_of(client, forks.parent, seat, every)
    base, total = seed_of_name(forks.parent.id) if seed is None else seed, 2 * count * len(moves)
    tags = {
        REVIEW_OF: forks.parent.id,
        REVIEW_SETTINGS: json.dumps({"id": uuid.uuid4().hex, "seat": seat, "forks": total}),
    }

    def planned() -> Iterator[ForkParams]:
        for tick, move in moves.items():
            for index in range(2 * count):
                # The two sides share their seeds, so that less of their difference is chance.
                own_seed = trial_seed(trial_seed(base, tick), index // 2 + 1)
                side, actions = (AFTER, {seat: move}) if index % 2 else (BEFORE, {})
                yield forks.at(tick, actions, own_seed, id=next(new_ids(1)), properties={**tags, SIDE: side})

    found = ForkResults(forks.parent, seat, total)
    play: Play = functools.partial(client.run, concurrency=concurrency)
    play = within(budget, (), play) if budget else play
    async with (
        session_of(client).holding(REVIEW_OF, forks.parent.id, [forks.params]),
        aclosing(play(planned())) as results,
    ):
        async for result in results:
            _check(result)
            found.add(result, is_after=result.properties[SIDE] == AFTER)
            progress(found.ended, total)
    return found.review(texts, budget.stopped_by if budget else None)


async def recorded_review(client: Client, trial: TrialInfo) -> Review | None:
    """The trial's latest that is complete, or else its latest, from the forks that the store has."""
    reviews: dict[str, ForkResults] = {}
    async for result in client.results(properties={REVIEW_OF: trial.id}):
        if result.started_at >= trial.started_at:  # or it is of a deleted trial that had this id
            if (tag := result.properties[REVIEW_SETTINGS]) not in reviews:
                reviews[tag] = ForkResults(trial, json.loads(tag)["seat"], json.loads(tag)["forks"])
            reviews[tag].add(result, is_after=result.properties[SIDE] == AFTER)
    if (found := max(reversed(reviews.values()), key=lambda one: one.is_complete, default=None)) is None:
        return None
    return found.review((await _moves_of(client, trial, found.seat, 1))[1])


async def _moves_of(client: Client, trial: TrialInfo, seat: str, every: int) -> tuple[dict[int, Any], dict[int, str]]:
    """By tick: the actions, and their texts."""
    if trial.end is None:
        raise InputError(f"trial '{trial.id}' has not ended")
    async with aclosing(client.trial(trial.id).follow()) as ticks:
        moves = [
            (tick.tick, move, space.to_text(move))
            async for tick in ticks
            if seat in tick.actions and tick.tick < trial.ticks and (space := classes_in(tick)[seat].action_space)
            if not isinstance(move := tick.actions[seat], Invalid)
        ][::every]
    if not moves:
        raise InputError(f"'{seat}' made no move in trial '{trial.id}'")
    return {tick: move for tick, move, _ in moves}, {tick: text for tick, _, text in moves}


def _check(result: TrialResult) -> None:
    """More forks would only fail in the same way."""
    is_in_past = result.end.reason == EndReason.ENVIRONMENT_FAILED and result.ticks <= (result.fork_tick or 0)
    if is_in_past or permanent_outage(result):
        raise Error(f"the fork '{result.id}' ended as {permanent_outage(result) or result.end}")
