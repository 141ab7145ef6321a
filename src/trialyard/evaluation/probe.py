"""Finds out what kind of game it is, and how it deals its teams, from games between random actors that are not kept."""

from collections.abc import AsyncIterator, Sequence
from contextlib import aclosing, asynccontextmanager

from trialyard.client.client import Client
from trialyard.client.results import TrialResult, wire_of
from trialyard.core.outcomes import sides_of
from trialyard.errors import InputError, UnreachableError
from trialyard.evaluation.plan import Sides
from trialyard.identifiers import new_ids
from trialyard.launch.connection import embedded
from trialyard.launch.targets import players
from trialyard.spec.params import TrialParams
from trialyard.spec.participants import is_local
from trialyard.values import EndReason, Outcome

_STEPS, _GAMES, _AT_ONCE = 500, 16, 64


class Probe:
    def __init__(self, params: TrialParams, client: Client) -> None:
        """`client` is the run's own, which is used only for an environment that has dialled in to it."""
        self._params, self._client, self._seats = params, client, players(params)
        self._has_dialled_in = not (params.environment.endpoint or is_local(params.environment))
        self.games: list[TrialResult] = []
        """The whole ones that it has played."""

    async def is_versus(self) -> bool:
        """Whether the game has winners and losers."""
        if self._has_dialled_in:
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
            if len(self._seats) > 2 and not any(
                actor.team for actor in result.actors
            ):  # it may have teams all the same
                self.games += [one async for one in client.run(trials)]
        return True

    async def dealt_sides(self) -> int | None:
        """How many sides there are, if the game deals teams of its own."""
        (result,) = self.games[-1:] or await self._play([self._params.replace(seed=0)], 1)
        if result.end.reason == EndReason.UNREACHABLE and not result.ticks:
            raise UnreachableError(f"cannot find out whether the game deals teams: {result.end.detail}")
        declared = {actor.name: actor.team or None for actor in self._params.actors}
        is_dealt = any(actor.team != declared[actor.name] for actor in result.actors)
        return len(self._sides_in(result)) if is_dealt else None

    async def deals(self, games: Sequence[TrialParams], count: int) -> list[Sides]:
        """The `count` sides of each seeded game. Most games deal at once, and only the others are played on."""
        results = await self._play(games, 1)
        late = [index for index, result in enumerate(results) if len(self._sides_in(result)) != count]
        for index, result in zip(late, await self._play([games[index] for index in late], _STEPS), strict=True):
            if (found := len(self._sides_in(result))) != count:
                if result.end.reason == EndReason.UNREACHABLE:
                    raise UnreachableError(f"cannot find out how the game deals its teams: {result.end.detail}")
                raise InputError(
                    f"on the seed {result.seed} the game dealt {found} sides and not {count}, "
                    f"and ended as {result.end}. If their number varies, use --tables mixed"
                )
            results[index] = result
        return list(map(self._sides_in, results))

    def _sides_in(self, result: TrialResult) -> Sides:
        sides = sides_of(map(result.actor, self._seats))
        return [[actor.name for actor in side] for side in sorted(sides, key=lambda side: side[0].team or "")]

    def _shows_contest(self, result: TrialResult) -> bool:
        outcomes = {result.actor(name).outcome for name in self._seats}
        shared = len({result.actor(name).total_reward for name in self._seats}) == 1
        # A Cogment environment has no way to declare outcomes, so its returns must tell.
        if (
            wire_of(result).competitive
            or 1 < len(self._sides_in(result)) < len(self._seats)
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
        ids = list(new_ids(len(games)))
        trials = (_at_random(game, steps).replace(id=one) for game, one in zip(games, ids, strict=True))
        async with self._scratch() as client, aclosing(client.run(trials, concurrency=_AT_ONCE)) as results:
            found = {result.id: result async for result in results}
            if self._has_dialled_in:
                await client.delete(*found)
        for result in found.values() if len(found) < len(ids) else ():
            if result.end.permanent:
                raise UnreachableError(result.end.detail)
        return [found[one] for one in ids]

    @asynccontextmanager
    async def _scratch(self) -> AsyncIterator[Client]:
        if self._has_dialled_in:
            yield self._client
        else:
            async with embedded(store=":memory:") as client:
                yield client


def _at_random(params: TrialParams, steps: int) -> TrialParams:
    return params.with_actors(*["random"] * len(params.actors)).replace(id=None, max_steps=steps, properties={})
