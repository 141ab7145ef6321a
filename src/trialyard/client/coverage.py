"""Says which of a run's actors the cost limit or the cache does not cover.

An actor's name may show that before anything is played. Otherwise its usage does, in the first trial in which it has a
turn. A run is refused only if the names show that no actor can be covered.
"""

import logging
import os
from collections.abc import AsyncGenerator, Iterable, Iterator, Mapping, Sequence
from contextlib import aclosing

from trialyard.client.results import ActorResult, TrialInfo, TrialResult, fault_of, wire_of
from trialyard.client.session import Play
from trialyard.core.participants import GUEST, OPEN_SEAT
from trialyard.cost.budgets import COST, is_unpriced
from trialyard.cost.caching import CACHE_HITS, CACHE_VARIABLE, is_cache_demanded
from trialyard.errors import InputError
from trialyard.spec.notation import HARNESS
from trialyard.spec.params import TrialParams
from trialyard.spec.participants import ActorParams, is_local, name_of

log = logging.getLogger("trialyard.client")

FREE_ACTORS = ("random", "human", "minimax", "hanoi-solver", "werewolf-scripted", "Person")
"""The bundled actors that ask no model. The last is a person on the page."""
_URLS = ("http://", "https://", "a2a:")
_MODELS = ("llm:", "react:")
_TO_GATEWAY = {
    True: "have the program send its requests to OPENAI_BASE_URL or ANTHROPIC_BASE_URL",
    False: "send its requests to the base_url that a ty.Harness or a ty.TextActor is given",
}


class _Guard:
    """Follows which agents one of the two guards covers. A subclass is the cost limit, or the cache."""

    name: str

    def __init__(self) -> None:
        self.cautions: list[str] = []
        self._settled: set[str] = set()  # the labels, and the implementations, of which no more need be said

    def foresee(self, actors: Iterable[ActorParams], *, may_refuse: bool) -> None:
        """Notes the actors that cannot be covered. With `may_refuse`, raises InputError if no actor can be."""
        may_cover = False
        for actor in actors:
            implementation = name_of(actor.implementation)
            if _is_free(implementation):
                continue
            gap = self._gap_in(actor)
            may_cover |= not gap
            if gap:
                self._note(actor.label or implementation, gap)
                self._settled.add(implementation)
        if may_refuse and self.cautions and not may_cover:
            raise InputError(f"{self.cautions[0]} It covers no actor of this run, so leave it out")

    def note_covered(self, trial: TrialInfo) -> None:
        """Notes the agents whose usage in a trial shows that they are covered."""
        self._settled.update(actor.label for actor in trial.actors if self._shows_cover(actor.usage))

    def note_uncovered(self, result: TrialResult) -> None:
        """Notes the agents that have had a turn in a trial, and have never shown that they are covered."""
        for actor in _with_turns(result):
            if not (actor.implementation in self._settled or _is_free(actor.implementation)):
                self._note(actor.label, self._gap_of(actor.implementation))

    def _note(self, label: str, gap: str) -> None:
        if label not in self._settled:
            self._settled.add(label)
            self.cautions.append(f"{self.name} does not cover '{label}', {gap}.")

    def _gap_in(self, actor: ActorParams) -> str:
        """Returns why an actor is certain not to be covered and what to do, or "" if it may be covered."""
        implementation = name_of(actor.implementation)
        return self._gap_of(implementation) if implementation.startswith(_URLS) else ""

    def _gap_of(self, implementation: str) -> str:
        """Returns why an implementation has not been covered, and what to do."""
        raise NotImplementedError

    def _shows_cover(self, usage: Mapping[str, float]) -> bool:
        raise NotImplementedError


class _CostLimit(_Guard):
    name = "The cost limit"

    def _gap_of(self, implementation: str) -> str:
        if implementation.startswith(_URLS):
            return "whose own requests are not seen or counted: limit them at its provider, or seat it as a ty.Harness"
        if implementation.startswith(_MODELS):
            return "whose server has reported no tokens and no cost: limit its spending at its provider"
        remedy = _TO_GATEWAY[implementation.startswith(HARNESS)]
        if not implementation.startswith(HARNESS):
            remedy += ', or report usage={"cost": ...}'
        return f"which has played and reported no cost: if it pays for anything, {remedy}"

    def _shows_cover(self, usage: Mapping[str, float]) -> bool:
        return COST in usage or is_unpriced(usage)  # tokens with no price stop the run


