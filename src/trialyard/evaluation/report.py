"""What an evaluation found."""

import dataclasses
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any

from trialyard.evaluation.plan import Pairing
from trialyard.evaluation.scores import Game, Scores
from trialyard.values import EndReason

Interval = tuple[float, float]


@dataclass(frozen=True)
class Tally:
    wins: int
    draws: int
    losses: int


@dataclass(frozen=True)
class PairingReport(Tally):
    """From a's side. A win scores 1 and a draw a half. Intervals are 95%."""

    a: str
    b: str
    undecided: int
    score: float | None
    interval: Interval | None
    better: str | None
    """None unless the difference is established."""
    by_seat: dict[str, Tally]
    return_difference: float | None
    return_difference_interval: Interval | None
    distinct_games: int
    stopped_early: bool
    passes_gate: bool | None


@dataclass(frozen=True)
class AgentReport(Tally):
    label: str
    score: float | None
    interval: Interval | None
    rating: float | None
    rating_interval: Interval | None
    mean_return: float | None
    return_interval: Interval | None
    by_seat: dict[str, Tally]
    forfeits: int
    timeouts: int
    failures: int
    moves: int
    invalid_moves: int
    seconds_per_move: float | None
    tokens_per_move: float | None


@dataclass(frozen=True)
class Evaluation:
    name: str
    seed: int
    versus: bool
    paired: bool
    """The games that are compared shared their environment's seed."""
    trials: int
    missing: int
    """Games that outages kept from being played."""
    outages: dict[str, int]
    """Trials that were not scored, by end reason."""
    agents: list[AgentReport]
    pairings: list[PairingReport]
    passes_gate: bool | None
    warnings: list[str]

    def to_json(self) -> dict[str, Any]:
        return dataclasses.asdict(self)


def build_report(run_scores: Scores) -> Evaluation:
    from trialyard.evaluation import statistics

    plan, needed = run_scores.plan, run_scores.needed()
    games = {
        pairing: [run_scores.games(pairing, block) for block in run_scores.blocks(pairing)] for pairing in plan.pairings
    }
    pairings = [_pairing(run_scores, pairing, blocks) for pairing, blocks in games.items()]
    scored = [(*pairing, scores) for pairing, blocks in games.items() if (scores := _scores(blocks))]
    ratings = statistics.ratings(len(plan.labels), scored, plan.anchor)
    played = sum(slot.number in run_scores.results for slot in needed)
    gated = [report.passes_gate for report in pairings if report.passes_gate is not None]
    return Evaluation(
        name=plan.name,
        seed=plan.seed,
        versus=plan.versus,
        paired=run_scores.is_paired,
        trials=played,
        missing=len(needed) - played,
        outages=dict(Counter(str(result.end.reason) for result in run_scores.outages)),
        agents=[_agent(run_scores, agent, games, rating) for agent, rating in enumerate(ratings)],
        pairings=pairings,
        passes_gate=all(gated) and played == len(needed) if gated else None,
        warnings=list(_warnings(run_scores, pairings, len(needed) - played)),
    )


def _scores(blocks: Iterable[Sequence[Game]]) -> list[list[float]]:
    return [scores for block in blocks if (scores := [game.score for game in block if game.score is not None])]


def _tally(scores: Iterable[float | None]) -> dict[str, int]:
    count = Counter(scores)
    return {"wins": count[1.0], "draws": count[0.5], "losses": count[0.0]}


def _by_seat(seats: Sequence[str], games: Sequence[Game]) -> dict[str, Tally]:
    return {seat: Tally(**_tally(game.score for game in games if seat in game.seats)) for seat in seats}


def _pairing(run_scores: Scores, pairing: Pairing, blocks: list[list[Game]]) -> PairingReport:
    from trialyard.evaluation import statistics

    plan, scores = run_scores.plan, _scores(blocks)
    games = [game for block in blocks for game in block]
    a, b = (plan.labels[agent] for agent in pairing)
    method = statistics.sequential_interval if plan.stop_early else statistics.score_interval
    interval = method(scores) if scores else None
    # Bonferroni correction: with several pairings, any one verdict could be a fluke.
    low, high = method(scores, statistics.ALPHA / len(plan.pairings)) if scores else (0.0, 1.0)
    differences = [[game.returns[0] - game.returns[1] for game in block] for block in blocks if block]
    widest = max((abs(difference) for block in differences for difference in block), default=0.0)
    is_gated = plan.gate is not None and (plan.anchor is not None or pairing[0] == 0)
    return PairingReport(
        **_tally(game.score for game in games),
        a=a,
        b=b,
        undecided=sum(game.score is None for game in games),
        score=fmean(score for block in scores for score in block) if scores else None,
        interval=interval,
        better=a if low > 0.5 else b if high < 0.5 else None,
        by_seat=_by_seat(plan.seats, games),
        return_difference=fmean(value for block in differences for value in block) if games else None,
        return_difference_interval=statistics.mean_interval(differences, (-widest, widest)),
        distinct_games=len({game.fingerprint for game in games}),
        stopped_early=run_scores.decided_after(pairing) is not None,
        passes_gate=interval is not None and interval[0] >= 0.5 - (plan.gate or 0) if is_gated else None,
    )


