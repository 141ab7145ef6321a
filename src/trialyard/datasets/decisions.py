"""A trial as decisions: each is one action of one seat, with what came of it before its next."""

import json
from collections.abc import AsyncGenerator, Generator, Iterable, Iterator, Mapping
from contextlib import aclosing, closing
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from trialyard import pb
from trialyard.client.blocking import async_client_of, iterate
from trialyard.client.client import Client
from trialyard.client.history import as_feedback, read_note
from trialyard.client.results import ActorResult, TrialResult
from trialyard.datasets.cursors import with_cursors
from trialyard.datasets.reading import Stretch, read_stretches
from trialyard.datasets.selection import Selection, invalid_value
from trialyard.errors import ContractError
from trialyard.record.transitions import PlayedBy, Transitions
from trialyard.runtime.connection import connection_to
from trialyard.spec.spaces.data import read_dictionary
from trialyard.spec.spaces.space import decode_recorded_observation
from trialyard.spec.spec import ActorClass
from trialyard.store.location import Location
from trialyard.values import Feedback


@dataclass(slots=True)
class Decision:
    """One action that was played for a seat, and what came of it."""

    trial: TrialResult
    actor: ActorResult
    """The seat. Its actor chose the action only if `played_by` is "actor"."""
    _context: "Context" = field(repr=False, compare=False)
    _aids: bytes = field(repr=False, compare=False)
    tick: int
    played_by: PlayedBy
    """Who chose the action: "actor"; or "default" for its default action, or "given" for a move given to a fork."""
    observation: Any
    action: Any
    note: Any
    rejected: str | None
    reward: float
    """All that the seat earned from this action until its next."""
    next_observation: Any
    info: Mapping[str, Any]
    """Of the step that the action led to, with the actor's own info that came with `next_observation`."""
    feedback: Feedback | None = None
    """All that grades the seat from this tick until its next action."""
    terminated: bool = False
    truncated: bool = False
    cursor: str | None = field(default=None, compare=False)
    """Where a live reading goes on after this decision."""


class Context(NamedTuple):
    """What exports need to know about a decision's seat, beyond its public fields."""

    actor_class: ActorClass
    rules: str


def context_of(decision: Decision) -> Context:
    return decision._context


def aids_of(decision: Decision) -> pb.Aids:
    """Returns the aids of a decision's turn."""
    return pb.Aids.FromString(decision._aids)


def decisions_in(stretch: Stretch) -> Iterable[Decision]:
    """Yields each decision in the order in which it became complete: at its seat's next action, or else at the end."""
    seats = stretch.seats
    if len(seats) == 1:
        return _decisions_of(stretch, seats[0])
    order = []
    for place, own in enumerate(seats):
        order += [(tick, own.seat, place) for tick in own.ticks[1:]]
        order.append((stretch.trial.ticks, place, place) if own.next_tick is None else (own.next_tick, own.seat, place))
    order.sort()
    decisions = [_decisions_of(stretch, own) for own in seats]
    return (next(decisions[place]) for _, _, place in order)


def _decisions_of(stretch: Stretch, own: Transitions) -> Iterator[Decision]:
    trial = stretch.trial
    actor = trial.actors[own.seat]
    context = Context(stretch.seating.class_of(own.seat), stretch.rules)
    observations = context.actor_class.observation_space
    actions: Any = context.actor_class.action_space
    next_ticks = [*own.ticks[1:], own.next_tick or trial.ticks]
    seen = None
    for place, tick in enumerate(own.ticks):
        decoding_at = tick
        try:
            observation = seen if place else decode_recorded_observation(observations, own.observations[0])
            action = actions.decode_strictly(own.actions[place])
            decoding_at = next_ticks[place]
            seen = decode_recorded_observation(observations, own.observations[place + 1])
            info = json.loads(own.infos[place]) if own.infos[place] else {}
            if own.aids[place + 1] and (aids := pb.Aids.FromString(own.aids[place + 1])).HasField("info"):
                info.update(read_dictionary(aids.info))
        except ContractError as error:
            raise invalid_value(trial, f"at tick {decoding_at}", str(error)) from None
        decision = Decision(
            trial=trial,
            actor=actor,
            _context=context,
            _aids=own.aids[place],
            tick=tick,
            played_by=own.played_by(tick),
            observation=observation,
            action=action,
            note=read_note(own.notes[place]),
            rejected=own.rejections.get(tick),
            reward=own.rewards[place],
            next_observation=seen,
            info=info,
        )
        # As in a seat's result, feedback with no confidence at all is none.
        if (sources := own.feedback.get(tick)) and any(source.confidence for source in sources):
            decision.feedback = as_feedback(actor.name, tick, sorted(sources, key=lambda source: source.tick))
        if own.next_tick is None and tick == own.ticks[-1]:
            decision.terminated, decision.truncated = stretch.last_flags(own)
        yield decision


async def read_decisions(client: Client, selection: Selection) -> AsyncGenerator[Decision, None]:
    async with aclosing(read_stretches(client, selection, whole=False)) as groups:
        async for stretches in groups:
            for stretch in stretches:
                for decision in decisions_in(stretch):
                    yield decision


def decisions(
    *,
    run: str | None = None,
    game: str | None = None,
    actor: str | None = None,
    outcome: str | None = None,
    success: bool | None = None,
    properties: Mapping[str, str] | None = None,
    forfeit_reward: float | None = None,
    reviews: bool = False,
    live: bool = False,
    cursor: str | None = None,
    store: Location = None,
    orchestrator: str | None = None,
) -> Generator[Decision, None, None]:
    """Yields the decisions of the stored trials, oldest first; or if `live`, of each trial that ends from now on.

    A live decision has a `cursor`. Given one, this goes on after that decision, or with "start" from the first stored.
    """
    selection = Selection(
        run,
        game,
        actor,
        outcome,
        properties,
        success,
        live=live,
        cursor=cursor,
        forfeit_reward=forfeit_reward,
        reviews=reviews,
    )
    with (
        connection_to(orchestrator, store, must_exist=not live) as client,
        closing(iterate(read_stretches(async_client_of(client), selection, whole=False))) as groups,
    ):
        # Stretches cross between the threads, since a crossing costs far more than a decision.
        found = (decision for stretches in groups for stretch in stretches for decision in decisions_in(stretch))
        yield from with_cursors(found, cursor) if live else found
