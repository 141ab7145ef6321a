"""Finds out what a game has not said of itself, from games between random actors that are not kept."""

from collections.abc import Collection, Sequence
from contextlib import aclosing, nullcontext
from typing import NamedTuple

from trialyard._util.identifiers import new_ids
from trialyard.client.results import TrialResult, wire_of
from trialyard.core.outcomes import sides_of
from trialyard.core.teams import DEALS_ITS_OWN
from trialyard.errors import InputError, UnreachableError
from trialyard.runtime.connection import Connection, connect, embedded
from trialyard.runtime.resuming.declarations import Declarations
from trialyard.spec.params import TrialParams
from trialyard.spec.participants import is_local
from trialyard.values import EndReason, Outcome

_MOST_STEPS = 500
_MOST_GAMES = 16  # that are played to see whether the game has winners
_AT_ONCE = 64

Sides = Sequence[Sequence[str]]
"""The seats of each side."""


class Deal(NamedTuple):
    """How one game's seats are divided into teams."""

    sides: Sides
    """The sides that agents fill."""
    fixed: dict[str, str]
    """The team of each seat that was dealt to a fixed team."""


class Probe:
    """Plays a game between random actors, to see whether it has winners and which teams it deals.

    `seats` are the contested seats. `orchestrator` is used only for an environment that has dialled in to it.
    """

    def __init__(
        self, params: TrialParams, seats: list[str], fixed_teams: Collection[str], orchestrator: str | None
    ) -> None:
        self._params = params
        self._seats = seats
        self._fixed_teams = fixed_teams
        self._orchestrator = orchestrator
        self.has_dialled_in = not (params.environment.endpoint or is_local(params.environment))
        self._sample: TrialResult | None = None  # the game that shows whether teams are dealt
        self.games: list[TrialResult] = []
        """The whole games that it has played, as against those that it only began to see their deal."""

    async def is_versus(self) -> bool:
        """Returns whether the game has winners and losers."""
        await self._check_replayable("say whether the agents meet, with --versus or --cooperative")
        if self.has_dialled_in:
            raise InputError(
                "for an environment that has dialled in, say whether the agents meet: --versus or --cooperative"
            )
        async with embedded(store=":memory:") as client:
            trials = _at_random(self._params.replace(seed=0), _MOST_STEPS).series(_MOST_GAMES)
            for params in trials:
                handle = await client.start(params)
                result = await handle.result()
                self.games.append(result)
                if self._shows_contest(result):
                    break
            else:
                return False
            # The game may have teams that it does not declare, which the returns of the remaining games would show.
            if len(self._seats) > 2 and not any(actor.team for actor in result.actors):
                self.games += [game async for game in client.run(trials)]
        return True

    async def dealt_teams(self) -> set[str]:
        """Returns the teams that the game deals, if it deals any. Raises InputError if it was also given some."""
        if self._sample is None:
            games = self.games or await self._play([self._params.replace(seed=0)], 1)
            self._sample = games[-1]
        result = self._sample
        if result.end.reason == EndReason.UNREACHABLE and not result.ticks:
            raise UnreachableError(f"cannot find out whether the game deals teams: {result.end.detail}")
        if result.end.detail.endswith(DEALS_ITS_OWN):
            raise InputError(result.end.detail)
        declared = {actor.name: actor.team or None for actor in self._params.actors}
        is_dealt = any(actor.team != declared[actor.name] for actor in result.actors)
        return {actor.team for actor in result.actors if actor.team} if is_dealt else set()

    async def dealt_sides(self) -> int | None:
        """Returns how many contested sides there are, if the game deals teams of its own."""
        if await self.dealt_teams() and self._sample:
            return len(self._deal_in(self._sample).sides)
        return None

    async def deals(self, games: Sequence[TrialParams], count: int) -> list[Deal]:
        """Returns the deal of each seeded game, which must have `count` sides.

        Most games deal at once, so each is played for one step, and only the others are played on.
        """
        results = await self._play(games, 1)
        late = [index for index, result in enumerate(results) if len(self._deal_in(result).sides) != count]
        played_on = await self._play([games[index] for index in late], _MOST_STEPS)
        for index, result in zip(late, played_on, strict=True):
            dealt = len(self._deal_in(result).sides)
            if dealt != count:
                if result.end.reason == EndReason.UNREACHABLE:
                    raise UnreachableError(f"cannot find out how the game deals its teams: {result.end.detail}")
                raise InputError(
                    f"on the seed {result.seed} the game dealt {dealt} sides and not {count}, "
                    f"and ended as {result.end}. If their number varies, use --tables mixed"
                )
            results[index] = result
        return list(map(self._deal_in, results))

    def _deal_in(self, result: TrialResult) -> Deal:
        """Returns the deal that a played game shows. The sides are in the order of their teams' names."""
        seats = list(map(result.actor, self._seats))
        fixed = {seat.name: str(seat.team) for seat in seats if seat.team in self._fixed_teams}
        sides = sorted(sides_of(seat for seat in seats if seat.name not in fixed), key=lambda side: side[0].team or "")
        return Deal([[seat.name for seat in side] for side in sides], fixed)

    def _shows_contest(self, result: TrialResult) -> bool:
        """Returns whether one game shows that the seats play against each other. Raises if it cannot tell."""
        outcomes = {result.actor(name).outcome for name in self._seats}
        share_return = len({result.actor(name).total_reward for name in self._seats}) == 1
        has_teams = 1 < len(self._deal_in(result).sides) < len(self._seats)
        has_rival_outcomes = result.end.reason == "completed" and (len(outcomes) > 1 or Outcome.DRAW in outcomes)
        # A Cogment environment, which is unseeded, has no way to declare outcomes, so its returns must tell.
        has_rival_returns = wire_of(result).unseeded and result.end.ok and not share_return
        if wire_of(result).competitive or has_teams or has_rival_outcomes or has_rival_returns:
            return True
        if result.end.reason == "unreachable":
            raise UnreachableError(result.end.detail)
        if not (result.end.reason == "completed" or (result.end.reason == "truncated" and share_return)):
            raise InputError(
                f"a game of random actors ended as {result.end}. Say which it is: --versus or --cooperative"
            )
        return False

    async def _play(self, games: Sequence[TrialParams], steps: int) -> list[TrialResult]:
        """Plays each game between random actors for at most `steps` steps, and returns the results in order."""
        if not games:
            return []
        await self._check_replayable("declare `deals_teams = False` on it, or if it does deal teams use --tables mixed")
        ids = list(new_ids(len(games)))
        trials = (_at_random(game, steps).replace(id=trial_id) for game, trial_id in zip(games, ids, strict=True))
        async with self._scratch() as client, aclosing(client.run(trials, concurrency=_AT_ONCE)) as results:
            by_id = {result.id: result async for result in results}
            if self.has_dialled_in:  # then they were played in the user's own store
                await client.delete(*by_id)
        if len(by_id) < len(ids):  # a permanent outage stops a run before all of its trials are played
            for result in by_id.values():
                if result.end.permanent:
                    raise UnreachableError(result.end.detail)
        return [by_id[trial_id] for trial_id in ids]

    async def _check_replayable(self, remedy: str) -> None:
        """Refuses a game that is not replayable, since playing it only to look may have side effects."""
        connection = self._scratch() if self.has_dialled_in else nullcontext()
        async with connection as client:
            game = await Declarations(client).of_game(self._params.environment)
        if game.unreplayable:
            raise InputError(f"the game is not replayable, so no games are played to find out what it is: {remedy}")

    def _scratch(self) -> Connection:
        """Returns a connection for games that are not kept: to a temporary store, if the game can be reached there."""
        if self._orchestrator and self.has_dialled_in:
            return connect(self._orchestrator)
        return embedded(store=":memory:")


def _at_random(params: TrialParams, steps: int) -> TrialParams:
    """Returns the game with a random actor in every seat, and a step limit."""
    actors = ["random"] * len(params.actors)
    return params.with_actors(*actors).replace(id=None, max_steps=steps, properties={})
