"""Writes seats' accepted moves as conversations, for supervised tuning."""

from collections import defaultdict
from collections.abc import AsyncGenerator, Collection, Iterator
from contextlib import aclosing
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any, NamedTuple

from trialyard import pb
from trialyard.agents.backends.completion import Completion, ToolCall, is_models_note
from trialyard.agents.text.conversation import Chat, Conversation
from trialyard.agents.text.prompts import DEFAULT_SYSTEM, question, system_prompt, write_move
from trialyard.agents.tool_loop import ToolLoop, as_completion
from trialyard.client.client import Client, session_of
from trialyard.client.history import Parts, legal_actions_in
from trialyard.client.notes import is_harness_note
from trialyard.client.results import ActorResult, TrialResult, simulated_seats
from trialyard.datasets.decisions import Decision, aids_of, context_of, decisions_in
from trialyard.datasets.model_turns import model_turns
from trialyard.datasets.reading import TrialReading
from trialyard.datasets.rows import origin
from trialyard.datasets.selection import Selection
from trialyard.datasets.tool_calls import joined
from trialyard.datasets.turns import ModelTurn, as_message, failure_in
from trialyard.errors import Error
from trialyard.record.transitions import ACTOR, DEFAULT, GIVEN
from trialyard.replay.replayer import DivergenceError, Replayer
from trialyard.spec.spaces.chat_space import write_call
from trialyard.training.episode import ACTOR_NAMES

IN_OUR_WORDS = "in our words"  # the form of a reply that no model gave


@dataclass
class Example:
    """A prompt and the accepted reply to it, from which one row for tuning is made."""

    decision: Decision
    prompt: Chat
    reply: dict[str, Any]
    tools: list[dict[str, Any]]
    bad_messages: list[int]
    """The places in the prompt of earlier replies that were not accepted, or that were another actor's moves."""
    reward: float
    turn: ModelTurn | None = None
    """The model's turn, unless the example is in our words."""

    @property
    def is_agents_own(self) -> bool:
        """Whether an agent wrote the request itself, and sent it through the gateway."""
        return self.turn is not None and self.turn.is_agents_own


def as_chat(example: Example, *, metadata: bool) -> dict[str, Any]:
    """Returns an example as a row of the format `chat`.

    A trainer may learn from every assistant's message in it, so it has only the actor's own accepted replies.
    """
    space = context_of(example.decision).actor_class.action_space
    keeps_results = example.is_agents_own or bool(space and space.tools is not None)
    history = _without(example.prompt, set(example.bad_messages), keeps_results=keeps_results)
    return {"messages": [*history, example.reply], **_other_columns(example, metadata)}


def as_prompt_completion(example: Example, *, metadata: bool) -> dict[str, Any]:
    """Returns an example as a row of the format `prompt-completion`, with the prompt as it was sent."""
    return {"prompt": example.prompt, "completion": [example.reply], **_other_columns(example, metadata)}


def _other_columns(example: Example, metadata: bool) -> dict[str, Any]:
    """Returns an example's tools if it has any, and with `metadata`, the columns that say where it comes from."""
    columns: dict[str, Any] = {}
    if example.tools:
        columns["tools"] = example.tools
    if metadata:
        decision = example.decision
        columns |= origin(decision.trial, decision.actor)
        columns["tick"] = example.turn.tick if example.turn else decision.tick
        columns["reward"] = example.reward
        if example.turn and example.is_agents_own:  # an agent may ask several
            columns["model"] = example.turn.model
    return columns


def _without(prompt: Chat, replies: Collection[int], *, keeps_results: bool) -> Chat:
    """Returns a prompt without the replies at these places, or the results of their tools.

    The user's messages around such a reply are joined, since templates want the roles to alternate. With
    `keeps_results`, the results become a user's message, since a conversation tells nothing twice.
    """
    kept = Chat()
    is_dropping = False
    calls: dict[str, Any] = {}  # those of the reply that is being dropped, by id
    for place, message in enumerate(prompt):
        is_its_result = is_dropping and message["role"] == "tool"
        if place in replies:
            calls = {call["id"]: call["function"] for call in message.get("tool_calls", ())}
        if place in replies or (is_its_result and not keeps_results):
            is_dropping = True
            continue
        if is_its_result:
            call = calls.get(str(message.get("tool_call_id")))
            heading = f"Result of {write_call(call)}:" if call else "Result:"
            message = {"role": "user", "content": joined([heading, message["content"]], "\n")}
        if is_dropping and kept and message["role"] == kept[-1]["role"] == "user":
            message = {"role": "user", "content": joined([kept.pop()["content"], message["content"]], "\n\n")}
        kept.append(message)
        is_dropping = is_its_result
    return kept


