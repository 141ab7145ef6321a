"""Finds the reply that an agent's move came from, among all the calls that the agent has made."""

import functools
import json
from collections.abc import Hashable
from dataclasses import dataclass, replace

from trialyard.agents.backends.completion import Completion, ToolCall
from trialyard.agents.llm.tools import Toolbox
from trialyard.agents.text.thoughts import without_thoughts
from trialyard.datasets.histories import in_one_order
from trialyard.datasets.tool_calls import read_arguments
from trialyard.datasets.turns import Answer, ModelTurn
from trialyard.errors import ContractError, InputError
from trialyard.spec.spaces.space import Space

_TALK = "message_"  # in the name of the tool with which a harness speaks to its user


@dataclass(eq=False)
class _Proposal:
    """Something in a reply that could be played: a call of one of the game's tools, or the reply's words."""

    turn: ModelTurn
    choice: Completion
    tool: str
    """The game's name for the tool, or "" for words."""
    content: Hashable


class MoveSources:
    """Follows one seat's replies and answers, in order.

    A move comes from the latest reply that has it. If none has, as when the agent reads moves out of code or prose, it
    comes from the last reply before it.
    """

    def __init__(self, space: Space) -> None:
        self._space = space
        self._unplayed: list[_Proposal] = []
        self._fresh: list[tuple[ModelTurn, list[Completion]]] = []  # the replies since the last answer
        self._last: ModelTurn | None = None  # the source of the last answer
        self._is_last_a_guess = False

    def add(self, turn: ModelTurn, choices: list[Completion]) -> None:
        """Notes a reply. If another of its `choices` is played, that one becomes the turn's completion."""
        self._fresh.append((turn, choices))
        for choice in reversed(choices):  # so that the first is found first
            proposed = map(self._read_call, choice.tool_calls) if choice.tool_calls else [("", _words(choice.reply))]
            self._unplayed += [_Proposal(turn, choice, *what) for what in proposed if what]

    def end_turn(self) -> ModelTurn | None:
        """Notes an answer that is no reply's move, and returns the last reply since the answer before, if any."""
        last = self._fresh[-1][0] if self._fresh else None
        self._fresh = []
        return last

    def of_move(self, answer: Answer) -> ModelTurn | None:
        """Returns the source of a harness's answer, or None if its own code must have chosen it."""
        proposal = self._proposal_for(answer)
        latest = self.end_turn()
        if proposal:
            proposal.turn.completion = proposal.choice
            self._unplayed = [
                other
                for other in self._unplayed
                if other is not proposal and (other.turn is not proposal.turn or other.choice is proposal.choice)
            ]
            self._last = proposal.turn
        else:  # a reply whose moves cannot be seen in it may have made several
            self._last = latest or (self._last if self._is_last_a_guess else None)
        self._is_last_a_guess = proposal is None
        return self._last

    def of_texts(self, texts: list[str]) -> list[ModelTurn | None]:
        """Returns the source of each text that a text actor's `ask` has returned for one answer."""
        fresh = self._fresh
        self._fresh = []
        self._unplayed = []
        sources: list[ModelTurn | None] = []
        for text in reversed(texts):
            if not fresh:
                sources.insert(0, None)
                continue
            _, place, _, choice = max(
                (_likeness(choice.reply, text), place, -number, choice)
                for place, (_, choices) in enumerate(fresh)
                for number, choice in enumerate(choices)
            )
            turn = fresh[place][0]
            turn.completion = choice
            sources.insert(0, turn)
            del fresh[place:]
        return sources

    def takes_our_words(self, completion: Completion) -> bool:
        """Returns whether a move as `llm:` would write it is an answer to the request of a reply that made a move."""
        if self._space.tools is None:
            return not completion.tool_calls and "<Action>" in completion.reply
        offered = {str(tool["function"].get("name")) for tool in completion.tools}
        # With a tool for talk, plain words end the conversation, where those of `llm:` go on with it.
        return offered >= set(self._names) and not any(_TALK in name for name in offered - set(self._names))

    def _proposal_for(self, answer: Answer) -> _Proposal | None:
        """Returns the latest proposal of an answer, or else a recent call of its tool, which the agent has amended."""
        tool, content = self._read_answer(answer)
        latest_first = self._unplayed[::-1]
        for proposal in latest_first:
            if proposal.content == content and tool in (None, proposal.tool):
                return proposal
        recent = {id(self._last), *(id(turn) for turn, _ in self._fresh)}
        calls = (proposal for proposal in latest_first if proposal.tool and id(proposal.turn) in recent)
        return next((proposal for proposal in calls if tool in (None, proposal.tool)), None)

    def _read_answer(self, answer: Answer) -> tuple[str | None, Hashable]:
        """Returns an answer's tool and content, as in a proposal. An ordinary game's move does not name its tool."""
        if answer.payload is None:
            name, _, arguments = answer.text.removesuffix(")").partition("(")
            return (name, in_one_order(arguments)) if name in self._names else ("", _words(answer.text))
        if self._space.tools is None or not isinstance(answer.action, dict):
            return None, answer.payload
        if calls := answer.action["calls"]:
            return calls[0]["name"], in_one_order(json.dumps(calls[0]["arguments"]))
        return "", _words(answer.action["text"])

    def _read_call(self, call: ToolCall) -> tuple[str, Hashable] | None:
        """Returns a call's tool and content, as in a proposal, or None if the tool is the agent's own."""
        # A client of MCP puts the server's name before a tool's.
        tool = max((name for name in self._names if call.name.endswith(name)), key=len, default="")
        if not tool:
            text = (read_arguments(call.arguments) or {}).get("text")
            return ("", _words(text)) if _TALK in call.name and isinstance(text, str) else None
        if self._space.tools is not None:
            return tool, in_one_order(call.arguments)
        try:
            return tool, self._space.encode(self._toolbox.action(replace(call, name=tool)))
        except (InputError, ContractError):  # it would be recorded as unreadable
            return tool, in_one_order(call.arguments)

    @functools.cached_property
    def _toolbox(self) -> Toolbox:
        return Toolbox(self._space)

    @functools.cached_property
    def _names(self) -> list[str]:
        """The names of the game's tools."""
        if self._space.tools is not None:
            return [tool["name"] for tool in self._space.tools]
        return [tool["function"]["name"] for tool in self._toolbox.definitions]


def _words(text: str) -> str:
    return without_thoughts(text).strip()


def _likeness(reply: str, text: str) -> int:
    """Returns 2 if a reply has just the words of a text, 1 if the words of either hold the other's, and else 0."""
    shorter, longer = sorted([_words(reply), _words(text)], key=len)
    return 2 if shorter == longer else int(bool(shorter) and shorter in longer)
