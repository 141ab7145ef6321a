"""`react:MODEL`: the model thinks, calls a tool, and is told the result."""

import json
import re
from collections import Counter, deque
from typing import Any

import trialyard as ty
from trialyard.agents.backends.base import Backend, Forms
from trialyard.agents.backends.completion import Completion, ToolCall
from trialyard.agents.backends.openai.model import Model
from trialyard.agents.backends.openai.traits import STRIKES, traits_of
from trialyard.agents.llm.tool_history import Call, ToolHistory
from trialyard.agents.llm.tools import Toolbox, calls_in_text
from trialyard.agents.options import check_flags, check_number
from trialyard.agents.reading import Reading
from trialyard.agents.replying import ReplyingActor
from trialyard.agents.text.conversation import Chat
from trialyard.agents.text.prompts import MOVE_ALONE, ask_for_move, situation
from trialyard.agents.text.replies import as_listed
from trialyard.agents.text.talk import Said, send_all
from trialyard.agents.text.thoughts import without_thoughts
from trialyard.agents.text.views import describe_observation

_OPENING = "Play by calling a tool. Its result is what you see next, or why your move was rejected."
_THINK = "Think briefly about what to do next. Do not call a tool yet."
_CALL = "Now call a tool to make your move."
_CAP = re.compile(r"max_(completion_|output_)?tokens")
_FORCED, _UNFORCED = "tools", "tools, unforced"
_TEXTS = ("text", MOVE_ALONE)


