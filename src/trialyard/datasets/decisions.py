"""A trial as decisions: each is one action of one actor, with what came of it before its next turn."""

from collections.abc import AsyncGenerator, Callable, Generator, Mapping
from contextlib import aclosing, closing
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar

from trialyard.client.blocking import async_client_of, iterate
from trialyard.client.client import Client, session_of
from trialyard.client.history import Invalid, Parts, Tick, classes_in, earned_after, forfeits_in, read_ticks
from trialyard.client.results import ActorResult, TrialResult
from trialyard.datasets.cursors import with_cursors
from trialyard.datasets.selection import Selection, invalid_value
from trialyard.errors import DamagedTrialError, NotFoundError
from trialyard.launch.connection import connection_to
from trialyard.spec.spec import ActorClass
from trialyard.store.location import Location
from trialyard.values import last_flags, stated_flags

Item = TypeVar("Item")


@dataclass(slots=True)
class Decision:
    trial: TrialResult
    actor: ActorResult
    _context: "Context" = field(repr=False, compare=False)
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
    info: Mapping[str, Any] = field(default_factory=dict)
    """Of the step that the action led to, with the actor's own info that came with `next_observation`."""
    cursor: str | None = field(default=None, compare=False)
    """Where a live reading goes on after this decision."""


class Context(NamedTuple):
    """What exports need to know about a decision, beyond its public fields."""

    actor_class: ActorClass
    tick: Tick
    rules: str


def context_of(decision: Decision) -> Context:
    return decision._context


async def decisions_in(
    record: Parts, trial: TrialResult, actors: list[ActorResult], *, inherited: bool = False
) -> AsyncGenerator[Decision, None]:
    """Yields the actors' decisions. Those that a fork has from its parent come only with `inherited`."""
    first_tick = 0 if inherited else trial.fork_tick or 0
    seen: dict[str, Any] = {}
    infos: dict[str, Any] = {}
    pending: dict[str, Decision] = {}  # each is held until it is known whether it was its actor's last
    complete: set[str] = set()  # those whose actor has had its next turn, and missed it
    stated: dict[str, tuple[bool, bool]] = {}
    rules = ""

    def finish(name: str, tick: int) -> None:
        decision = pending[name]
        decision.next_observation = _valid(seen[name], trial, tick)
        if own := infos.get(name):
            decision.info = {**decision.info, **_valid(own, trial, tick)}

    async with aclosing(read_ticks(record, promptly=True, with_feedback=False)) as ticks:
        async for tick in ticks:
            seen.update(tick.observations)
            if infos or tick.infos:
                infos = {name: own for name, own in infos.items() if name not in tick.observations} | tick.infos
            rules, (rewards, info) = rules or tick.rules, earned_after(tick)
            # An action at the last tick was never played, so the one before it is the last decision.
            for actor in actors if first_tick <= tick.tick < trial.ticks else ():
                name = actor.name
                if name in pending and name not in complete and (name in tick.actions or name in tick.absent):
                    finish(name, tick.tick)
                    complete.add(name)
                if name in tick.actions and name not in tick.absent:
                    if name in pending:
                        complete.remove(name)
                        yield pending[name]
                    observation, action = (_valid(one, trial, tick.tick) for one in (seen[name], tick.actions[name]))
                    pending[name] = Decision(
                        trial, actor, Context(classes_in(tick)[name], tick, rules), tick.tick, observation, action,
                        tick.notes.get(name), tick.rejected.get(name), info=info,
                    )  # fmt: skip
                if name in pending:
                    pending[name].reward += 0.0 if name in complete else rewards.get(name, 0.0)
                    if flags := stated_flags(
                        finished=name in tick.finished,
                        terminated=name in tick.terminated,
                        truncated=name in tick.truncated,
                    ):
                        stated.setdefault(name, flags)
            for name, reward in forfeits_in(tick).items():
                if name in pending:
                    pending[name].reward += reward
    for name, decision in pending.items():
        if name not in complete:
            finish(name, trial.ticks)
        end = decision.actor.dropped or trial.end
        decision.terminated, decision.truncated = stated.get(name) or last_flags(end.reason)
        yield decision


def _valid(value: Any, trial: TrialResult, tick: int) -> Any:
    if isinstance(value, Invalid):
        raise invalid_value(trial, f"at tick {tick}", value.problem)
    return value


def read_decisions(client: Client, selection: Selection) -> AsyncGenerator[Decision, None]:
    return read_trials(
        client, selection, lambda trial, actors: decisions_in(selection.record(client, trial), trial, actors)
    )


async def read_trials(
    client: Client, selection: Selection, read: Callable[[TrialResult, list[ActorResult]], AsyncGenerator[Item, None]]
) -> AsyncGenerator[Item, None]:
    """A damaged trial is left out and named. If some of it was given out already, DamagedTrialError is raised."""
    async with aclosing(selection.trials(client)) as trials:
        async for trial, actors in trials:
            has_begun = False
            try:
                async with aclosing(read(trial, actors)) as found:
                    async for item in found:
                        has_begun = True
                        yield item
            except NotFoundError as error:
                selection.pass_over(error)
            except DamagedTrialError:
                session_of(client).report_damage(trial.id)
                selection.damaged.add(trial.id)
                if has_begun:
                    raise


def decisions(
    *,
    run: str | None = None,
    game: str | None = None,
    actor: str | None = None,
    outcome: str | None = None,
    success: bool | None = None,
    properties: Mapping[str, str] | None = None,
    forfeit_reward: float | None = None,
    live: bool = False,
    cursor: str | None = None,
    store: Location = None,
    orchestrator: str | None = None,
) -> Generator[Decision, None, None]:
    """Yields the decisions of the stored trials, oldest first; or if `live`, of each trial that ends from now on.

    A live decision has a `cursor`. Given one, this goes on after that decision, or with "start" from the first stored.
    """
    selection = Selection(
        run, game, actor, outcome, properties, success, live=live, cursor=cursor, forfeit_reward=forfeit_reward
    )
    with (
        connection_to(orchestrator, store, must_exist=not live) as client,
        closing(iterate(read_decisions(async_client_of(client), selection))) as found,
    ):
        yield from with_cursors(found, cursor) if live else found
