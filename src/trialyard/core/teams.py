"""Tells the teams that a user gave for one trial from a game's own, since a game that deals teams would drop them."""

from collections.abc import Iterable

from trialyard import pb

DEALS_ITS_OWN = "it deals its own teams, so it cannot be given others, as with --team"


def are_given(seats: Iterable[tuple[str, str | None]], spec: pb.Spec) -> bool:
    """Returns whether seats, each a name and a team, have other teams than the game's usual seats."""
    return any(team and team != spec.teams.get(name) for name, team in seats)


def has_given_teams(params: pb.TrialParams, spec: pb.Spec) -> bool:
    """Returns whether a new game's seats were given other teams than usual. A fork just has its parent's teams."""
    return not params.HasField("fork") and are_given(((actor.name, actor.team) for actor in params.actors), spec)