class ReActActor(ReplyingActor):
    """Override `system_prompt`, `prompt` or `result` to change what the model is told."""

    _shares_options_with = Model

    def __init__(self, model: str, *, think: bool = True, thought_tokens: int = 200, **options: Any) -> None:
        self._model = Model.taking(model, options)
        super().__init__(**options)
        self.model = model
        if self._model.sees_images:
            self._see_images()
        check_flags(think=think)
        check_number("thought_tokens", thought_tokens, int, 1)
        self._thinks = think
        settings = self._model.settings
        cap = "max_completion_tokens" if "max_completion_tokens" in settings else "max_tokens"
        self._thought_cap = {cap: min(thought_tokens, settings.get(cap, thought_tokens))}
        self._strikes = Counter[str]()  # by form: the replies in a row that have ignored it
        self._history: ToolHistory = ToolHistory()
        self._unplayed: deque[Call] = deque()
        self._played: Call | None = None

    def prompt(self, turn: ty.Turn) -> str:
        """The present position. It is sent apart from the tools' results, which some servers never pass on."""
        return situation(turn)

    def result(self, turn: ty.Turn) -> str:
        """What the last call is answered with."""
        return f"Rejected: {turn.rejection}" if turn.rejection else describe_observation(turn)

    def _make_backend(self) -> Backend:
        return self._model.backend(self._retries, self._timeout)

    async def _move(self, turn: ty.Turn) -> ty.Reply | ty.Unreadable:
        assert turn.seat.action_space
        toolbox = Toolbox(turn.seat.action_space)
        self._history.note_opening(turn, self.prompt(turn))
        if self._played is not None:
            self._played.result, self._played = self.result(turn), None
        # Otherwise one reply could use up every try before the model hears why.
        while self._unplayed and self._invalid >= 2:
            self._unplayed.popleft().result = "Not played, since the two calls before it were rejected."
        details, reply = dict[str, Any](), None
        if not self._unplayed:
            reading = Reading(turn, talks=self._talks)
            reply, details = await self._get_calls(turn, toolbox, reading)
            if not self._unplayed:
                return self._answer(reading.result if reply.form in _TEXTS else _no_call, reply.reply, reply, **details)
        self._played = call = self._unplayed.popleft()
        written = f"{call.name}({call.arguments})"
        return self._answer(
            lambda: (as_listed(toolbox.action(call), turn), []), written, reply, **details, call=written
        )

    async def _get_calls(self, turn: ty.Turn, moves: Toolbox, reading: Reading) -> tuple[Completion, dict[str, Any]]:
        """Sends the messages among them, and queues the moves. Returns the last reply, and details for the note.

        A reply in text goes to `reading`.
        """
        assert turn.seat.action_space
        toolbox = Toolbox(turn.seat.action_space, turn.seat) if self._talks else moves
        thought, thinking = await self._think(turn, toolbox)
        details: dict[str, Any] = {"thought": thought, "unsent": []}
        while True:
            reply, calls = await self._decide(turn, toolbox, thinking, reading)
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
        """The thought, and the message in which it was given."""
        traits, recorded = traits_of(turn.seat, self.model), self._backend.next
        if not (recorded.form.startswith("thought") if recorded else self._thinks and not traits.refuses_short_cap):
            return "", []

        def forms() -> Forms:
            ask = [self._position(turn, _THINK)]
            tools = {"tools": toolbox.definitions, "tool_choice": "none"}
            return {
                "thought": {"messages": self._chat(turn, tools=True) + ask, **tools, **self._thought_cap},
                "thought without tools": {"messages": self._chat(turn, tools=False) + ask, **self._thought_cap},
            }

        try:
            reply = await self._ask(turn, self._history, forms)
        except ty.Unavailable as error:
            if not (error.permanent and _CAP.search(str(error))):
                raise
            traits.refuses_short_cap = True
            return "", []
        if reply.cut_short and not without_thoughts(reply.reply).strip():
            self._thinks = False  # it spends a short cap on reasoning of its own, so a thought is paid for and empty
        thought = _prose(reply.reply)
        return thought, [{"role": "assistant", "content": thought, **reply.sent_back}] if thought else []

    async def _decide(
        self, turn: ty.Turn, toolbox: Toolbox, thinking: Chat, reading: Reading
    ) -> tuple[Completion, list[ToolCall]]:
        def messages(request: str, *, tools: bool = False) -> Chat:
            after_thought = [*thinking, {"role": "user", "content": request}] if thinking else []
            position = self._position(turn, _THINK if thinking else request)
            return [*self._chat(turn, tools=tools), position, *after_thought]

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

        ignored = [form for form, count in self._strikes.items() if count >= STRIKES]
        while True:
            reply = await self._ask(turn, self._history, forms)
            is_raw = reply.form in _TEXTS and turn.seat.action_space and turn.seat.action_space.is_raw
            calls = reply.tool_calls or ([] if is_raw else calls_in_text(without_thoughts(reply.reply)))
            if calls and reply.cut_short and reply.form not in _TEXTS:  # more were to come
                return reply, []
            calls = [] if reply.cut_short else calls
            # A server that ignores a forced choice has in effect been asked without one too.
            tried = [_FORCED, _UNFORCED] if reply.form == _FORCED else [reply.form]
            for form in tried if calls else ():
                self._strikes[form] = 0
            if reply.form in _TEXTS and not calls:
                break
            # With constrained decoding, the server would have given a tool call or the start of one.
            begun = reply.form == "json" and reply.reply.lstrip().startswith("{")
            # And a reasoning model may spend its whole cap before it writes anything.
            if calls or begun or (reply.cut_short and not _prose(reply.reply)):
                return reply, calls
            if reply.form in ignored:  # a recorded one, in which an earlier release found a call
                return reply, calls
            ignored += tried
            self._strikes.update(tried)
        if reading.take(reply):
            return reply, []
        alone = await self._ask(turn, self._history, lambda: self._for_move_alone(turn, forms(), reply))
        reading.take(alone)
        return alone, []

    def _position(self, turn: ty.Turn, request: str) -> dict[str, Any]:
        prompt = self.prompt(turn) if self._history.exchanges else self._history.reminded(self.prompt(turn))
        return {"role": "user", "content": self._content(turn, f"{self._inbox.text()}{prompt}\n\n{request}")}

    def _chat(self, turn: ty.Turn, *, tools: bool) -> Chat:
        return self._history.messages(f"{self.system_prompt(turn.seat)}\n\n{_OPENING}", tools=tools)


def _no_call() -> tuple[Any, list[Said]]:
    raise ty.InputError("the reply is not a whole call")


def _prose(text: str) -> str:
    return re.sub(r"(?s)<tool_call>.*?(</tool_call>|\Z)", "", without_thoughts(text)).strip()
