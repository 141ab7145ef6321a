"""Which of two agents did better, in one game or on one seed."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from statistics import fmean

from trialyard.client.results import ActorResult, TrialResult, wire_of
from trialyard.client.scoring.parts import Part, Standing, or_half
from trialyard.core.outcomes import sides_of
from trialyard.values import OWN_FAULTS, EndReason

_FEWEST_TO_TELL = 8  # games, in which seats may share a return by chance


@dataclass(frozen=True, slots=True)
class Comparison:
    """One comparison of two agents, from the first one's side."""

    score: float | None
    """None if the game has no winner, as after a step limit."""
    own: Part
    other: Part

    @property
    def turned(self) -> "Comparison":
        return Comparison(None if self.score is None else 1 - self.score, self.other, self.own)

    @property
    def fingerprint(self) -> tuple[object, ...]:
        results = self.own.result, self.other.result
        return *(seat.name for seat in self.own.seats), *(wire_of(result).fingerprint for result in results)


def splits_a_team(players: Sequence[ActorResult]) -> bool:
    return any(len({seat.label for seat in side}) > 1 for side in sides_of(players))


def alike_seats(results: Iterable[TrialResult], seats: Sequence[str]) -> tuple[tuple[str, ...], ...]:
    """Groups of seats that had the same return in every game, though that return varied, and others' differed."""
    games, groups = [result for result in results if result.end.ok], dict[tuple[float, ...], list[str]]()
    for seat in seats:
        groups.setdefault(tuple(result.actor(seat).total_reward for result in games), []).append(seat)
    found = [tuple(group) for returns, group in groups.items() if 1 < len(group) < len(seats) and len(set(returns)) > 1]
    return tuple(found) if len(games) >= _FEWEST_TO_TELL else ()


def compare_alone(own: Part, other: Part, *, by_return: bool) -> Comparison:
    if _may_have_stalled(own, other) or _may_have_stalled(other, own):
        return Comparison(_score((own.mean_return,), (other.mean_return,)) if by_return else None, own, other)
    return Comparison(_score(own.standing, other.standing), own, other)


def _may_have_stalled(part: Part, other: Part) -> bool:
    """Returns whether a game was cut short where the other was played out and not won.

    To have lasted may be better than that, or only a way around the same end.
    """
    if part.fault or other.fault or part.points is not None or part.result.end.reason != EndReason.TRUNCATED:
        return False
    if other.points is not None:
        return other.points != 1
    # With no outcomes, one that has earned something by lasting is judged by that.
    return other.result.end.reason == EndReason.COMPLETED and other.mean_return < part.mean_return <= 0


def compare_head_to_head(own: Part, other: Part, *, by_return: bool) -> Comparison:
    has_outcomes, score = own.points is not None or other.points is not None, None
    if own.fault or other.fault:
        score = _score((not own.fault,), (not other.fault,))
    elif splits_a_team(own.players):
        pass  # its result says nothing of either agent
    elif by_return or (not has_outcomes and own.result.end.reason == EndReason.COMPLETED):
        score = _score((own.mean_return,), (other.mean_return,))
    elif has_outcomes:
        score = _score((or_half(own.points),), (or_half(other.points),))
    return Comparison(score, own, other)


def compare_at_table(own: Part, other: Part, *, by_return: bool) -> Comparison:
    if (places := ranks(own, by_return=by_return)) is None:
        return Comparison(None, own, other)
    first, second = (fmean(places[seat.name] for seat in part.seats) for part in (own, other))
    if first == second and own.result.end.reason in OWN_FAULTS and not (own.fault or other.fault):
        return Comparison(None, own, other)  # a third agent's fault cut the game short
    return Comparison(_score((-first,), (-second,)), own, other)


def ranks(part: Part, *, by_return: bool) -> dict[str, float] | None:
    """Each player's place at the whole table, from 1. Those who tie share the mean of their places."""
    alone, end = {seat.name: part.only([seat]) for seat in part.players}, part.result.end.reason
    standings: dict[str, Standing]
    if end in OWN_FAULTS:  # the game was cut short, so the others' returns say nothing
        # All of an agent's seats are then last, or it would gain a tie for the others.
        at_fault = {one.seats[0].label for one in alone.values() if one.fault}
        standings = {
            name: (0,) if one.seats[0].label in at_fault else (1, or_half(one.points)) for name, one in alone.items()
        }
    elif by_return:
        standings = {name: (0,) if one.fault else (1, one.mean_return) for name, one in alone.items()}
    elif end == EndReason.COMPLETED or part.only(part.players).points is not None:
        standings = {name: one.standing for name, one in alone.items()}
    else:
        return None
    for side in sides_of(part.players):  # teammates win and lose together
        standings.update(dict.fromkeys((seat.name for seat in side), max(standings[seat.name] for seat in side)))
    everyone = list(standings.values())
    return {name: sum(one > own for one in everyone) + (everyone.count(own) + 1) / 2 for name, own in standings.items()}


def _score(own: Standing, other: Standing) -> float:
    return 0.5 + ((own > other) - (own < other)) / 2
