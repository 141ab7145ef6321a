"""Reads trials as decisions. Each is one action of one seat, with what came of it before the seat's next action."""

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
from trialyard.datasets.reward_vectors import reward_vector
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
    """An action that was played for a seat, and what came of it. Trialyard makes it, and `ty.decisions` yields it.

    Attributes:
        trial: The result of the trial.
        actor: The result of the seat. Its actor chose the action only if `played_by` is "actor".
        tick: The tick at which the action was played.
        played_by: Who chose the action: "actor"; or "default" for the seat's default action, or "given" for a move that
            a fork was given.
        observation: What the seat saw, decoded.
        action: The action, decoded.
        note: The note that the actor gave with its action, or None.
        rejected: The environment's reason if it rejected the action, and else None.
        reward: All that the seat earned from this action until its next.
        next_observation: The observation of the seat's next decision, or else its last observation.
        info: The info of the step that the action led to, with the seat's own info that came with `next_observation`.
        feedback: All the feedback on the seat from this tick until its next action. None if there is none with any
            confidence.
        terminated: Whether this is the seat's last decision, and the game was completed, or the seat left it, or an
            actor's fault ended it. If the game said which of the two flags holds, that decides.
        truncated: Whether this is the seat's last decision, and the game was cut short.
        cursor: In a live reading, the place from which to go on after this decision. Otherwise None.
        reward_vector: What the seat earned on each objective from this action until its next, as the game's own array.
            None if the game gave no vector.
    """

    trial: TrialResult
    actor: ActorResult
    _context: "Context" = field(repr=False, compare=False)
    _aids: bytes = field(repr=False, compare=False)
    tick: int
    played_by: PlayedBy
    observation: Any
    action: Any
    note: Any
    rejected: str | None
    reward: float
    next_observation: Any
    info: Mapping[str, Any]
    feedback: Feedback | None = None
    terminated: bool = False
    truncated: bool = False
    cursor: str | None = field(default=None, compare=False)
    reward_vector: Any = field(default=None, compare=False)


class Context(NamedTuple):
    """The facts about a decision's seat that exports need, beyond the decision's public fields."""

    actor_class: ActorClass
    rules: str


def context_of(decision: Decision) -> Context:
    """Returns the actor class of a decision's seat, and its game's rules."""
    return decision._context


def aids_of(decision: Decision) -> pb.Aids:
    """Returns the aids of a decision's turn."""
    return pb.Aids.FromString(decision._aids)


def decisions_in(stretch: Stretch) -> Iterable[Decision]:
    """Yields each decision in the order in which it became complete: at its seat's next action, or else at the end."""
    seats = stretch.seats
    if len(seats) == 1:
        return _decisions_of(stretch, seats[0])
    # For each decision: the tick at which it became complete, what breaks a tie, and its seat's place in the stretch.
    order = []
    for place, transitions in enumerate(seats):
        order += [(tick, transitions.seat, place) for tick in transitions.ticks[1:]]
        if transitions.next_tick is None:
            order.append((stretch.trial.ticks, place, place))
        else:
            order.append((transitions.next_tick, transitions.seat, place))
    order.sort()
    decisions = [_decisions_of(stretch, transitions) for transitions in seats]
    return (next(decisions[place]) for _, _, place in order)


def _decisions_of(stretch: Stretch, own: Transitions) -> Iterator[Decision]:
    """Decodes one seat's transitions, and yields a decision for each."""
    trial = stretch.trial
    actor = trial.actors[own.seat]
    context = Context(stretch.seating.class_of(own.seat), stretch.seating.rules(stretch.rules))
    observations = context.actor_class.observation_space
    actions: Any = context.actor_class.action_space
    reward_space = context.actor_class.reward_space
    next_ticks = [*own.ticks[1:], own.next_tick or trial.ticks]
    next_observation = None  # it is decoded once, and serves as the following decision's observation
    for place, tick in enumerate(own.ticks):
        decoding_at = tick  # for an error
        try:
            observation = next_observation if place else decode_recorded_observation(observations, own.observations[0])
            action = actions.decode_strictly(own.actions[place])
            decoding_at = next_ticks[place]
            next_observation = decode_recorded_observation(observations, own.observations[place + 1])
            info = json.loads(own.infos[place]) if own.infos[place] else {}
            if own.aids[place + 1]:
                aids = pb.Aids.FromString(own.aids[place + 1])
                if aids.HasField("info"):
                    info.update(read_dictionary(aids.info))
            vector = reward_vector(own, place, reward_space) if reward_space else None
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
            next_observation=next_observation,
            info=info,
            reward_vector=vector,
        )
        # As in a seat's result, feedback with no confidence at all is none.
        sources = own.feedback.get(tick)
        if sources and any(source.confidence for source in sources):
            decision.feedback = as_feedback(actor.name, tick, sorted(sources, key=lambda source: source.tick))
        if own.next_tick is None and tick == own.ticks[-1]:
            decision.terminated, decision.truncated = stretch.last_flags(own)
        yield decision


async def read_decisions(client: Client, selection: Selection) -> AsyncGenerator[Decision, None]:
    """Yields the decisions of a selection's trials, on the client's own event loop."""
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
    """Reads the decisions of the stored trials, oldest first; or if `live`, of each trial that ends from now on.

    A trial must match all the filters that are given. By default none is. Of an evaluation, only the games that its
    report counts are read.

    Args:
        run: The name of the evaluation whose trials to read.
        game: The game's name, as `trialyard trials list` shows it.
        actor: The label, or else the implementation or name, of the seats to read.
        outcome: "win", "draw" or "loss", to read only the seats with that outcome.
        success: True or False, to read only the seats that succeeded or that failed, as an evaluation counts them.
        properties: The properties that a trial must have.
        forfeit_reward: What to add to the last reward of a seat that gave up or failed, in trials that did not say what
            that earns. By default nothing is added.
        reviews: Whether to read the forks of reviews too. The default is False.
        live: Whether to wait for trials to end, in place of reading the stored ones. The default is False.
        cursor: With `live`, a decision's `cursor` after which to go on, or "start" to begin with the first stored
            trial.
        store: The store's path. The default is TRIALYARD_STORE, or else `.trialyard/trials.db`.
        orchestrator: The HOST:PORT of an orchestrator to read from, in place of a store.

    Yields:
        A `ty.Decision` for each action that was played for a chosen seat.

    Raises:
        InputError: If an argument is invalid, or a record holds a value that is not in its space.
        NotFoundError: If a trial is deleted before it is read, unless the reading is live.
    """
    selection = Selection(
        run=run,
        game=game,
        actor=actor,
        outcome=outcome,
        properties=properties,
        success=success,
        live=live,
        cursor=cursor,
        forfeit_reward=forfeit_reward,
        reviews=reviews,
    )
    with (
        connection_to(orchestrator, store, must_exist=not live) as client,
        closing(iterate(read_stretches(async_client_of(client), selection, whole=False))) as groups,
    ):
        # Whole stretches come over from the client's thread, since a crossing costs far more than a decision does.
        found = (decision for stretches in groups for stretch in stretches for decision in decisions_in(stretch))
        yield from with_cursors(found, cursor) if live else found
