"""Puts each kind of seat into an agent's terms: instructions, a prompt, tools and their results."""

import json
from typing import Any

import trialyard as ty
from trialyard.agents.backends.completion import ToolCall
from trialyard.agents.gateway.mcp_tools import ToolResult
from trialyard.agents.llm.tools import Toolbox, object_schema
from trialyard.agents.text import grading
from trialyard.agents.text.conversation import History
from trialyard.agents.text.prompts import DEFAULT_SYSTEM, situation, system_prompt
from trialyard.agents.text.replies import as_listed, read_move
from trialyard.agents.text.views import describe_observation, tools_of

_HOW_TO_PLAY = (
    "Play by calling a tool. Its result is what you see at your next turn, or why your move was rejected. "
    "Go on until a result says that the game is over."
)
_OUTCOMES = {ty.Outcome.WIN: " You won.", ty.Outcome.DRAW: " It is a draw.", ty.Outcome.LOSS: " You lost."}
_TEXT = object_schema({"text": {"type": "string"}}, ["text"])


class Seating:
    """The translation between one seat and its agent."""

    definitions: list[dict[str, Any]]
    """Each tool's `name`, `description` and `parameters`."""

    def see(self, turn: ty.Turn) -> None:
        """Notes a turn, whether or not it asks for an action."""

    def instructions(self) -> str:
        raise NotImplementedError

    def prompt(self, turn: ty.Turn) -> str:
        """Returns the text that the agent starts from, at this turn."""
        raise NotImplementedError

    def result(self, turn: ty.Turn) -> ToolResult:
        """Returns the result of the agent's last call, given the next turn at which it is asked."""
        raise NotImplementedError

    def last_result(self, turn: ty.Turn | None, outcome: ty.Outcome | None) -> ToolResult:
        """Returns the result of a call after which the game has ended, given the last view since that call."""
        view = f"{describe_observation(turn)}\n\n" if turn else ""
        return ToolResult(f"{view}The game is over.{_OUTCOMES.get(outcome, '') if outcome else ''}")

    def action(self, name: str, arguments: dict[str, Any], turn: ty.Turn) -> Any:
        """Returns the action of a call, or a `Said` for a message. Raises InputError with what the agent is told."""
        raise NotImplementedError

    def last_action(self, answer: str, turn: ty.Turn) -> Any:
        """Returns the action that the agent's answer stands for, or raises InputError."""
        raise NotImplementedError


class InGame(Seating):
    """A seat in an ordinary game, whose tools are its moves, as for `react:`."""

    def __init__(self, seat: ty.Seat, system: str | None, *, talks: bool) -> None:
        assert seat.action_space
        self._seat = seat
        self._system = DEFAULT_SYSTEM if system is None else system
        self._toolbox = Toolbox(seat.action_space, seat if talks else None)
        self._opening = History[None]()
        self.definitions = [tool["function"] for tool in self._toolbox.definitions]

    def see(self, turn: ty.Turn) -> None:
        self._opening.see(turn)

    def instructions(self) -> str:
        return f"{system_prompt(self._system, self._seat)}\n\n{_HOW_TO_PLAY}"

    def prompt(self, turn: ty.Turn) -> str:
        self._opening.note_opening(turn, situation(turn))
        return self._opening.reminded(situation(turn))

    def result(self, turn: ty.Turn) -> ToolResult:
        return ToolResult(situation(turn), is_error=bool(turn.rejection))

    def action(self, name: str, arguments: dict[str, Any], turn: ty.Turn) -> Any:
        action = self._toolbox.action(ToolCall(name, json.dumps(arguments)))
        return action if name == self._toolbox.message_tool else as_listed(action, turn)

    def last_action(self, answer: str, turn: ty.Turn) -> Any:
        return read_move(answer, turn, unclear=answer)  # as the move alone, since the agent is told of no tag


class InConversation(Seating):
    """A seat in a `ToolGame`. If the game has someone to talk to, there is a further tool for that."""

    def __init__(self, seat: ty.Seat, system: str | None) -> None:
        self._seat = seat
        self._system = system or ""
        self._brief = ""
        self._talk_tool = ""
        self.definitions = list(tools_of(seat) or [])
        classes = seat.spec.actor_classes
        spaces = {actor.name: classes[actor.actor_class].action_space for actor in seat.actors}
        others = [name for name, space in spaces.items() if space and name != seat.name]
        if others:
            self._talk_tool = f"message_{others[0]}"
            while any(tool["name"] == self._talk_tool for tool in self.definitions):
                self._talk_tool += "_"
            description = f"Say something to the {others[0]}. The result is the reply."
            self.definitions.append({"name": self._talk_tool, "description": description, "parameters": _TEXT})

    def see(self, turn: ty.Turn) -> None:
        self._brief = turn.observation.get("brief", self._brief)

    def instructions(self) -> str:
        how_to_talk = f"To be answered, use the tool {self._talk_tool}. Your final answer ends the conversation."
        parts = [self._system, self._seat.rules, self._brief, how_to_talk if self._talk_tool else ""]
        return "\n\n".join(filter(None, parts))

    def prompt(self, turn: ty.Turn) -> str:
        return self.result(turn).output

    def result(self, turn: ty.Turn) -> ToolResult:
        if turn.rejection:
            return ToolResult(f"Error: {turn.rejection}", is_error=True)
        results = turn.observation.get("results", ())
        parts = [*(result["output"] for result in results), turn.observation.get("text", "")]
        return ToolResult("\n\n".join(filter(None, parts)), any(result["is_error"] for result in results))

    def last_result(self, turn: ty.Turn | None, outcome: ty.Outcome | None) -> ToolResult:
        return self.result(turn) if turn else ToolResult("The conversation is over.")

    def action(self, name: str, arguments: dict[str, Any], turn: ty.Turn) -> Any:
        assert self._seat.action_space
        if not name or name != self._talk_tool:
            return self._seat.action_space.from_json({"calls": [{"name": name, "arguments": arguments}]})
        if not isinstance(arguments.get("text"), str):
            raise ty.InputError(f"{name} needs a text")
        return self._seat.action_space.from_json({"text": arguments["text"]})

    def last_action(self, answer: str, turn: ty.Turn) -> Any:
        return {"text": answer, "calls": [], **({"final": True} if self._talk_tool else {})}


class AsJudge(Seating):
    """A judge's seat. Its one tool takes the reply to a question, and its result is the next question."""

    def __init__(self, seat: ty.Seat, system: str | None, rubric: str | None) -> None:
        self._brief = f"{system or ''}\n\n{grading.brief(seat, rubric or grading.DEFAULT_RUBRIC)}".strip()
        description = "Give your grades, in the form that the question asks for. The result is the next question."
        self.definitions = [{"name": "grade", "description": description, "parameters": _TEXT}]
        self.question = ""
        """The question that the agent is to answer next."""

    def instructions(self) -> str:
        return f"{self._brief}\n\nAnswer each question with the tool grade, until a result says that the game is over."

    def prompt(self, turn: ty.Turn) -> str:
        return self.question

    def result(self, turn: ty.Turn) -> ToolResult:
        return ToolResult(self.question)

    def last_result(self, turn: ty.Turn | None, outcome: ty.Outcome | None) -> ToolResult:
        return super().last_result(None, None)

    def action(self, name: str, arguments: dict[str, Any], turn: ty.Turn) -> Any:
        return str(arguments.get("text", ""))

    def last_action(self, answer: str, turn: ty.Turn) -> Any:
        return answer
