"""Defines a model's turn, of which the exports for tuning are made, and the recorded answer that it comes from."""

from dataclasses import dataclass
from typing import Any

from trialyard.agents.backends.completion import GATEWAY, Completion, ToolCall
from trialyard.spec.spaces.space import Space

IGNORED = "it was not in the form that was asked for"
UNPLAYED = "the trial ended before it was played"


@dataclass
class ModelTurn:
    """A request to a model and its reply, with what came of the reply."""

    tick: int
    completion: Completion
    is_move: bool
    """Whether the reply was the move, and not a thought, a message or a reply in a wrong form that came before it."""
    problem: str | None
    """The reason that the reply was not accepted, if it was not."""
    bad_messages: list[int]
    """The places in the prompt of earlier replies that were not accepted, or that were another actor's moves."""
    effect: Any = None
    """A move's action as text, and the messages that were sent with it. Equal effects did the same thing."""
    reward: float = 0.0
    later_problem: str | None = None
    """The reason that a later call of the same reply was not accepted."""
    is_one_action: bool = False
    """Whether all the calls of the reply are one action, as in a conversation."""
    model: str = ""
    """The name of the model that was asked."""
    played_at: int | None = None
    """For a call through the gateway, the tick of the first move that the seat played after it."""
    takes_our_words: bool = False
    """Whether a move as `llm:` would write it is an answer to its prompt too."""

    @property
    def is_agents_own(self) -> bool:
        """Whether an agent wrote the request itself, and sent it through the gateway."""
        return self.completion.form == GATEWAY

    @property
    def is_accepted(self) -> bool:
        """Whether the reply's move or message was accepted.

        Calls that a server parsed can be told apart, so a later call's problem leaves the first call accepted. Calls in
        a text stand or fall together.
        """
        return self.problem is None and not (self.later_problem and not self.completion.tool_calls)

    @property
    def any_problem(self) -> str | None:
        """The reason that the reply, or any later call of it, was not accepted."""
        return self.problem or self.later_problem

    def message(self, *, whole: bool = False) -> dict[str, Any]:
        """Returns the reply as an assistant's message.

        Unless `whole`, it has only the first of its calls that make moves, since later ones may have been rejected.
        """
        completion = self.completion
        calls = completion.tool_calls
        if self.is_move and not (whole or self.is_one_action):
            moves = [call for call in calls if call.name != completion.message_tool]
            calls = [call for call in calls if not any(call is later for later in moves[1:])]
        return as_message(completion, calls)


def as_message(completion: Completion, calls: list[ToolCall]) -> dict[str, Any]:
    """Returns a reply as an assistant's message, with these of its calls."""
    message: dict[str, Any] = {"role": "assistant", "content": completion.reply}
    if completion.reasoning:
        message["reasoning_content"] = completion.reasoning
    if calls:
        message["tool_calls"] = [
            {
                "id": f"reply{index:04}",
                "type": "function",
                "function": {"name": call.name, "arguments": call.arguments},
            }
            for index, call in enumerate(calls)
        ]
    return message


def failure_in(action: Any, space: Space | None) -> str:
    """Returns what went wrong if an action is the reply with which a task's agent has failed, and otherwise ""."""
    is_reply = space is not None and space.tools is not None and isinstance(action, dict)
    return action.get("failure", "") if is_reply else ""


@dataclass
class Answer:
    """Something that the record has of a seat at one tick: a move, an unreadable attempt, or only a note."""

    tick: int
    note: Any
    problem: str | None = None
    effect: Any = None
    """The move's effect, as in a `ModelTurn`. It is None unless the answer is a move."""
    is_unfinished: bool = False
    """Whether its turn ran out, so that only its note was recorded."""
    action: Any = None
    """The move, decoded."""
    payload: bytes | None = None
    """The move as it was recorded."""
    text: str = ""
    """What an unreadable attempt said."""

    @property
    def unsent(self) -> str | None:
        """The reason that a message of a model's answer could not be sent, if one could not."""
        return next(iter(self.note.get("unsent", ())), None)
