"""Lays a seat's prompts and replies out as one list of messages, in which each conversation stands in one piece."""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any

from trialyard.agents.text.conversation import Chat
from trialyard.datasets.histories import Prefix, gist
from trialyard.datasets.turns import ModelTurn


@dataclass
class Place:
    """Where a reply and its prompt stand among the messages."""

    prompt_start: int = 0
    message: int = 0
    repeated_as: int | None = None
    """The index among the repeats of the reply as later prompts have it, if that is not as the model gave it."""


@dataclass
class Layout:
    """The messages of a seat's turns, with a place for each turn."""

    messages: Chat = field(default_factory=list)
    repeats: Chat = field(default_factory=list)
    places: list[Place] = field(default_factory=list)


@dataclass(eq=False)
class _Conversation:
    """Prompts of which each goes on from the reply to the one before."""

    messages: Chat = field(default_factory=list)
    replies: list[tuple[ModelTurn, Place]] = field(default_factory=list)
    last_gist: Hashable = None


def lay_out(turns: Sequence[ModelTurn]) -> Layout:
    """Returns the turns' messages. A prompt that goes on from any conversation's last reply adds only what is new."""
    layout = Layout()
    prompts = Prefix()
    conversations: list[_Conversation] = []
    by_last_prompt = defaultdict[Prefix, list[_Conversation]](list)
    for turn in turns:
        prompt = turn.completion.prompt
        path = prompts.path(prompt)
        conversation = _take_continued(by_last_prompt, path)
        if conversation:
            _note_repeat(conversation, prompt[len(conversation.messages) - 1], layout.repeats)
        else:
            conversation = _Conversation()
            conversations.append(conversation)
        conversation.messages += [*prompt[len(conversation.messages) :], turn.message(whole=True)]
        conversation.last_gist = gist(conversation.messages[-1])
        layout.places.append(Place(message=len(prompt)))
        conversation.replies.append((turn, layout.places[-1]))
        by_last_prompt[path[-1]].append(conversation)
    for conversation in conversations:
        for _, place in conversation.replies:
            place.prompt_start = len(layout.messages)
            place.message += len(layout.messages)
        layout.messages += conversation.messages
    return layout


def _take_continued(by_last_prompt: dict[Prefix, list[_Conversation]], path: list[Prefix]) -> _Conversation | None:
    """Removes and returns the longest conversation that a prompt goes on from, or returns None."""
    for length in reversed(range(len(path) - 1)):
        waiting = by_last_prompt.get(path[length], [])
        for conversation in reversed(waiting):
            if _repeats_last_reply(path[length + 1], conversation):
                waiting.remove(conversation)
                return conversation
    return None


def _repeats_last_reply(prefix: Prefix, conversation: _Conversation) -> bool:
    """Returns whether the message that follows a conversation's last prompt stands for the reply to that."""
    turn, _ = conversation.replies[-1]
    if prefix.message["role"] != "assistant":
        return False
    if turn.is_agents_own:  # the agent may have chosen another reply to the same prompt
        return prefix.gist == conversation.last_gist
    return turn.is_one_action or _bare(prefix.message) == _bare(conversation.messages[-1])


def _note_repeat(conversation: _Conversation, sent: dict[str, Any], repeats: Chat) -> None:
    """Takes the form in which a later prompt has a conversation's last reply."""
    reply = conversation.messages[-1]
    # The results that follow name the calls by the ids that they have in the history.
    for call, repeated in zip(reply.get("tool_calls", ()), sent.get("tool_calls", ()), strict=False):
        call["id"] = repeated["id"]
    if sent != reply:
        _, place = conversation.replies[-1]
        place.repeated_as = len(repeats)
        repeats.append(sent)


def _bare(message: dict[str, Any]) -> dict[str, Any]:
    """Returns a message without its reasoning, which is not sent again with a reply's text."""
    return {key: value for key, value in message.items() if key != "reasoning_content"}
