"""Decides which seats an evaluation keeps out of its contest, and who plays them."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from trialyard.errors import InputError, choose_from
from trialyard.runtime.names.targets import is_named, players
from trialyard.spec.params import TrialParams
from trialyard.spec.participants import Implementation

FixedSeats = Mapping[str, Implementation | None] | Iterable[str]
"""Seats, actor classes or teams, each with its actor or with the one that it has."""


@dataclass(frozen=True)
class Fixed:
    params: TrialParams
    """The game, with the fixed seats' actors."""
    seats: tuple[str, ...]
    teams: Mapping[str, TrialParams]
    """By each other name, which can only be a team that the game deals: the game with its actor in every open seat."""

    @classmethod
    def of(cls, params: TrialParams, given: FixedSeats) -> "Fixed":
        if not isinstance(given, Mapping):
            given = dict.fromkeys([given] if isinstance(given, str) else given)
        chosen: dict[str, Implementation | None] = {}
        dealt = {}
        for name, actor in given.items():
            if not (seats := _seats_called(name, params)):
                dealt[name] = actor
            for seat in seats:
                if actor is not None and chosen.get(seat) not in (None, actor):
                    raise InputError(f"the seat '{seat}' is fixed twice, with different actors")
                chosen[seat] = chosen.get(seat) if actor is None else actor
        if not (open_seats := [seat for seat in players(params) if seat not in chosen]):
            raise InputError("all the players' seats are fixed, so none is left for the agents")
        params = params.with_actors(*(chosen.get(actor.name) for actor in params.actors))
        teams = {name: seated(params, actor, open_seats) for name, actor in dealt.items()}
        return cls(params, tuple(seat for seat in players(params) if seat in chosen), teams)

    @property
    def names(self) -> tuple[str, ...]:
        return *self.seats, *sorted(self.teams)

    @property
    def contested(self) -> list[str]:
        """Returns the other players' seats, of which a dealt team may yet take some."""
        return [seat for seat in players(self.params) if seat not in self.seats]

    @property
    def leaves_one_class(self) -> bool:
        """Returns whether the contested seats are all of one class, and the fixed ones of others, as hunters are."""
        fixed, contested = (_classes_of(seats, self.params) for seats in (self.seats, self.contested))
        return bool(fixed) and len(contested) == 1 and fixed.isdisjoint(contested)

    def check_teams(self, dealt: Iterable[str]) -> None:
        """Refuses a name that is none of the teams that the game deals either, or the fixing of all of those."""
        teams = set(dealt)
        for name in self.teams:
            if name not in teams:
                known = [one for actor in self.params.actors for one in (actor.name, actor.actor_class, actor.team)]
                choices = choose_from(name, dict.fromkeys(filter(None, [*known, *sorted(teams)])))
                raise InputError(f"the game has no seat, actor class or team '{name}' to fix; {choices}")
        if self.teams and teams <= self.teams.keys():
            raise InputError("all the teams are fixed, so none is left for the agents")


def seated(params: TrialParams, actor: Implementation | None, seats: list[str]) -> TrialParams:
    return params.with_actors(*(actor if one.name in seats else None for one in params.actors))


def check_seats_are_alike(params: TrialParams) -> None:
    """Refuses to replace the actors that a trial file names for unequal seats, unless it is told to."""
    actors = [actor for actor in params.actors if actor.name in players(params)]
    if len(_classes_of(players(params), params)) > 1 and any(map(is_named, actors)):
        seats = ", ".join(f"{actor.name} ({actor.actor_class})" for actor in actors)
        raise InputError(
            f"the game's seats differ, and it names their actors: {seats}. Say which keep their actor, as with "
            f"--fixed {actors[-1].name}, or give --all-seats to have the agents play them all"
        )


def _seats_called(name: str, params: TrialParams) -> list[str]:
    if not (isinstance(name, str) and name):
        raise InputError(f"what is fixed is the name of a seat, an actor class or a team, not {name!r}")
    for kind in ("name", "actor_class", "team"):
        if found := [actor.name for actor in params.actors if getattr(actor, kind) == name]:
            return found
    return []


def _classes_of(seats: Iterable[str], params: TrialParams) -> set[str]:
    return {actor.actor_class for actor in params.actors if actor.name in seats}
