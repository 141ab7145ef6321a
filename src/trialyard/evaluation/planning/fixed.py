"""Decides which seats an evaluation keeps out of its contest, and who plays them."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from trialyard.errors import InputError, choose_from
from trialyard.runtime.names.targets import check_simulated_are_named, is_named, players, simulated_actors
from trialyard.spec.params import TrialParams
from trialyard.spec.participants import Implementation

FixedSeats = Mapping[str, Implementation | None] | Iterable[str]
"""The names of seats, actor classes or teams to fix. Each comes with an actor, or keeps the actor that it has."""


@dataclass(frozen=True)
class Fixed:
    """The seats and teams that a run keeps out of its contest, with their actors."""

    params: TrialParams
    """The game, with the fixed seats' actors."""
    seats: tuple[str, ...]
    """The players' seats that are fixed in every game."""
    teams: Mapping[str, TrialParams]
    """The fixed names that match no seat, and so can only be teams that the game deals.

    Each maps to the game with that team's actor in every open seat, since any of those may be dealt to the team.
    """

    @classmethod
    def of(cls, params: TrialParams, given: FixedSeats) -> "Fixed":
        """Resolves the names that a user has fixed to the game's seats, and puts the given actors in them."""
        if not isinstance(given, Mapping):
            given = dict.fromkeys([given] if isinstance(given, str) else given)
        chosen: dict[str, Implementation | None] = {}  # by seat. With None, the seat keeps its actor
        dealt = {}
        for name, actor in given.items():
            seats = _seats_called(name, params)
            if not seats:
                dealt[name] = actor
            for seat in seats:
                if actor is not None and chosen.get(seat) not in (None, actor):
                    raise InputError(f"the seat '{seat}' is fixed twice, with different actors")
                chosen[seat] = chosen.get(seat) if actor is None else actor
        for part in simulated_actors(params):
            chosen.setdefault(part.name, None)
        open_seats = [seat for seat in players(params) if seat not in chosen]
        if not open_seats:
            raise InputError("all the players' seats are fixed, so none is left for the agents")
        params = params.with_actors(*(chosen.get(actor.name) for actor in params.actors))
        check_simulated_are_named(params, "as in --fixed {seat}=llm:MODEL")
        teams = {name: seated(params, actor, open_seats) for name, actor in dealt.items()}
        return cls(params, tuple(seat for seat in players(params) if seat in chosen), teams)

    @property
    def names(self) -> tuple[str, ...]:
        """The names of the fixed seats, and then those of the fixed teams that the game deals."""
        return *self.seats, *sorted(self.teams)

    @property
    def contested(self) -> list[str]:
        """The players' seats that are not fixed. A fixed team that the game deals may yet take some of them."""
        return [seat for seat in players(self.params) if seat not in self.seats]

    @property
    def leaves_one_class(self) -> bool:
        """Whether the contested seats are all of one class that no fixed seat has, as hunters are with fixed prey."""
        fixed = _classes_of(self.seats, self.params)
        contested = _classes_of(self.contested, self.params)
        return bool(fixed) and len(contested) == 1 and fixed.isdisjoint(contested)

    def check_teams(self, dealt: Iterable[str]) -> None:
        """Refuses a fixed name that is not among the game's `dealt` teams either, and the fixing of all of them."""
        teams = set(dealt)
        for name in self.teams:
            if name not in teams:
                known = [word for actor in self.params.actors for word in (actor.name, actor.actor_class, actor.team)]
                choices = choose_from(name, dict.fromkeys(filter(None, [*known, *sorted(teams)])))
                raise InputError(f"the game has no seat, actor class or team '{name}' to fix; {choices}")
        if self.teams and teams <= self.teams.keys():
            raise InputError("all the teams are fixed, so none is left for the agents")


def seated(params: TrialParams, actor: Implementation | None, seats: list[str]) -> TrialParams:
    """Returns the game with an actor in each of these seats. With None, the seats keep their actors."""
    return params.with_actors(*(actor if seat.name in seats else None for seat in params.actors))


def check_seats_are_alike(params: TrialParams) -> None:
    """Refuses a game whose trial file names the actors of unequal seats, since the agents would replace them all."""
    actors = [actor for actor in params.actors if actor.name in players(params)]
    if len(_classes_of(players(params), params)) > 1 and any(map(is_named, actors)):
        seats = ", ".join(f"{actor.name} ({actor.actor_class})" for actor in actors)
        raise InputError(
            f"the game's seats differ, and it names their actors: {seats}. Say which keep their actor, as with "
            f"--fixed {actors[-1].name}, or give --all-seats to have the agents play them all"
        )


def _seats_called(name: str, params: TrialParams) -> list[str]:
    """Returns the seat that has this name, or else the seats of this actor class, or else those of this team."""
    if not (isinstance(name, str) and name):
        raise InputError(f"what is fixed is the name of a seat, an actor class or a team, not {name!r}")
    for kind in ("name", "actor_class", "team"):
        if seats := [actor.name for actor in params.actors if getattr(actor, kind) == name]:
            return seats
    return []


def _classes_of(seats: Iterable[str], params: TrialParams) -> set[str]:
    return {actor.actor_class for actor in params.actors if actor.name in seats}
