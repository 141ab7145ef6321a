"""Accepted moves as conversations, for supervised tuning."""

from collections import defaultdict
from collections.abc import AsyncGenerator, Collection, Iterator
from contextlib import aclosing
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

from trialyard import pb
from trialyard.agents.backends.completion import Completion, is_models_note
from trialyard.agents.text.conversation import Chat, Conversation
from trialyard.agents.text.prompts import DEFAULT_SYSTEM, question, system_prompt, write_move
from trialyard.client.client import Client, session_of
from trialyard.client.history import Parts, legal_actions_in
from trialyard.client.results import ActorResult, TrialResult
from trialyard.datasets.decisions import Decision, aids_of, context_of, decisions_in
from trialyard.datasets.model_turns import ModelTurn, model_turns
from trialyard.datasets.reading import TrialReading
from trialyard.datasets.rows import origin
from trialyard.datasets.selection import Selection
from trialyard.errors import Error
from trialyard.record.transitions import ACTOR, DEFAULT, GIVEN
from trialyard.replay.replayer import DivergenceError, Replayer
from trialyard.training.episode import ACTOR_NAMES

IN_OUR_WORDS = "in our words"  # the form of a reply that no model gave


@dataclass
class Example:
    decision: Decision
    prompt: Chat
    reply: dict[str, Any]
    tools: list[dict[str, Any]]
    bad_messages: list[int]
    reward: float


def as_chat(example: Example, *, metadata: bool) -> dict[str, Any]:
    """A trainer may learn from every assistant's message in it, so it has only the actor's own accepted ones."""
    return {"messages": [*_without(example.prompt, example.bad_messages), example.reply], **_rest(example, metadata)}


def as_prompt_completion(example: Example, *, metadata: bool) -> dict[str, Any]:
    return {"prompt": example.prompt, "completion": [example.reply], **_rest(example, metadata)}


def _rest(example: Example, metadata: bool) -> dict[str, Any]:
    decision, tools = example.decision, {"tools": example.tools} if example.tools else {}
    about = (
        {**origin(decision.trial, decision.actor), "tick": decision.tick, "reward": example.reward} if metadata else {}
    )
    return {**tools, **about}


def _without(prompt: Chat, replies: list[int]) -> Chat:
    """Their tools' results go too. The user's messages around one are joined, as templates want roles to alternate."""
    kept, is_dropping = Chat(), False
    for place, message in enumerate(prompt):
        if place in replies or (is_dropping and message["role"] == "tool"):
            is_dropping = True
            continue
        if is_dropping and message["role"] == kept[-1]["role"] == "user":
            earlier, content = kept.pop()["content"], message["content"]
            joined = (
                f"{earlier}\n\n{content}" if isinstance(content, str) else [{"type": "text", "text": earlier}, *content]
            )
            message = {"role": "user", "content": joined}
        kept.append(message)
        is_dropping = False
    return kept


async def _decisions(record: Parts, trial: TrialResult, actors: list[ActorResult]) -> AsyncGenerator[Decision, None]:
    """Yields a fork's inherited decisions too, since they have the opening views."""
    reading = TrialReading(trial, actors, Selection(), with_inherited=True)
    async with aclosing(reading.of_parts(record)) as stretches:
        async for stretch in stretches:
            for decision in decisions_in(stretch):
                yield decision


def _is_inherited(decision: Decision) -> bool:
    return decision.tick < (decision.trial.fork_tick or 0)