class _Cache(_Guard):
    name = "The cache"

    def _gap_in(self, actor: ActorParams) -> str:
        implementation = name_of(actor.implementation)
        if not is_local(actor):  # with no name, it may be one of the free actors
            is_named = implementation and actor.endpoint != OPEN_SEAT
            return f"which runs in a service of its own: set {CACHE_VARIABLE} for that service" if is_named else ""
        if implementation.startswith(_MODELS) or "cache" in actor.options:  # it is covered, or the user has chosen
            self._settled.add(actor.label or implementation)
        return super()._gap_in(actor)

    def _gap_of(self, implementation: str) -> str:
        if implementation.startswith(_URLS):
            return "whose own requests are not seen: cache them in the agent, or seat it as a ty.Harness"
        remedy = _TO_GATEWAY[implementation.startswith(HARNESS)]
        elsewhere = f"If it runs in a service, set {CACHE_VARIABLE} there"
        return f"which has played and sent no request through it: if it asks a model, {remedy}. {elsewhere}"

    def _shows_cover(self, usage: Mapping[str, float]) -> bool:
        return CACHE_HITS in usage


class Coverage:
    """Warns of each of a run's agents that its cost limit or its cache does not cover, once for each."""

    def __init__(self, samples: Iterable[TrialParams], *, has_cost_limit: bool) -> None:
        """Warns of what is known already, from trials that have all of the run's actors between them.

        Raises InputError if the cost limit, or a cache that the command has asked for, can cover no actor.
        """
        actors = [actor for params in samples for actor in params.actors]
        self._guards: list[_Guard] = []
        self._said = set[str]()
        if has_cost_limit:
            self._guards.append(_CostLimit())
            self._guards[-1].foresee(actors, may_refuse=True)
        if os.environ.get(CACHE_VARIABLE):
            self._guards.append(_Cache())
            self._guards[-1].foresee(actors, may_refuse=is_cache_demanded.get())
        self._say()

    @property
    def is_needed(self) -> bool:
        """Whether the run has a cost limit or a cache."""
        return bool(self._guards)

    @property
    def cautions(self) -> list[str]:
        """All that has been said so far."""
        return [caution for guard in self._guards for caution in guard.cautions]

    @property
    def cache_cautions(self) -> list[str]:
        """All that has been said of the cache. Unlike the rest, it cannot be worked out again from stored trials."""
        return [caution for caution in self.cautions if caution.startswith(_Cache.name)]

    def see(self, result: TrialResult) -> None:
        """Warns of what a trial that has just been played shows."""
        for guard in self._guards:
            guard.note_covered(result)
            guard.note_uncovered(result)
        self._say()

    def watching(self, play: Play, earlier: Iterable[TrialInfo] = ()) -> Play:
        """Wraps `play`, so that each of its results is seen. `earlier` are the run's stored trials."""
        if not self.is_needed:
            return play
        stored = set[str]()  # these may have been played with no cache, so they can only show that an agent is covered
        for trial in earlier:
            stored.add(trial.id)
            for guard in self._guards:
                guard.note_covered(trial)

        async def play_and_see(trials: Iterable[TrialParams]) -> AsyncGenerator[TrialResult, None]:
            async with aclosing(play(trials)) as results:
                async for result in results:
                    if result.id not in stored:
                        self.see(result)
                    yield result

        return play_and_see

    def _say(self) -> None:
        for caution in self.cautions:
            if caution not in self._said:
                self._said.add(caution)
                log.warning("%s", caution)


def cost_cautions(results: Sequence[TrialResult]) -> list[str]:
    """Returns a sentence for each agent that has played under a cost limit, and has a cost in none of these trials."""
    limited = [result for result in results if wire_of(result).has_cost_limit]
    if not limited:
        return []
    guard = _CostLimit()
    for result in results:
        guard.note_covered(result)
    for result in limited:
        guard.note_uncovered(result)
    return guard.cautions


def is_about_coverage(caution: str) -> bool:
    """Returns whether a report's caution is one of those that a run gives as it goes."""
    return caution.startswith(tuple(f"{guard.name} does not cover " for guard in (_CostLimit, _Cache)))


def _is_free(implementation: str) -> bool:
    return implementation.removeprefix(f"{GUEST}:") in FREE_ACTORS


def _with_turns(result: TrialResult) -> Iterator[ActorResult]:
    """Yields the seats whose own actors had a turn. An observer's turns are the ticks of a game that was played out."""
    was_watched = result.ticks > (result.fork_tick or 0) and (result.end.ok or result.end.scored)
    for actor, wire in zip(result.actors, wire_of(result).actors, strict=True):
        if actor.observer:
            has_had_turn = was_watched and not actor.dropped
        else:
            has_had_turn = actor.answers > wire.inherited_answers or fault_of(result, actor) is not None
        if has_had_turn:
            yield actor