async def _decisions(record: Parts, trial: TrialResult, actors: list[ActorResult]) -> AsyncGenerator[Decision, None]:
    """Yields these actors' decisions, and a fork's inherited decisions too, since those have the opening views."""
    reading = TrialReading(trial, actors, Selection(), with_inherited=True)
    async with aclosing(reading.of_parts(record)) as stretches:
        async for stretch in stretches:
            for decision in decisions_in(stretch):
                yield decision


def _has_view(decision: Decision) -> bool:
    """Returns whether the record has all that a decision's prompt is written from."""
    if isinstance(_history_for(decision), _Loop):
        return True
    return aids_of(decision).HasField("text") and aids_of(decision).HasField("legal_actions")


def _is_inherited(decision: Decision) -> bool:
    return decision.tick < (decision.trial.fork_tick or 0)


def _may_be_scripted(decision: Decision) -> bool:
    """Returns whether a move was chosen, and its note leaves open that no model chose it. A harness may ask none."""
    return decision.played_by != DEFAULT and (is_harness_note(decision.note) or not is_models_note(decision.note))


class _Mover(NamedTuple):
    """Holds what the first pass over a record finds of a move that may have to be put into our words."""

    seat: str
    is_harness: bool
    is_wanted: bool
    has_view: bool


async def examples_in(
    client: Client, replayer: Replayer, trial: TrialResult, actors: list[ActorResult], *, with_given: bool = False
) -> AsyncGenerator[Example, None]:
    """Yields the moves that these actors chose, and if `with_given`, those that a fork was given for them.

    The record has text views only for seats that used them. For the others, the trial is replayed.
    """
    session = session_of(client)
    wanted = (ACTOR, GIVEN) if with_given else (ACTOR,)
    has_models = False
    movers: set[_Mover] = set()
    # A first pass finds out whether models or other actors moved, and whether the record has the others' views.
    async with aclosing(_decisions(session.record(trial.id), trial, actors)) as decisions:
        async for decision in decisions:
            has_models |= is_models_note(decision.note)
            if _may_be_scripted(decision):
                is_wanted = decision.played_by in wanted and not _is_inherited(decision)
                movers.add(_Mover(decision.actor.name, is_harness_note(decision.note), is_wanted, _has_view(decision)))
    by_seat = await model_turns(session.record(trial.id), trial, actors) if has_models else {}
    turns_at = defaultdict[tuple[str, int], list[ModelTurn]](list)  # by seat and tick
    for name, turns in by_seat.items():
        for turn in turns:
            turns_at[name, turn.played_at or turn.tick].append(turn)
    others = [mover for mover in movers if not (mover.is_harness and mover.seat in by_seat)]
    if any(mover.is_wanted for mover in others) and not all(mover.has_view for mover in others):
        record = replayer.replay(trial, pb.Uses(text=True, legal_actions=True))
    else:
        record = session.record(trial.id)
    try:
        async with aclosing(_decisions(record, trial, actors)) as decisions:
            conversations: dict[str, Conversation | _Loop] = {}
            async for decision in decisions:
                name = decision.actor.name
                if name not in conversations:
                    conversations[name] = _history_for(decision)
                is_models = name in by_seat if is_harness_note(decision.note) else is_models_note(decision.note)
                turns = turns_at.pop((name, decision.tick), [])
                for example in _examples(decision, turns, conversations[name], is_models=is_models):
                    if decision.played_by in wanted:
                        yield example
    except DivergenceError as error:
        raise Error(f"the text views of trial '{trial.id}' cannot be made again, since {error}") from None


async def other_moves(
    client: Client, replayer: Replayer, trial: TrialResult, actors: list[ActorResult], ticks: Collection[int]
) -> list[tuple[str, ModelTurn]]:
    """Returns the moves at these ticks that no model chose, such as given moves, as if a model had written them.

    Each comes after the name of its seat.
    """
    wanted = set()  # each move's seat and tick
    async with aclosing(_decisions(session_of(client).record(trial.id), trial, actors)) as decisions:
        async for decision in decisions:
            if decision.tick not in ticks or _is_inherited(decision):
                continue
            if _may_be_scripted(decision):
                wanted.add((decision.actor.name, decision.tick))
    names = {name for name, _ in wanted}
    movers = [actor for actor in actors if actor.name in names]
    if not movers:
        return []
    async with aclosing(examples_in(client, replayer, trial, movers, with_given=True)) as examples:
        return [
            (example.decision.actor.name, _as_turn(example))
            async for example in examples
            if not example.turn and (example.decision.actor.name, example.decision.tick) in wanted
        ]


