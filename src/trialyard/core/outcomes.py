"""Who won. The rules are about sides: a side is a team, or a player who has none."""

from collections.abc import Container, Iterable, Sequence
from typing import Protocol, TypeVar

from trialyard import pb, values

OWN_FAULTS = frozenset(number for number, reason in values.REASONS.items() if reason in values.OWN_FAULTS)
_BEST_FIRST = (pb.OUTCOME_WIN, pb.OUTCOME_DRAW, pb.OUTCOME_LOSS, pb.OUTCOME_UNSPECIFIED)


class _Player(Protocol):
    @property
    def team(self) -> str | None: ...


Player = TypeVar("Player", bound=_Player)
Side = list[pb.ActorInfo]


def sides_of(players: Iterable[Player]) -> list[list[Player]]:
    """In the order of their first seats."""
    sides: dict[object, list[Player]] = {}
    for index, player in enumerate(players):
        sides.setdefault(player.team or index, []).append(player)
    return list(sides.values())


def settle_outcomes(players: Sequence[pb.ActorInfo], end: pb.End, absent: Container[str], *, competitive: bool) -> None:
    """Turns the outcomes that the environment gave along the way into the final ones.

    `absent` names those that were dropped while they were still in the game.
    """
    is_called = end.reason == pb.END_REASON_TRUNCATED and all(player.outcome for player in players)
    if end.reason != pb.END_REASON_COMPLETED and end.reason not in OWN_FAULTS and not is_called:
        _give(list(players), pb.OUTCOME_UNSPECIFIED)
        return
    sides = sides_of(players)
    if has_teams := len(sides) < len(players):
        _share_within_teams(sides)
    competitive |= has_teams
    if end.reason == pb.END_REASON_COMPLETED:
        undecided = [side for side in sides if not side[0].outcome]
        # The returns decide only among those of whom the environment said nothing.
        if competitive and undecided and len(sides) > 1:
            _rank(undecided, {side[0].outcome for side in sides})
    at_fault = {end.actor} if end.reason in OWN_FAULTS else set()
    if absent:
        at_fault |= {one.name for one in players if one.name in absent and one.dropped.reason in OWN_FAULTS}
    if at_fault and (losers := [side for side in sides if any(player.name in at_fault for player in side)]):
        for side in sides:
            if any(side is loser for loser in losers):
                _give(side, pb.OUTCOME_LOSS)
            elif competitive and len(sides) == 2:
                _give(side, pb.OUTCOME_WIN)
    for player in players if absent else ():
        if player.name in absent and player.name not in at_fault and player.outcome == pb.OUTCOME_LOSS:
            player.outcome = pb.OUTCOME_UNSPECIFIED  # an outage is never scored as a loss


def _share_within_teams(sides: list[Side]) -> None:
    """A member who was out early shares its team's win. Teammates who tie for first place have not drawn."""
    for side in sides:
        _give(side, min((player.outcome for player in side), key=_BEST_FIRST.index))
    unbeaten = [side for side in sides if side[0].outcome != pb.OUTCOME_LOSS]
    if len(unbeaten) == 1 < len(sides) and unbeaten[0][0].outcome == pb.OUTCOME_DRAW:
        _give(unbeaten[0], pb.OUTCOME_WIN)


def _rank(sides: list[Side], given: set[pb.Outcome]) -> None:
    returns = [_mean_return(side) for side in sides]
    best = max(returns)
    tied = returns.count(best) > 1 or pb.OUTCOME_DRAW in given
    for side, total in zip(sides, returns, strict=True):
        if pb.OUTCOME_WIN in given or total < best:
            _give(side, pb.OUTCOME_LOSS)
        else:
            _give(side, pb.OUTCOME_DRAW if tied else pb.OUTCOME_WIN)


def _mean_return(side: Side) -> float:
    """Equal returns give that very number, so that rounding cannot part teams of different sizes."""
    first = side[0].total_reward
    return first + sum(player.total_reward - first for player in side[1:]) / len(side)


def _give(side: Side, outcome: pb.Outcome) -> None:
    for player in side:
        player.outcome = outcome
