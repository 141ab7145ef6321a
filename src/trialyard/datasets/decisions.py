"""A trial as decisions: each is one action of one actor, with what came of it before its next turn."""

from collections.abc import AsyncGenerator, Generator, Mapping
from contextlib import aclosing
from dataclasses import dataclass, field
from typing import Any

from trialyard.client.blocking import iterate
from trialyard.client.client import Client
from trialyard.client.history import Invalid, Tick, read_ticks
from trialyard.client.results import ActorResult, TrialResult
from trialyard.errors import InputError, choose_from
from trialyard.launch.connection import connection_to
from trialyard.launch.orchestrator import Store
from trialyard.spec.spec import ActorClass
from trialyard.values import OWN_FAULTS, EndReason, Outcome


@dataclass(slots=True)
class Decision:
    trial: TrialResult
    actor: ActorResult
    _actor_class: ActorClass
    tick: int
    observation: Any
    action: Any
    note: Any
    rejected: str | None
    reward: float = 0.0
    """All that the actor earned from this action until its next turn."""
    next_observation: Any = None
    terminated: bool = False
    truncated: bool = False
    _tick: Tick | None = field(default=None, repr=False, compare=False)
    _rules: str = field(default="", repr=False, compare=False)


@dataclass(frozen=True)
class Selection:
    run: str | None = None
    game: str | None = None
    actor: str | None = None
    """A label, an implementation or a seat's name."""
    outcome: str | None = None
    properties: Mapping[str, str] | None = None
    live: bool = False

    async def trials(self, client: Client) -> AsyncGenerator[tuple[TrialResult, list[ActorResult]], None]:
        if self.outcome is not None and self.outcome not in list(Outcome):
            raise InputError(f"unknown outcome '{self.outcome}'; {choose_from(self.outcome, Outcome)}")
        properties = {**(self.properties or {}), **({} if self.run is None else {"run": self.run})}
        async with aclosing(client.results(properties=properties, live=self.live)) as results:
            async for trial in results:
                actors = [
                    actor
                    for actor in trial.actors
                    if actor.answers
                    and self.actor in (None, actor.label, actor.implementation, actor.name)
                    and self.outcome in (None, actor.outcome)
                ]
                counts = trial.end.reason in (EndReason.COMPLETED, EndReason.TRUNCATED, *OWN_FAULTS)
                if not counts and "run_settings" in trial.properties:
                    continue  # an evaluation plays such a game again
                if actors and trial.ticks and self.game in (None, trial.environment):
                    yield trial, actors


async def decisions_in(
    ticks: AsyncGenerator[Tick, None], trial: TrialResult, actors: list[ActorResult]
) -> AsyncGenerator[Decision, None]:
    seen: dict[str, Any] = {}
    pending: dict[str, Decision] = {}
    rules = ""
    async with aclosing(ticks):
        async for tick in ticks:
            seen.update(tick.observations)
            rules = rules or tick.rules
            # An action at the last tick was never played, so the one before it is the last decision.
            for actor in actors if tick.tick < trial.ticks else ():
                name = actor.name
                if name in pending and (name in tick.actions or name in tick.absent):
                    pending[name].next_observation = seen[name]
                    yield pending.pop(name)
                if name in tick.actions and name not in tick.absent:
                    if isinstance(seen[name], Invalid) or isinstance(tick.actions[name], Invalid):
                        raise InputError(
                            f"trial '{trial.id}' has an invalid value at tick {tick.tick}: delete it or filter it out"
                        )
                    pending[name] = Decision(
                        trial, actor, tick._classes[name], tick.tick, seen[name], tick.actions[name],
                        tick.notes.get(name), tick.rejected.get(name), _tick=tick, _rules=rules,
                    )  # fmt: skip
                if name in pending:
                    pending[name].reward += tick.rewards.get(name, 0.0)
                    pending[name].terminated |= name in tick.finished
    for name, decision in pending.items():
        decision.next_observation = decision.observation if isinstance(seen[name], Invalid) else seen[name]
        decision.terminated |= trial.end.reason in (EndReason.COMPLETED, *OWN_FAULTS)
        decision.truncated = not decision.terminated
        yield decision


async def read_decisions(client: Client, selection: Selection) -> AsyncGenerator[Decision, None]:
    async with aclosing(selection.trials(client)) as trials:
        async for trial, actors in trials:
            async with aclosing(
                decisions_in(read_ticks(client._record(trial.id), promptly=True), trial, actors)
            ) as found:
                async for decision in found:
                    yield decision


def decisions(
    *,
    run: str | None = None,
    game: str | None = None,
    actor: str | None = None,
    outcome: str | None = None,
    properties: Mapping[str, str] | None = None,
    live: bool = False,
    store: Store = None,
    orchestrator: str | None = None,
) -> Generator[Decision, None, None]:
    """The decisions of the stored trials, oldest first; or if `live`, of each trial that ends from now on."""
    with connection_to(orchestrator, store, must_exist=not live) as client:
        yield from iterate(read_decisions(client._twin, Selection(run, game, actor, outcome, properties, live)))
