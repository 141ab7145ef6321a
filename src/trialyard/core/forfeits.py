"""Works out what seats earn when a seat gives up, crashes or runs out of time. The game never hears of that."""

from collections.abc import Iterator

from trialyard import pb
from trialyard.core.outcomes import sides_of


def note_declared(summary: pb.TrialInfo, game: pb.Implementation) -> None:
    """Copies the rewards that a game has declared for a forfeit into its trial's result."""
    if game.HasField("forfeit_reward"):
        summary.forfeit_reward = game.forfeit_reward
        summary.win_reward = game.win_reward if game.HasField("win_reward") else max(-game.forfeit_reward, 0.0)


def is_priced(params: pb.TrialParams, summary: pb.TrialInfo) -> bool:
    """Returns whether the trial or its game has said what a forfeit earns."""
    return params.HasField("forfeit_reward") or summary.HasField("forfeit_reward")


def culprits_reward(params: pb.TrialParams, summary: pb.TrialInfo) -> float:
    """Returns what the seat at fault earns. The trial's own `forfeit_reward` replaces the game's."""
    return params.forfeit_reward if params.HasField("forfeit_reward") else summary.forfeit_reward


def others_rewards(summary: pb.TrialInfo) -> Iterator[tuple[int, float]]:
    """Yields the seat and reward of each player who wins or loses by the fault that has ended a trial."""
    players = [actor for actor in summary.actors if not actor.observer]
    culprit = summary.end.actor
    sides = sides_of(players)
    losers: set[str] = set()  # the culprit's side
    for side in sides:
        names = {player.name for player in side}
        if culprit in names:
            losers = names
    for index, actor in enumerate(summary.actors):
        if actor.name == culprit or actor.HasField("dropped"):
            continue
        if actor.name in losers:
            yield index, summary.forfeit_reward
        elif actor.outcome == pb.OUTCOME_WIN and len(sides) == 2:
            yield index, summary.win_reward
