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

_STEPS, _GAMES, _AT_ONCE = 500, 16, 64
Sides = Sequence[Sequence[str]]
"""The seats of each."""


class Deal(NamedTuple):
    sides: Sides
    """The contested ones."""
    fixed: dict[str, str]
    """The team of each seat that is in a fixed one."""


class Probe:
    def __init__(
        self, params: TrialParams, seats: list[str], fixed_teams: Collection[str], orchestrator: str | None
    ) -> None:
        """`seats` are the contested ones. `orchestrator` is used only for an environment that has dialled in to it."""
        self._params = params
        self._seats = seats
        self._fixed_teams = fixed_teams
        self._orchestrator = orchestrator
        self.has_dialled_in = not (params.environment.endpoint or is_local(params.environment))
        self._sample: TrialResult | None = None
        self.games: list[TrialResult] = []
        """The whole ones that it has played."""

    async def is_versus(self) -> bool:
        """Returns whether the game has winners and losers."""
        await self._check_replayable("say whether the agents meet, with --versus or --cooperative")
        if self.has_dialled_in:
            raise InputError(
                "for an environment that has dialled in, say whether the agents meet: --versus or --cooperative"
            )
        async with embedded(store=":memory:") as client:
            trials = _at_random(self._params.replace(seed=0), _STEPS).series(_GAMES)
            for one in trials:
                self.games.append(result := await (await client.start(one)).result())
                if self._shows_contest(result):
                    break
            else:
                return False
            if len(self._seats) > 2 and not any(actor.team for actor in result.actors):  # it may have teams even so
                self.games += [one async for one in client.run(trials)]
        return True

    async def dealt_teams(self) -> set[str]:
        """Returns the teams that the game deals, if it deals any. Raises InputError if it was also given some."""
        if self._sample is None:
            (self._sample,) = self.games[-1:] or await self._play([self._params.replace(seed=0)], 1)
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
        return len(self._deal_in(self._sample).sides) if await self.dealt_teams() and self._sample else None

    async def deals(self, games: Sequence[TrialParams], count: int) -> list[Deal]:
        """Returns the `count` sides of each seeded game. Most games deal at once, and only the others are played on."""
        results = await self._play(games, 1)
        late = [index for index, result in enumerate(results) if len(self._deal_in(result).sides) != count]
        for index, result in zip(late, await self._play([games[index] for index in late], _STEPS), strict=True):
            if (found := len(self._deal_in(result).sides)) != count:
                if result.end.reason == EndReason.UNREACHABLE:
                    raise UnreachableError(f"cannot find out how the game deals its teams: {result.end.detail}")
                raise InputError(
                    f"on the seed {result.seed} the game dealt {found} sides and not {count}, "
                    f"and ended as {result.end}. If their number varies, use --tables mixed"
                )
            results[index] = result
        return list(map(self._deal_in, results))

    def _deal_in(self, result: TrialResult) -> Deal:
        seats = list(map(result.actor, self._seats))
        fixed = {seat.name: str(seat.team) for seat in seats if seat.team in self._fixed_teams}
        sides = sorted(sides_of(seat for seat in seats if seat.name not in fixed), key=lambda side: side[0].team or "")
        return Deal([[seat.name for seat in side] for side in sides], fixed)

    def _shows_contest(self, result: TrialResult) -> bool:
        outcomes = {result.actor(name).outcome for name in self._seats}
        shared = len({result.actor(name).total_reward for name in self._seats}) == 1
        # A Cogment environment has no way to declare outcomes, so its returns must tell.
        if (
            wire_of(result).competitive
            or 1 < len(self._deal_in(result).sides) < len(self._seats)
            or (wire_of(result).unseeded and result.end.ok and not shared)
            or (result.end.reason == "completed" and (len(outcomes) > 1 or Outcome.DRAW in outcomes))
        ):
            return True
        if result.end.reason == "unreachable":
            raise UnreachableError(result.end.detail)
        if not (result.end.reason == "completed" or (result.end.reason == "truncated" and shared)):
            raise InputError(
                f"a game of random actors ended as {result.end}. Say which it is: --versus or --cooperative"
            )
        return False

    async def _play(self, games: Sequence[TrialParams], steps: int) -> list[TrialResult]:
        if not games:
            return []
        await self._check_replayable("declare `deals_teams = False` on it, or if it does deal teams use --tables mixed")
        ids = list(new_ids(len(games)))
        trials = (_at_random(game, steps).replace(id=one) for game, one in zip(games, ids, strict=True))
        async with self._scratch() as client, aclosing(client.run(trials, concurrency=_AT_ONCE)) as results:
            found = {result.id: result async for result in results}
            if self.has_dialled_in:
                await client.delete(*found)
        for result in found.values() if len(found) < len(ids) else ():
            if result.end.permanent:
                raise UnreachableError(result.end.detail)
        return [found[one] for one in ids]

    async def _check_replayable(self, remedy: str) -> None:
        async with self._scratch() if self.has_dialled_in else nullcontext() as client:
            game = await Declarations(client).of_game(self._params.environment)
        if game.unreplayable:
            raise InputError(f"the game is not replayable, so no games are played to find out what it is: {remedy}")

    def _scratch(self) -> Connection:
        if self._orchestrator and self.has_dialled_in:
            return connect(self._orchestrator)
        return embedded(store=":memory:")


def _at_random(params: TrialParams, steps: int) -> TrialParams:
    return params.with_actors(*["random"] * len(params.actors)).replace(id=None, max_steps=steps, properties={})