async def examples_in(
    client: Client, replayer: Replayer, trial: TrialResult, actors: list[ActorResult], *, with_given: bool = False
) -> AsyncGenerator[Example, None]:
    """Yields the moves that these actors chose, and if `with_given`, those that a fork was given for them.

    The record has text views only for seats that used them. For the others, the trial is replayed.
    """
    session = session_of(client)
    wanted = (ACTOR, GIVEN) if with_given else (ACTOR,)
    has_models = False
    has_others = False
    has_views = True
    async with aclosing(_decisions(session.record(trial.id), trial, actors)) as found:
        async for one in found:
            if is_models_note(one.note):
                has_models = True
            elif one.played_by != DEFAULT:
                has_others |= one.played_by in wanted and not _is_inherited(one)
                has_views &= aids_of(one).HasField("text") and aids_of(one).HasField("legal_actions")
    is_complete = has_views or not has_others
    own = defaultdict[tuple[str, int], list[ModelTurn]](list)
    for name, turns in (await model_turns(session.record(trial.id), trial, actors)).items() if has_models else ():
        for turn in turns:
            own[name, turn.tick].append(turn)
    record = session.record(trial.id) if is_complete else replayer.replay(trial, pb.Uses(text=True, legal_actions=True))
    try:
        async with aclosing(_decisions(record, trial, actors)) as found:
            conversations = defaultdict[str, Conversation](lambda: Conversation(remembers=False))
            async for decision in found:
                name = decision.actor.name
                for example in _examples(decision, own.pop((name, decision.tick), []), conversations[name]):
                    if decision.played_by in wanted:
                        yield example
    except DivergenceError as error:
        raise Error(f"the text views of trial '{trial.id}' cannot be made again, since {error}") from None


async def other_moves(
    client: Client, replayer: Replayer, trial: TrialResult, actors: list[ActorResult], ticks: Collection[int]
) -> list[tuple[str, ModelTurn]]:
    """Those at these ticks that no model chose, such as given ones, in a model's words. Each is with its seat."""
    async with aclosing(_decisions(session_of(client).record(trial.id), trial, actors)) as decisions:
        wanted = {
            (one.actor.name, one.tick)
            async for one in decisions
            if one.tick in ticks and not (_is_inherited(one) or one.played_by == DEFAULT or is_models_note(one.note))
        }
    if not (movers := [actor for actor in actors if actor.name in dict(wanted)]):
        return []
    async with aclosing(examples_in(client, replayer, trial, movers, with_given=True)) as examples:
        return [
            (one.decision.actor.name, _as_turn(one))
            async for one in examples
            if (one.decision.actor.name, one.decision.tick) in wanted
        ]


def _as_turn(example: Example) -> ModelTurn:
    completion = Completion(IN_OUR_WORDS, example.prompt, reply=example.reply["content"])
    return ModelTurn(example.decision.tick, completion, True, None, [], (str(example.decision.action), []))


def _examples(decision: Decision, turns: list[ModelTurn], conversation: Conversation) -> Iterator[Example]:
    """A later call of a reply has none, since it had no prompt of its own."""
    for turn in turns:
        if turn.is_accepted and (turn.is_move or turn.completion.only_talks):
            yield Example(
                decision,
                turn.completion.prompt,
                turn.message(),
                turn.completion.tools,
                turn.bad_messages,
                decision.reward if turn.is_move else 0.0,
            )
    if not is_models_note(decision.note):
        example = _in_a_models_words(decision, conversation)  # also of a rejected move, whose view may be the first
        if not (decision.rejected or _is_inherited(decision)):
            yield example


def _in_a_models_words(decision: Decision, conversation: Conversation) -> Example:
    """The same words as `llm:` would be asked in, so that a model tuned on them can take the seat."""
    actor_class, rules = context_of(decision)
    name = decision.actor.name
    aids = aids_of(decision)
    assert actor_class.action_space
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
    is_policys = isinstance(decision.note, dict) and decision.actor.implementation == ACTOR_NAMES["ansi"]
    said = (is_policys and decision.note.get("reply")) or write_move(actor_class.action_space, decision.action)
    conversation.begin_turn(turn, asked := question(turn))
    prompt = conversation.messages(system_prompt(DEFAULT_SYSTEM, seat), "", asked)
    return Example(decision, prompt, {"role": "assistant", "content": said}, [], [], decision.reward)
