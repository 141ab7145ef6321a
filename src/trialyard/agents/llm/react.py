"""`react:MODEL`: the model thinks, calls a tool, and is told the result."""

import json
import re
from collections import deque
from typing import Any

import trialyard as ty
from trialyard.agents.completion import Completion, ToolCall
from trialyard.agents.conversation import Chat
from trialyard.agents.llm.base import ModelActor
from trialyard.agents.llm.provider import Forms
from trialyard.agents.llm.tool_history import Call, ToolHistory
from trialyard.agents.llm.tools import Toolbox, calls_in_text
from trialyard.agents.llm.traits import STRIKES
from trialyard.agents.options import check_flags, check_number
from trialyard.agents.replies import as_listed, ask_for_move, read_move, situation, without_thoughts
from trialyard.agents.talk import Said, send_all, split_messages
from trialyard.agents.views import describe_observation

_OPENING = "Play by calling a tool. Its result is what you see next, or why your move was rejected."
_THINK = "Think briefly about what to do next. Do not call a tool yet."
_CALL = "Now call a tool to make your move."
_CAP = re.compile(r"max_(completion_|output_)?tokens")
_FORCED, _UNFORCED = "tools", "tools, unforced"


class ReActActor(ModelActor):
    """Override `system_prompt`, `prompt` or `result` to change what the model is told."""

    def __init__(self, model: str, *, think: bool = True, thought_tokens: int = 200, **options: Any) -> None:
        super().__init__(model, **options)
        check_flags(think=think)
        check_number("thought_tokens", thought_tokens, int, 1)
        self._thinks = think
        cap = "max_completion_tokens" if "max_completion_tokens" in self._settings else "max_tokens"
        self._thought_cap = {cap: min(thought_tokens, self._settings.get(cap, thought_tokens))}
        self._history = ToolHistory()
        self._unplayed: deque[Call] = deque()
        self._played: Call | None = None

    def prompt(self, turn: ty.Turn) -> str:
        """The present position. It is sent apart from the tools' results, which some servers never pass on."""
        return situation(turn)

    def result(self, turn: ty.Turn) -> str:
        """What the last call is answered with."""
        return f"Rejected: {turn.rejection}" if turn.rejection else describe_observation(turn)

    async def _move(self, turn: ty.Turn) -> ty.Reply | ty.Unreadable:
        assert turn.seat.action_space
        toolbox = Toolbox(turn.seat.action_space)
        if self._played is not None:
            self._played.result, self._played = self.result(turn), None
        # Otherwise one reply could use up every try before the model hears why.
        while self._unplayed and self._invalid >= 2:
            self._unplayed.popleft().result = "Not played, since the two calls before it were rejected."
        details, reply = dict[str, Any](), None
        if not self._unplayed:
            reply, details = await self._get_calls(turn, toolbox)
            if not self._unplayed:
                return self._answer(lambda: self._read_text(reply, turn), reply.reply, reply, **details)
        self._played = call = self._unplayed.popleft()
        written = f"{call.name}({call.arguments})"
        return self._answer(
            lambda: (as_listed(toolbox.action(call), turn), []), written, reply, **details, call=written
        )

    async def _get_calls(self, turn: ty.Turn, moves: Toolbox) -> tuple[Completion, dict[str, Any]]:
        """Sends the messages among them, and queues the moves. Returns the last reply, and details for the note."""
        assert turn.seat.action_space
        toolbox = Toolbox(turn.seat.action_space, turn.seat) if self._talks else moves
        thought, thinking = await self._think(turn, toolbox)
        details: dict[str, Any] = {"thought": thought, "unsent": []}
        while True:
            reply, calls = await self._decide(turn, toolbox, thinking)
            reply.message_tool = toolbox.message_tool or ""
            text = _prose(reply.reply) if reply.tool_calls or not calls else ""
            exchange = self._history.add(self._inbox.text(), f"{thought}\n{text}".strip(), calls, reply.sent_back)
            self._inbox.clear()
            for call in exchange.calls:
                if call.name != toolbox.message_tool:
                    self._unplayed.append(call)
                    continue
                try:
                    send_all(turn.seat, [toolbox.action(call)])
                    call.result = "Sent."
                except ty.InputError as error:
                    call.result = f"Not sent: {error}"
                    details["unsent"].append(str(error))
            if self._unplayed or not calls:
                return reply, details
            # Many servers give one call a reply. It has had its say, and must now move.
            reply.only_talks, toolbox, thought, thinking = True, moves, "", []

    async def _think(self, turn: ty.Turn, toolbox: Toolbox) -> tuple[str, Chat]:
        """The thought, and the messages in which it was asked for and given."""
        wants_thought = self._thinks and not self._traits.reasons_first
        if not (self._recorded[0].form.startswith("thought") if self._recorded else wants_thought):
            return "", []
        ask = [self._position(turn, _THINK)]

        def forms() -> Forms:
            tools = {"tools": toolbox.definitions, "tool_choice": "none"}
            return {
                "thought": {"messages": self._chat(turn, tools=True) + ask, **tools, **self._thought_cap},
                "thought without tools": {"messages": self._chat(turn, tools=False) + ask, **self._thought_cap},
            }

        try:
            reply = await self._ask(turn, self._history.exchanges, forms)
        except ty.Unavailable as error:
            if not (error.permanent and _CAP.search(str(error))):
                raise
            self._traits.reasons_first = True  # the cap is too short even for its least reasoning
            return "", []
        if reply.cut_short and not without_thoughts(reply.reply).strip():
            self._traits.reasons_first = True
        thought = _prose(reply.reply)
        return thought, [*ask, {"role": "assistant", "content": thought, **reply.sent_back}] if thought else []

    async def _decide(self, turn: ty.Turn, toolbox: Toolbox, thinking: Chat) -> tuple[Completion, list[ToolCall]]:
        def messages(request: str, *, tools: bool = False) -> Chat:
            last = {"role": "user", "content": request} if thinking else self._position(turn, request)
            return [*self._chat(turn, tools=tools), *thinking, last]

        def forms() -> Forms:
            listed = json.dumps([tool["function"] for tool in toolbox.definitions])
            shape = '{"name": ..., "arguments": ...}'
            as_json = f"Reply with one JSON object, {shape}, that calls one of these tools: {listed}"
            schema = {"type": "json_schema", "json_schema": {"name": "call", "schema": toolbox.call_schema}}
            with_tools = {"messages": messages(_CALL, tools=True), "tools": toolbox.definitions}
            every: Forms = {
                _FORCED: {**with_tools, "tool_choice": toolbox.forced_choice},
                _UNFORCED: {**with_tools, "tool_choice": "auto"},
                "json": {"messages": messages(as_json), "response_format": schema},
                "text": {"messages": messages(ask_for_move(turn) + self._how_to_talk(turn.seat))},
            }
            return {name: request for name, request in every.items() if name not in ignored}

        ignored, strikes = list[str](), self._traits.strikes
        while True:
            reply = await self._ask(turn, self._history.exchanges, forms)
            calls = reply.tool_calls or calls_in_text(without_thoughts(reply.reply))
            # A server that ignores a forced choice has in effect been asked without one too.
            tried = [_FORCED, _UNFORCED] if reply.form == _FORCED else [reply.form]
            for form in tried if calls and strikes[reply.form] < STRIKES else ():
                strikes[form] = 0
            # With constrained decoding, the server would have given a tool call or the start of one.
            begun = reply.form == "json" and reply.reply.lstrip().startswith("{")
            # And a reasoning model may spend its whole cap before it writes anything.
            if calls or begun or (reply.cut_short and not _prose(reply.reply)) or reply.form == "text":
                return reply, calls
            ignored += tried
            strikes.update(tried)

    def _read_text(self, reply: Completion, turn: ty.Turn) -> tuple[Any, list[Said]]:
        if reply.form == "json" or reply.cut_short:
            raise ty.InputError("the reply is not a whole call")
        rest, messages = split_messages(reply.reply, turn.seat) if self._talks else (reply.reply, [])
        return read_move(rest, turn), messages

    def _position(self, turn: ty.Turn, request: str) -> dict[str, Any]:
        return {"role": "user", "content": self._content(turn, f"{self._inbox.text()}{self.prompt(turn)}\n\n{request}")}

    def _chat(self, turn: ty.Turn, *, tools: bool) -> Chat:
        return self._history.messages(f"{self.system_prompt(turn.seat)}\n\n{_OPENING}", tools=tools)


def _prose(text: str) -> str:
    return re.sub(r"(?s)<tool_call>.*?(</tool_call>|\Z)", "", without_thoughts(text)).strip()