class _Loop(ToolLoop):
    """The history that `llm:` would keep in a `ToolGame`, which also knows whether the actor chose each reply."""

    def __init__(self, tools: list[dict[str, Any]]) -> None:
        super().__init__(tools)
        self.are_own: list[bool] = []


def _history_for(decision: Decision) -> Conversation | _Loop:
    """Returns the empty history that `llm:` would keep in a decision's seat."""
    space = context_of(decision).actor_class.action_space
    return _Loop(space.tools) if space and space.tools is not None else Conversation(remembers=False)


def _as_turn(example: Example) -> ModelTurn:
    calls = [ToolCall(**call["function"]) for call in example.reply.get("tool_calls", ())]
    completion = Completion(
        IN_OUR_WORDS, example.prompt, example.tools, reply=example.reply["content"], tool_calls=calls
    )
    return ModelTurn(
        tick=example.decision.tick,
        completion=completion,
        is_move=True,
        problem=None,
        bad_messages=[],
        effect=(str(example.decision.action), []),
        is_one_action=True,
    )


def _examples(
    decision: Decision, turns: list[ModelTurn], conversation: Conversation | _Loop, *, is_models: bool
) -> Iterator[Example]:
    """Yields a decision's examples: a model's accepted moves and messages, or another actor's move in its words.

    A move that was a later call of a model's reply has no example, since it had no prompt of its own.
    """
    for turn in turns:
        if turn.is_accepted and (turn.is_move or turn.completion.only_talks or turn.is_agents_own):
            reward = decision.reward if turn.is_move else 0.0
            yield Example(
                decision=decision,
                prompt=turn.completion.prompt,
                reply=turn.message(),
                tools=turn.completion.tools,
                bad_messages=turn.bad_messages,
                reward=turn.reward if turn.is_agents_own else reward,
                turn=turn,
            )
    # The history must see even a move that is left out, since later prompts may hold its view.
    if isinstance(conversation, _Loop):
        example = _in_a_tool_loop(decision, conversation)
    elif not is_models:
        example = _in_a_models_words(decision, conversation)
    has_failed = failure_in(decision.action, context_of(decision).actor_class.action_space)
    if not (is_models or decision.rejected or has_failed or _is_inherited(decision)):
        yield example


def _in_a_tool_loop(decision: Decision, loop: _Loop) -> Example:
    """Returns a reply in a `ToolGame` with the request that `llm:` would have sent for it."""
    _, rules = context_of(decision)
    turn: Any = SimpleNamespace(observation=decision.observation, rejection=None)
    loop.hear(turn)
    request = loop.request("" if decision.actor.name in simulated_seats(decision.trial) else rules)
    completion = as_completion(decision.action)
    places = [place for place, message in enumerate(request["messages"]) if message["role"] == "assistant"]
    not_own = [place for place, is_own in zip(places, loop.are_own, strict=True) if not is_own]
    loop.add_reply(completion)
    loop.are_own.append(decision.played_by == ACTOR and not _is_inherited(decision))
    return Example(
        decision=decision,
        prompt=request["messages"],
        reply=as_message(completion, completion.tool_calls),
        tools=request.get("tools", []),
        bad_messages=not_own,
        reward=decision.reward,
    )


def _in_a_models_words(decision: Decision, conversation: Conversation) -> Example:
    """Returns a move with the prompt that `llm:` would be sent, so that a model tuned on it can take the seat."""
    actor_class, rules = context_of(decision)
    name = decision.actor.name
    aids = aids_of(decision)
    assert actor_class.action_space
    # These two stand in for a Seat and a Turn, with only the fields that prompts are written from.
    seat: Any = SimpleNamespace(
        name=name, rules=rules, action_space=actor_class.action_space, observation_space=actor_class.observation_space
    )
    turn: Any = SimpleNamespace(
        seat=seat,
        observation=decision.observation,
        rejection=None,
        text=aids.text if aids.HasField("text") else None,
        legal_actions=legal_actions_in(aids, actor_class) if aids.HasField("legal_actions") else None,
    )
    # The first release's TextEnv recorded the reply alone.
    is_text_envs = isinstance(decision.note, dict) and decision.actor.implementation == ACTOR_NAMES["ansi"]
    recorded = decision.note.get("reply") if is_text_envs else None
    said = recorded or write_move(actor_class.action_space, decision.action)
    asked = question(turn)
    conversation.begin_turn(turn, asked)
    return Example(
        decision=decision,
        prompt=conversation.messages(system_prompt(DEFAULT_SYSTEM, seat), "", asked),
        reply={"role": "assistant", "content": said},
        tools=[],
        bad_messages=[],
        reward=decision.reward,
    )