def _agent(
    run_scores: Scores, agent: int, games: dict[Pairing, list[list[Game]]], rating: tuple[float, Interval] | None
) -> AgentReport:
    from trialyard.evaluation import statistics

    plan = run_scores.plan
    own: dict[int, list[Game]] = {}  # by seed, which its pairings share
    for pairing, blocks in games.items():
        for number, block in enumerate(blocks if agent in pairing else ()):
            own.setdefault(number, []).extend(
                block if pairing[0] == agent else (_turned(game, run_scores) for game in block)
            )
    scores, flat = _scores(own.values()), [game for block in own.values() for game in block]

    played = [slot for slot in run_scores.needed() if slot.number in run_scores.results]
    slots = [slot for slot in played if agent in slot.lineup]
    returns: dict[int, list[float]] = {}
    for slot in slots:
        returns.setdefault(slot.block, []).append(fmean(seat.total_reward for seat in run_scores.seats_of(slot, agent)))
    everyone = [run_scores.results[slot.number].actor(name).total_reward for slot in played for name in plan.seats] or [
        0.0
    ]
    seats = [seat for slot in slots for seat in run_scores.seats_of(slot, agent)]
    faults, moves = Counter(run_scores.fault_of(slot, agent) for slot in slots), sum(seat.answers for seat in seats)
    tokens = sum(
        amount for seat in seats for name, amount in seat.usage.items() if name in ("input_tokens", "output_tokens")
    )
    method = statistics.sequential_interval if plan.stop_early else statistics.score_interval
    return AgentReport(
        **_tally(game.score for game in flat),
        label=plan.labels[agent],
        score=fmean(score for block in scores for score in block) if scores else None,
        interval=method(scores) if scores else None,
        rating=rating[0] if rating else None,
        rating_interval=rating[1] if rating else None,
        mean_return=fmean(value for block in returns.values() for value in block) if returns else None,
        return_interval=statistics.mean_interval(list(returns.values()), (min(everyone), max(everyone))),
        by_seat=_by_seat(plan.seats, flat),
        forfeits=faults[EndReason.FORFEIT],
        timeouts=sum(seat.timeouts for seat in seats),
        failures=faults[EndReason.ACTOR_FAILED],
        moves=moves,
        invalid_moves=sum(seat.rejected + seat.unreadable for seat in seats),
        seconds_per_move=sum(seat.seconds for seat in seats) / moves if moves else None,
        tokens_per_move=tokens / moves if tokens and moves else None,
    )


def _turned(game: Game, run_scores: Scores) -> Game:
    """The same game from the other side."""
    seats = tuple(seat for seat in run_scores.plan.seats if seat not in game.seats) or game.seats
    return Game(None if game.score is None else 1 - game.score, game.returns[::-1], seats, game.fingerprint)


def _warnings(run_scores: Scores, pairings: list[PairingReport], missing: int) -> Iterable[str]:
    plan = run_scores.plan
    if outages := run_scores.outages:
        yield f"{len(outages)} trials met an outage and were not scored. The last: {outages[-1].end}"
    if not run_scores.is_paired:
        yield "The games are unpaired: the environment takes no seed, as is so for every Cogment environment."
    if missing:
        yield f"{missing} games are missing, which may bias the results. Resume the run {plan.name} to play them."
    if plan.versus and plan.trials % len(plan.patterns):
        yield f"The seats are not shared out evenly: make the number of trials a multiple of {len(plan.patterns)}."
    for report in pairings:
        games, who = report.wins + report.draws + report.losses + report.undecided, f"{report.a} against {report.b}"
        if report.undecided:
            yield f"{who}: {report.undecided} games had no outcome, as after a step limit. --by-return scores them."
        if report.distinct_games <= (len(plan.patterns) if plan.versus else 1) < games:
            yield (
                f"{who}: only {report.distinct_games} of {games} games were distinct. Deterministic players repeat "
                "one game, so the interval says nothing of how they would do in other positions."
            )
