"""Who won."""

from collections.abc import Container, Sequence

from trialyard import pb, values

OWN_FAULTS = frozenset(number for number, reason in values.REASONS.items() if reason in values.OWN_FAULTS)


def settle_outcomes(players: Sequence[pb.ActorInfo], end: pb.End, absent: Container[str], *, competitive: bool) -> None:
    """Turns the outcomes that the environment gave along the way into the final ones.

    `absent` names those that were dropped while they were still in the game.
    """
    if end.reason == pb.END_REASON_COMPLETED:
        undecided = [player for player in players if not player.outcome]
        # The returns decide only among those of whom the environment said nothing.
        if competitive and undecided and len(players) > 1:
            _rank(undecided, {player.outcome for player in players})
    elif end.reason in OWN_FAULTS:
        if any(player.name == end.actor for player in players):
            for player in players:
                if player.name == end.actor:
                    player.outcome = pb.OUTCOME_LOSS
                elif competitive and len(players) == 2:
                    player.outcome = pb.OUTCOME_WIN
    else:
        for player in players:
            player.outcome = pb.OUTCOME_UNSPECIFIED
        return
    if not absent:
        return
    at_fault = {player.name for player in players if player.name in absent and player.dropped.reason in OWN_FAULTS}
    for player in players:
        if player.name in at_fault:
            player.outcome = pb.OUTCOME_LOSS
        elif at_fault and competitive and len(players) == 2 and player.name != end.actor:
            player.outcome = pb.OUTCOME_WIN
        elif player.name in absent and player.outcome == pb.OUTCOME_LOSS:
            player.outcome = pb.OUTCOME_UNSPECIFIED  # an outage is never scored as a loss


def _rank(players: list[pb.ActorInfo], given: set[int]) -> None:
    best = max(player.total_reward for player in players)
    tied = sum(player.total_reward == best for player in players) > 1 or pb.OUTCOME_DRAW in given
    for player in players:
        if pb.OUTCOME_WIN in given or player.total_reward < best:
            player.outcome = pb.OUTCOME_LOSS
        else:
            player.outcome = pb.OUTCOME_DRAW if tied else pb.OUTCOME_WIN
