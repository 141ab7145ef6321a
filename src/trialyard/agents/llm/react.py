"""`react:MODEL`: the model thinks, calls a tool, and is told the result."""

import itertools
import json
import re
from collections import deque
from dataclasses import dataclass, field
from typing import Any

import trialyard as ty
from trialyard.agents.llm.base import STRIKES, Chat, ModelActor, check_number
from trialyard.agents.llm.provider import Completion, ToolCall
from trialyard.agents.llm.tools import Toolbox, calls_in_text
from trialyard.agents.replies import ASK_FOR_ACTION, read_move, situation, without_thoughts
from trialyard.agents.views import describe_observation

_OPENING = "Play by calling a tool. Its result is what you see next, or why your move was rejected."
_THINK = "Think briefly about what to do next. Do not call a tool yet."
_CALL = "Now call a tool to make your move."


@dataclass
class _Exchange:
    """One reply. Each call is an id, a name, arguments and, once it has been played, a result."""

    text: str
    calls: list[dict[str, str]] = field(default_factory=list)


class ReActActor(ModelActor):
    """Override `system_prompt`, `prompt` or `result` to change what the model is told."""

    def __init__(self, model: str, *, think: bool = True, thought_tokens: int = 200, **options: Any) -> None:
        super().__init__(model, **options)
        if think not in (True, False):
            raise ty.InputError("think is true or false")
        check_number("thought_tokens", thought_tokens, int, 1)
        self._thinks = think
        cap = "max_completion_tokens" if "max_completion_tokens" in self._settings else "max_tokens"
        self._thought_cap = {cap: min(thought_tokens, self._settings.get(cap, thought_tokens))}
        self._history: list[_Exchange] = []
        self._unplayed: deque[dict[str, str]] = deque()
        self._played: dict[str, str] | None = None
        self._rejections = 0
        self._call_numbers = itertools.count(1)

    def prompt(self, turn: ty.Turn) -> str:
        """The present position. It is sent apart from the tools' results, which some servers never pass on."""
        return situation(turn)

    def result(self, turn: ty.Turn) -> str:
        """What the last call is answered with."""
        return f"Rejected: {turn.rejection}" if turn.rejection else describe_observation(turn)

    async def act(self, turn: ty.Turn) -> ty.Reply | ty.Unreadable:
        space = turn.seat.action_space
        assert space
        self._check_attempts(turn)
        toolbox = Toolbox(space)
        if self._played is not None:
            self._played["result"], self._played = self.result(turn), None
        self._rejections = self._rejections + 1 if turn.rejection else 0
        while (
            self._unplayed and self._rejections >= 2
        ):  # otherwise one reply could use up every try before the model hears why
            self._unplayed.popleft()["result"] = "Not played, since the two calls before it were rejected."
        thought, cut_short = "", False
        if not self._unplayed:
            thought = await self._think(turn, toolbox) if self._thinks else ""
            reply, calls = await self._decide(turn, toolbox, thought)
            cut_short = reply.cut_short
            text = _prose(reply.text) if reply.tool_calls or not calls else ""
            exchange = _Exchange(f"{thought}\n{text}".strip())
            self._history.append(exchange)
            if not calls:
                return self._answer(
                    lambda: self._read_text(reply, turn), reply.text, cut_short=cut_short, thought=thought
                )
            # Servers repeat ids or leave them out, and some want nine letters and digits.
            exchange.calls = [{"id": f"call{next(self._call_numbers):05}", **vars(call)} for call in calls]
            self._unplayed.extend(exchange.calls)
        self._played = call = self._unplayed.popleft()
        written = f"{call['name']}({call['arguments']})"
        return self._answer(
            lambda: toolbox.action(ToolCall(call["name"], call["arguments"])),
            written,
            cut_short=cut_short,
            thought=thought,
            call=written,
        )

    async def _think(self, turn: ty.Turn, toolbox: Toolbox) -> str:
        def forms() -> dict[str, dict[str, Any]]:
            ask = [_user(f"{self.prompt(turn)}\n\n{_THINK}")]
            return {
                "thought": {
                    "messages": self._chat(turn, tools=True) + ask,
                    "tools": toolbox.definitions,
                    "tool_choice": "none",
                    **self._thought_cap,
                },
                "thought without tools": {"messages": self._chat(turn, tools=False) + ask, **self._thought_cap},
            }

        return _prose((await self._ask(turn, self._history, forms)).text)

    async def _decide(self, turn: ty.Turn, toolbox: Toolbox, thought: str) -> tuple[Completion, list[ToolCall]]:
        def ask(request: str) -> Chat:
            if not thought:
                return [_user(f"{self.prompt(turn)}\n\n{request}")]
            return [
                _user(f"{self.prompt(turn)}\n\n{_THINK}"),
                {"role": "assistant", "content": thought},
                _user(request),
            ]

        def forms() -> dict[str, dict[str, Any]]:
            tools = json.dumps([tool["function"] for tool in toolbox.definitions])
            as_json = (
                f'Reply with one JSON object, {{"name": ..., "arguments": ...}}, that calls one of these tools: {tools}'
            )
            schema = {"type": "json_schema", "json_schema": {"name": "call", "schema": toolbox.call_schema}}
            every = {
                "tools": {
                    "messages": self._chat(turn, tools=True) + ask(_CALL),
                    "tools": toolbox.definitions,
                    "tool_choice": toolbox.forced_choice,
                },
                "json": {"messages": self._chat(turn, tools=False) + ask(as_json), "response_format": schema},
                "text": {"messages": self._chat(turn, tools=False) + ask(ASK_FOR_ACTION)},
            }
            return {name: request for name, request in every.items() if name not in ignored}

        ignored: list[str] = []
        while True:
            reply = await self._ask(turn, self._history, forms)
            calls = reply.tool_calls or calls_in_text(without_thoughts(reply.text))
            if calls and self._strikes[reply.form] < STRIKES:
                self._strikes[reply.form] = 0
            # With constrained decoding, the server would have given a tool call or the start of one.
            begun = reply.form == "json" and reply.text.lstrip().startswith("{")
            # And a reasoning model may spend its whole cap before it writes anything.
            if calls or begun or (reply.cut_short and not _prose(reply.text)) or reply.form == "text":
                return reply, calls
            ignored.append(reply.form)
            self._strikes[reply.form] += 1

    def _read_text(self, reply: Completion, turn: ty.Turn) -> Any:
        if reply.form == "json" or reply.cut_short:
            raise ty.InputError("the reply is not a whole call")
        return read_move(reply.text, turn)

    def _chat(self, turn: ty.Turn, *, tools: bool) -> Chat:
        """The history, as tool messages or, for a server that takes none, as plain ones."""
        chat: Chat = [{"role": "system", "content": f"{self.system_prompt(turn.seat)}\n\n{_OPENING}"}]
        for past in self._history:
            if chat[-1]["role"] in ("system", "assistant"):
                chat.append(_user("Your move."))
            if tools and past.calls:
                calls = [
                    {
                        "id": c["id"],
                        "type": "function",
                        "function": {"name": c["name"], "arguments": _sendable(c["arguments"])},
                    }
                    for c in past.calls
                ]
                chat.append(
                    {"role": "assistant", "content": past.text, "tool_calls": calls}
                )  # never null, which some servers fail on
                chat += [{"role": "tool", "tool_call_id": c["id"], "content": c["result"]} for c in past.calls]
            else:
                lines = [
                    past.text,
                    *(f"Called {c['name']}({c['arguments']}). Result: {c['result']}" for c in past.calls),
                ]
                chat.append({"role": "assistant", "content": "\n".join(lines).strip() or "(no answer)"})
        return chat


def _user(text: str) -> dict[str, Any]:
    return {"role": "user", "content": text}


def _prose(text: str) -> str:
    return re.sub(r"(?s)<tool_call>.*?(</tool_call>|\Z)", "", without_thoughts(text)).strip()


def _sendable(arguments: str) -> str:
    """Servers parse the arguments in the history, and fail on those that were cut short."""
    try:
        return arguments if isinstance(json.loads(arguments), dict) else "{}"
    except (ValueError, RecursionError):
        return "{}"
