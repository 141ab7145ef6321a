"""Decides which of two agents did better, in one game or on one seed."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from statistics import fmean

from trialyard.client.results import ActorResult, TrialResult, wire_of
from trialyard.client.scoring.parts import Part, Standing, or_half
from trialyard.core.outcomes import sides_of
from trialyard.values import OWN_FAULTS, EndReason, counted_as

_FEWEST_TO_TELL = 8  # in fewer games than this, seats may share their returns by chance


@dataclass(frozen=True, slots=True)
class Comparison:
    """The result of comparing two agents once, from the first agent's side."""

    score: float | None
    """1 for a win, a half for a draw and 0 for a loss. It is None if there is no winner, as after a step limit."""
    own: Part
    other: Part

    @property
    def turned(self) -> "Comparison":
        """The same comparison, from the second agent's side."""
        return Comparison(None if self.score is None else 1 - self.score, self.other, self.own)

    @property
    def fingerprint(self) -> tuple[object, ...]:
        """A value that is equal for comparisons in which the agents had the same seats and played the same moves."""
        seats = [seat.name for seat in self.own.seats]
        return *seats, wire_of(self.own.result).fingerprint, wire_of(self.other.result).fingerprint


def splits_a_team(players: Sequence[ActorResult]) -> bool:
    """Returns whether any team holds the seats of more than one agent."""
    return any(len({seat.label for seat in side}) > 1 for side in sides_of(players))


def alike_seats(results: Iterable[TrialResult], seats: Sequence[str]) -> tuple[tuple[str, ...], ...]:
    """Returns the groups of seats that look like teams.

    The seats of a group had the same return in every game, though that return varied, and other seats' returns
    differed.
    """
    games = [result for result in results if result.end.ok]
    if len(games) < _FEWEST_TO_TELL:
        return ()
    by_returns: dict[tuple[float, ...], list[str]] = {}
    for seat in seats:
        returns = tuple(result.actor(seat).total_reward for result in games)
        by_returns.setdefault(returns, []).append(seat)
    return tuple(
        tuple(group) for returns, group in by_returns.items() if 1 < len(group) < len(seats) and len(set(returns)) > 1
    )


def compare_alone(own: Part, other: Part, *, by_return: bool) -> Comparison:
    """Compares two agents that each played a game of their own, on the same seed."""
    if _may_have_stalled(own, other) or _may_have_stalled(other, own):
        score = _score((own.mean_return,), (other.mean_return,)) if by_return else None
    else:
        score = _score(own.standing, other.standing)
    return Comparison(score, own, other)


def _may_have_stalled(part: Part, other: Part) -> bool:
    """Returns whether the first agent's game was cut short, while the other's was played out and not won.

    To have lasted may be better than that, or only a way around the same end.
    """
    if part.goes_by_score or other.goes_by_score:  # a task is scored at its step limit too
        return False
    if part.fault or other.fault or part.points is not None or part.result.end.reason != EndReason.TRUNCATED:
        return False
    if other.points is not None:
        return other.points != 1
    # With no outcomes, an agent that has earned something by lasting is judged by its return.
    return counted_as(other.result.end) == EndReason.COMPLETED and other.mean_return < part.mean_return <= 0


def compare_head_to_head(own: Part, other: Part, *, by_return: bool) -> Comparison:
    """Compares two agents that met in one game, and filled all of its contested seats between them."""
    has_outcomes = own.points is not None or other.points is not None
    score: float | None
    if own.fault or other.fault:
        score = _score((not own.fault,), (not other.fault,))
    elif splits_a_team(own.players):
        score = None  # a shared team's result says nothing of either agent
    elif own.new_scores is not None:
        score = _score(own.standing, other.standing)
    elif by_return or (not has_outcomes and counted_as(own.result.end) == EndReason.COMPLETED):
        score = _score((own.mean_return,), (other.mean_return,))
    elif has_outcomes:
        score = _score((or_half(own.points),), (or_half(other.points),))
    else:
        score = None
    return Comparison(score, own, other)


def compare_at_table(own: Part, other: Part, *, by_return: bool) -> Comparison:
    """Compares two of the agents at a mixed table, by the mean rank of their seats."""
    places = ranks(own, by_return=by_return)
    if places is None:
        return Comparison(None, own, other)
    own_place = fmean(places[seat.name] for seat in own.seats)
    other_place = fmean(places[seat.name] for seat in other.seats)
    if own_place == other_place and counted_as(own.result.end) in OWN_FAULTS and not (own.fault or other.fault):
        return Comparison(None, own, other)  # a third agent's fault cut the game short
    return Comparison(_score((-own_place,), (-other_place,)), own, other)


def ranks(part: Part, *, by_return: bool) -> dict[str, float] | None:
    """Returns each player's place at the whole table, from 1, or None if the game was not decided.

    Players who tie share the mean of their places.
    """
    standings = _standings(part, by_return=by_return)
    if standings is None:
        return None
    for side in sides_of(part.players):  # teammates win and lose together
        best = max(standings[seat.name] for seat in side)
        for seat in side:
            standings[seat.name] = best
    everyone = list(standings.values())
    places = {}
    for name, own in standings.items():
        ahead = sum(other > own for other in everyone)
        places[name] = ahead + (everyone.count(own) + 1) / 2
    return places


def _standings(part: Part, *, by_return: bool) -> dict[str, Standing] | None:
    """Returns how well each player at the table did by itself, or None if the game was not decided."""
    alone = {seat.name: part.only([seat]) for seat in part.players}
    reason = counted_as(part.result.end)
    if reason in OWN_FAULTS:  # the game was cut short, so the others' returns say nothing
        # All of an agent's seats are then last, or it would gain a tie for the others.
        at_fault = {own.seats[0].label for own in alone.values() if own.fault}
        return {
            name: (0,) if own.seats[0].label in at_fault else (1, or_half(own.points)) for name, own in alone.items()
        }
    if part.new_scores is not None:
        return {name: own.standing for name, own in alone.items()}
    if by_return:
        return {name: (0,) if own.fault else (1, own.mean_return) for name, own in alone.items()}
    if reason == EndReason.COMPLETED or part.only(part.players).points is not None:
        return {name: own.standing for name, own in alone.items()}
    return None


def _score(own: Standing, other: Standing) -> float:
    """Returns 1 if the first standing is the better, 0 if it is the worse, and a half if they tie."""
    if own > other:
        return 1.0
    return 0.0 if own < other else 0.5
