"""Decides who has won. The rules are about sides: a side is a team, or a player who has no team."""

from collections.abc import Container, Iterable, Sequence
from typing import Protocol, TypeVar

from trialyard import pb, values

OWN_FAULTS = frozenset(number for number, reason in values.REASONS.items() if reason in values.OWN_FAULTS)
_BEST_FIRST = (pb.OUTCOME_WIN, pb.OUTCOME_DRAW, pb.OUTCOME_LOSS, pb.OUTCOME_UNSPECIFIED)


class _Player(Protocol):
    """Anything that may belong to a team."""

    @property
    def team(self) -> str | None: ...


Player = TypeVar("Player", bound=_Player)
Side = list[pb.ActorInfo]


def sides_of(players: Iterable[Player]) -> list[list[Player]]:
    """Groups players into sides, and returns the sides in the order of their first seats."""
    sides: dict[object, list[Player]] = {}
    for index, player in enumerate(players):
        sides.setdefault(player.team or index, []).append(player)
    return list(sides.values())


def settle_outcomes(players: Sequence[pb.ActorInfo], end: pb.End, absent: Container[str], *, competitive: bool) -> None:
    """Turns the outcomes that the environment gave along the way into the final outcomes.

    `absent` names the players that were dropped while they were still in the game.
    """
    if end.scored:  # the game has heard of this failure, and has given its own outcomes
        end = pb.End(reason=pb.END_REASON_COMPLETED)
    # A game that was cut short keeps its outcomes only if the environment gave every player one.
    is_called = end.reason == pb.END_REASON_TRUNCATED and all(player.outcome or player.simulated for player in players)
    if end.reason != pb.END_REASON_COMPLETED and end.reason not in OWN_FAULTS and not is_called:
        _give(list(players), pb.OUTCOME_UNSPECIFIED)
        return

    sides = sides_of(players)
    has_teams = len(sides) < len(players)
    if has_teams:
        _share_within_teams(sides)
        competitive = True
    if end.reason == pb.END_REASON_COMPLETED:
        undecided = [side for side in sides if not side[0].outcome]
        # The returns decide only among the sides of which the environment said nothing.
        if competitive and undecided and len(sides) > 1:
            _rank(undecided, {side[0].outcome for side in sides})

    # A player's own fault is its side's loss, whatever the environment said.
    at_fault = {end.actor} if end.reason in OWN_FAULTS else set()
    if absent:
        at_fault |= {player.name for player in players if player.name in absent and player.dropped.reason in OWN_FAULTS}
    if at_fault and any(player.name in at_fault for player in players):
        for side in sides:
            if any(player.name in at_fault for player in side):
                _give(side, pb.OUTCOME_LOSS)
            elif competitive and len(sides) == 2:
                _give(side, pb.OUTCOME_WIN)

    if absent:
        for player in players:
            if player.name in absent and player.name not in at_fault and player.outcome == pb.OUTCOME_LOSS:
                player.outcome = pb.OUTCOME_UNSPECIFIED  # an outage is never scored as a loss


def _share_within_teams(sides: list[Side]) -> None:
    """Gives each team the best outcome of any member, so that a member who was out early shares its team's win."""
    for side in sides:
        _give(side, min((player.outcome for player in side), key=_BEST_FIRST.index))
    unbeaten = [side for side in sides if side[0].outcome != pb.OUTCOME_LOSS]
    # Teammates who tie for first place have won, and not drawn.
    if len(sides) > 1 and len(unbeaten) == 1 and unbeaten[0][0].outcome == pb.OUTCOME_DRAW:
        _give(unbeaten[0], pb.OUTCOME_WIN)


def _rank(sides: list[Side], declared: set[pb.Outcome]) -> None:
    """Gives sides their outcomes by their returns. None can do better than a side whose outcome was `declared`."""
    returns = [_mean_return(side) for side in sides]
    best = max(returns)
    tied = returns.count(best) > 1 or pb.OUTCOME_DRAW in declared
    for side, total in zip(sides, returns, strict=True):
        if pb.OUTCOME_WIN in declared or total < best:
            _give(side, pb.OUTCOME_LOSS)
        else:
            _give(side, pb.OUTCOME_DRAW if tied else pb.OUTCOME_WIN)


def _mean_return(side: Side) -> float:
    """Returns the mean of a side's returns.

    Equal returns give that very number, so that rounding cannot part teams of different sizes.
    """
    first = side[0].total_reward
    return first + sum(player.total_reward - first for player in side[1:]) / len(side)


def _give(side: Side, outcome: pb.Outcome) -> None:
    for player in side:
        player.outcome = outcome
