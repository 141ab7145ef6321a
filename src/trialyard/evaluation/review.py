"""What each of a seat's moves cost it, from forks that are played before the move and after it."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from contextlib import aclosing
from dataclasses import dataclass
from statistics import fmean
from typing import Any

from trialyard.client.client import Client
from trialyard.client.forks import Forks
from trialyard.client.history import Invalid
from trialyard.client.results import TrialInfo, TrialResult, permanent_outage, wire_of
from trialyard.core.participants import KEPT_SEED
from trialyard.core.seeds import seed_of_name, trial_seed
from trialyard.errors import Error, InputError
from trialyard.evaluation import statistics
from trialyard.evaluation.report import Interval
from trialyard.evaluation.scores import is_outage
from trialyard.identifiers import new_ids
from trialyard.spec.params import ForkParams
from trialyard.values import EndReason, Outcome

_POINTS = {Outcome.WIN: 1.0, Outcome.LOSS: 0.0}
_PLAYED_OUT = (EndReason.COMPLETED, EndReason.TRUNCATED, EndReason.FORFEIT)
Played = list[tuple[Outcome | None, float]]
"""The seat's outcome and return in each fork."""


@dataclass(frozen=True)
class Prospect:
    """How the forks from one position went for the seat."""

    value: float
    interval: Interval | None
    forks: int
    wins: int
    draws: int
    losses: int


@dataclass(frozen=True)
class Move:
    tick: int
    move: str
    before: Prospect
    after: Prospect
    cost: float
    is_established: bool
    """The two intervals do not overlap."""


@dataclass(frozen=True)
class Review:
    trial: str
    seat: str
    by_return: bool
    """The game names no winner, so a value is a mean return. Otherwise a win is 1, a loss 0, and the rest a half."""
    moves: list[Move]
    costliest: Move | None
    lost_from: int | None
    """The tick of the move since which it has lost every fork, having had a chance before."""
    warnings: list[str]


def usual_seat(trial: TrialInfo) -> str:
    """The first that lost, or else the first player's."""
    players = [actor for actor in trial.actors if not actor.observer]
    return next((actor for actor in players if actor.outcome == Outcome.LOSS), players[0]).name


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
) -> Review:
    space, moves = forks.action_space(seat), await _moves_of(client, forks.parent, seat, every)
    base = seed_of_name(forks.parent.id) if seed is None else seed
    places: dict[str, tuple[int, bool]] = {}  # of the forks that are running
    total, players = 2 * count * len(moves), [actor.name for actor in forks.parent.actors if not actor.observer]

    def planned() -> Iterator[ForkParams]:
        for tick, move in moves.items():
            for index, fork_id in enumerate(new_ids(2 * count)):
                places[fork_id] = tick, (is_after := bool(index % 2))
                # The two sides share their seeds, so that less of their difference is chance.
                own_seed = trial_seed(trial_seed(base, tick), index // 2 + 1)
                yield forks.at(tick, {seat: move} if is_after else {}, own_seed, id=fork_id)

    played, notes = defaultdict[tuple[int, bool], Played](list), Counter[str]()
    has_winners = wire_of(forks.parent).competitive
    async with aclosing(client.run(planned(), concurrency=concurrency)) as results:
        async for result in results:
            _check(result)
            place, own = places.pop(result.id), result.actor(seat)
            notes.update(["ended", *_remarks(result, players)])
            if not _is_unplayed(result, players):
                has_winners |= result.end.reason == EndReason.COMPLETED and own.outcome is not None
                played[place].append((own.outcome, own.total_reward))
            progress(notes["ended"], total)
    del notes["ended"]
    by_return = not has_winners
    returns = [earned for own in played.values() for _, earned in own] or [0.0]
    prospects = {
        place: _prospect(own, (min(returns), max(returns)) if by_return else None) for place, own in played.items()
    }
    compared = [
        _compare(tick, space.to_text(move), prospects[tick, False], prospects[tick, True])
        for tick, move in moves.items()
        if (tick, False) in prospects and (tick, True) in prospects
    ]
    costliest = max((one for one in compared if one.cost > 0), key=lambda one: one.cost, default=None)
    warnings = [f"In {number:,} of {total:,} forks, {what}." for what, number in notes.items()]
    if not compared:
        raise Error(f"no move has forks that were played out. {' '.join(warnings)}")
    return Review(forks.parent.id, seat, by_return, compared, costliest, _lost_from(compared), warnings)


async def _moves_of(client: Client, trial: TrialInfo, seat: str, every: int) -> dict[int, Any]:
    if trial.end is None:
        raise InputError(f"trial '{trial.id}' has not ended")
    async with aclosing(client.trial(trial.id).follow()) as ticks:
        moves = [
            (tick.tick, tick.actions[seat])
            async for tick in ticks
            if seat in tick.actions and tick.tick < trial.ticks and not isinstance(tick.actions[seat], Invalid)
        ]
    if not moves:
        raise InputError(f"'{seat}' made no move in trial '{trial.id}'")
    return dict(moves[::every])


def _check(result: TrialResult) -> None:
    """More forks would only fail in the same way."""
    is_in_past = result.end.reason == EndReason.ENVIRONMENT_FAILED and result.ticks <= (result.fork_tick or 0)
    if is_in_past or permanent_outage(result):
        raise Error(f"the fork '{result.id}' ended as {permanent_outage(result) or result.end}")


def _is_unplayed(result: TrialResult, players: list[str]) -> bool:
    """A crash or a missed deadline says nothing about the position."""
    return is_outage(result, players) or result.end.reason not in _PLAYED_OUT


def _remarks(result: TrialResult, players: list[str]) -> Iterator[str]:
    if _is_unplayed(result, players):
        yield f"the trial ended as {result.end.reason}, and is not counted"
    elif result.end.reason != EndReason.COMPLETED:
        yield f"the trial ended as {result.end.reason}"
    if result.info.get(KEPT_SEED):
        yield "the game took no new seed, so any chance in it followed the parent's"


def _prospect(played: Played, span: Interval | None) -> Prospect:
    """With the span of the returns, it goes by those."""
    values = [earned if span else _POINTS.get(outcome or Outcome.DRAW, 0.5) for outcome, earned in played]
    units, tally = [[value] for value in values], Counter(outcome for outcome, _ in played)
    of_score = statistics.independent_interval
    interval = statistics.mean_interval(units, span, of_score) if span else of_score(units)
    return Prospect(fmean(values), interval, len(values), tally[Outcome.WIN], tally[Outcome.DRAW], tally[Outcome.LOSS])


def _lost_from(moves: list[Move]) -> int | None:
    for move in reversed(moves):
        if move.after.losses < move.after.forks:
            break
        if move.before.losses < move.before.forks:
            return move.tick
    return None


def _compare(tick: int, move: str, before: Prospect, after: Prospect) -> Move:
    one, other = before.interval, after.interval
    is_apart = bool(one and other and (other[1] < one[0] or one[1] < other[0]))
    return Move(tick, move, before, after, before.value - after.value, is_apart)
