"""Defines the actor `react:MODEL`, in which the model thinks, calls a tool, and is told the result."""

import json
import re
from collections import Counter, deque
from collections.abc import Callable, Sequence
from typing import Any

import trialyard as ty
from trialyard.agents.backends.base import Backend, Fields, Forms
from trialyard.agents.backends.completion import Completion, ToolCall
from trialyard.agents.backends.providers.model import Model, ModelOptions
from trialyard.agents.backends.providers.traits import STRIKES, traits_of
from trialyard.agents.llm.tools import Toolbox, calls_in_text
from trialyard.agents.options import check_flags, check_number
from trialyard.agents.reading import Reading
from trialyard.agents.replying import ReplyingActor
from trialyard.agents.text.conversation import Chat
from trialyard.agents.text.prompts import MOVE_ALONE, ask_for_move, situation
from trialyard.agents.text.replies import as_listed
from trialyard.agents.text.talk import Said, send_all
from trialyard.agents.text.thoughts import without_thoughts
from trialyard.agents.text.views import describe_observation, tools_of
from trialyard.agents.tool_history import Call, ToolHistory
from trialyard.agents.tool_loop import IN_TEXT, NATIVE

_OPENING = "Play by calling a tool. Its result is what you see next, or why your move was rejected."
_THINK = "Think briefly about what to do next. Do not call a tool yet."
_THINK_ALONE = "Think briefly about what to do next. Nobody else sees this. Do not call a tool or reply yet."
_ACT = "Now call tools, or reply."
_CALL = "Now call a tool to make your move."
_CAP = re.compile(r"max_(completion_|output_)?tokens")
# The names of forms of request, as notes record them.
_FORCED = "tools"
_UNFORCED = "tools, unforced"
_TEXTS = ("text", MOVE_ALONE)


class ReActActor(ReplyingActor):
    """A language model that plays by calling tools. It is the actor `react:MODEL`, and needs the extra `llm`.

    The game's actions are offered as tools. At each turn the model thinks briefly, calls a tool, and is told the
    result. Several calls in one reply are played in order, one a turn. If the server refuses or ignores tools, the
    actor asks for JSON, and then for text. In a judge's seat it grades moves.

    Override `system_prompt`, `prompt` or `result` to change what the model is told.

    In a `ToolGame` it is the plain tool loop of `LLMActor`, with a thought before each reply. It writes its calls as
    text if the server refuses tools. `prompt` and `result` are not used there.

    Args:
        model: The model's name, as its server knows it.
        think: Whether to ask for a thought before each call. False makes one request a move. Default: True.
        thought_tokens: The token cap of a thought. Default: 200.
        images: Whether the game's picture goes with the present turn. A game that draws none stops the run. Default:
            False.
        **options: Any of the following, which are all keywords.
        system: The text that stands before the rules in the system prompt. Default: a brief of one line.
        system_file: The path of a text file that takes the place of `system`. Default: none.
        history_tokens: The most tokens of history in a prompt, at an estimated 4 characters a token. The oldest
            exchanges go first. Default: 8000, and no limit in a `ToolGame`.
        attempts: The unreadable replies in a row after which the seat forfeits, or a judge leaves a move ungraded. The
            game's `max_rejections` applies too. Default: that limit alone, or 3 for a judge or a game that has none.
        retries: The further tries of a request after an outage. Default: 5.
        timeout: The seconds for each try of a request. Default: 240.
        talk: Whether the actor may send messages. It always hears them. Default: False.
        hear_feedback: Whether feedback on its moves goes into its prompts. Default: True.
        rubric: What a judge grades by. It is only for a judge's seat. Default: how well the move serves its player.
        api: The API that the server is asked in: "chat", "responses" for OpenAI's Responses, or "anthropic" for
            Anthropic's Messages. The last needs the extra `anthropic`, and reads the variables ANTHROPIC_BASE_URL and
            ANTHROPIC_API_KEY in place of OpenAI's. Default: "chat".
        temperature: The sampling temperature. Default: the server's.
        max_tokens: The token cap of each reply, reasoning included. Default: 0, which leaves it to the server.
            Anthropic's API needs a cap, so there it means 20,000, or the model's most if that is less.
        extra: Further fields for each request, such as `{"top_p": 0.9}`. Default: none.
        base_url: The server's base URL. Default: OPENAI_BASE_URL, or else OpenAI's own server.
        api_key: The server's key. Default: OPENAI_API_KEY, which is sent only to the default server.
        api_key_env: The name of the environment variable that holds the key, in place of `api_key`. Default: none.
        concurrency: The most requests at a time to this base URL, from this process or from all of a run's workers. The
            lowest of the seats in play applies. Default: 8.
        token_budget: The most tokens that this actor may use, over the run or the life of its service. Requests in
            flight may overshoot it. Default: no limit.
        input_price: The price of a million input tokens, in any currency. Prices apply where the server states no cost.
            Default: none.
        output_price: The price of a million output tokens, which must be given with `input_price`. Default: none.
        cached_price: The price of a million input tokens that the provider had cached. Default: `input_price`, or a
            tenth of it in Anthropic's API.
        cache_write_price: The price of a million input tokens that the provider wrote to its cache. Default: 1.25 times
            `input_price`.
        cache: The folder in which replies are kept, so that a rerun sends no request. True is `.trialyard/cache`, and
            False is no cache. Default: TRIALYARD_CACHE, or else no cache.

    Attributes:
        model: The model's name.
        seat: The actor's seat, once its trial has begun.
        uses: The parts of a turn that the actor reads. Default: "legal_actions" and "text".
        response_timeout: The seconds for a turn. Default: four times `timeout`, and at least 600.
        errors_are_outages: True, so that an exception in the actor's code is never a loss.

    Raises:
        InputError: An option has a wrong value, or there is no key for the provider's own server.
    """

    _shares_options_with = ModelOptions  # tells the check of option names that `**options` includes these

    def __init__(
        self, model: str, *, think: bool = True, thought_tokens: int = 200, images: bool = False, **options: Any
    ) -> None:
        self._model = Model(model, ModelOptions.taking(options))
        super().__init__(**options)
        self.model = model
        check_flags(images=images)
        if images:
            self._see_images()
        check_flags(think=think)
        check_number("thought_tokens", thought_tokens, int, 1)
        self._thinks = think
        settings = self._model.settings
        cap = "max_completion_tokens" if "max_completion_tokens" in settings else "max_tokens"
        self._thought_cap = {cap: min(thought_tokens, settings.get(cap, thought_tokens))}
        self._strikes = Counter[str]()  # by form: the replies in a row that have ignored it
        self._history: ToolHistory = ToolHistory()
        self._unplayed: deque[Call] = deque()  # the moves of the last reply that wait for their turns
        self._played: Call | None = None  # the call that was played last, until its result is known

    def prompt(self, turn: ty.Turn) -> str:
        """Describes the present position to the model.

        The position is sent apart from the tools' results, which some servers never pass on to the model.

        Args:
            turn: The turn that the model is to answer.

        Returns:
            By default the reason for any rejection, the seat's view, and the legal actions or else the action's schema.
        """
        return situation(turn)

    def result(self, turn: ty.Turn) -> str:
        """Writes the result with which the model's last call of a tool is answered.

        Args:
            turn: The seat's next turn after that call.

        Returns:
            By default the reason that the move was rejected, or else the seat's new view.
        """
        return f"Rejected: {turn.rejection}" if turn.rejection else describe_observation(turn)

    def _make_backend(self) -> Backend:
        return self._model.backend(self._retries, self._timeout)

    def _loops(self, seat: ty.Seat) -> bool:
        return tools_of(seat) is not None

    async def _move(self, turn: ty.Turn) -> ty.Reply | ty.Unreadable:
        """Plays the next call that waits. The model is asked only if no call of its last reply is left."""
        assert turn.seat.action_space
        if self._loops(turn.seat):
            return await self._think_and_reply(turn)
        toolbox = Toolbox(turn.seat.action_space)
        self._history.note_opening(turn, self.prompt(turn))
        if self._played is not None:
            self._played.result = self.result(turn)
            self._played = None
        # After two rejections the other calls are dropped. Otherwise one reply could use up every try before the
        # model hears why.
        while self._unplayed and self._invalid >= 2:
            self._unplayed.popleft().result = "Not played, since the two calls before it were rejected."
        details: dict[str, Any] = {}
        reply = None
        if not self._unplayed:
            reading = Reading(turn, talks=self._talks)
            reply, details = await self._get_calls(turn, toolbox, reading)
            if not self._unplayed:
                read = reading.result if reply.form in _TEXTS else _no_call
                return self._answer(read, reply.reply, reply, **details)
        call = self._unplayed.popleft()
        self._played = call
        written = f"{call.name}({call.arguments})"

        def read_call() -> tuple[Any, list[Said]]:
            return as_listed(toolbox.action(call), turn), []

        return self._answer(read_call, written, reply, **details, call=written)

    async def _think_and_reply(self, turn: ty.Turn) -> ty.Reply | ty.Unreadable:
        """Takes a turn of a `ToolGame`. The thought goes into the next request alone, and so never to a user."""
        self._hear(turn)
        system = self.system_prompt(turn.seat)

        def forms(*added: dict[str, Any]) -> tuple[Fields, Fields]:
            native = self._loop.request(system)
            in_text = self._loop.request_in_text(system)
            return _followed_by(native, added), _followed_by(in_text, added)

        ask = {"role": "user", "content": _THINK_ALONE}

        def thought_forms() -> Forms:
            native, in_text = forms(ask)
            no_calls = {"tool_choice": "none"} if "tools" in native else {}
            return {
                "thought": {**native, **no_calls, **self._thought_cap},
                "thought without tools": {**in_text, **self._thought_cap},
            }

        thought, thinking = await self._think(turn, self._loop, thought_forms)
        added = [ask, *thinking, {"role": "user", "content": _ACT}] if thinking else []
        return await self._reply_in_loop(
            turn, lambda: dict(zip((NATIVE, IN_TEXT), forms(*added), strict=True)), thought=thought
        )

    def _could_have_asked(self, replies: list[Completion]) -> bool:
        return not self._loops(self.seat) or [reply.form for reply in replies[-1:]] in ([NATIVE], [IN_TEXT])

    async def _get_calls(self, turn: ty.Turn, moves: Toolbox, reading: Reading) -> tuple[Completion, dict[str, Any]]:
        """Asks the model for calls of tools, sends the messages among them, and queues the moves.

        Returns the last reply, and details for the note. `moves` has the game's tools alone. A reply in text is given
        to `reading`.
        """
        assert turn.seat.action_space
        toolbox = Toolbox(turn.seat.action_space, turn.seat) if self._talks else moves
        thought, thinking = await self._think(turn, self._history, lambda: self._thought_forms(turn, toolbox))
        details: dict[str, Any] = {"thought": thought, "unsent": []}
        while True:
            reply, calls = await self._decide(turn, toolbox, thinking, reading)
            reply.message_tool = toolbox.message_tool or ""
            # Calls that were found in the text go into the history as calls, and not as text too.
            has_calls_in_text = bool(calls) and not reply.tool_calls
            text = "" if has_calls_in_text else _prose(reply.reply)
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
            # The reply only sent messages, as many servers allow just one call a reply. The model must now move, so
            # it is asked again without the tool for messages.
            reply.only_talks = True
            toolbox = moves
            thought = ""
            thinking = []

    def _thought_forms(self, turn: ty.Turn, toolbox: Toolbox) -> Forms:
        ask = [self._position(turn, _THINK)]
        tools = {"tools": toolbox.definitions, "tool_choice": "none"}
        return {
            "thought": {"messages": self._chat(turn, tools=True) + ask, **tools, **self._thought_cap},
            "thought without tools": {"messages": self._chat(turn, tools=False) + ask, **self._thought_cap},
        }

    async def _think(self, turn: ty.Turn, history: ToolHistory, forms: Callable[[], Forms]) -> tuple[str, Chat]:
        """Asks for a thought. Returns its text and the chat message that holds it, both empty if there is none."""
        traits = traits_of(turn.seat, self.model)
        if recorded := self._backend.next:  # a replayed turn has a thought exactly if the original had
            wants_thought = recorded.form.startswith("thought")
        else:
            wants_thought = self._thinks and not traits.refuses_short_cap
        if not wants_thought:
            return "", []
        try:
            reply = await self._ask(turn, history, forms)
        except ty.Unavailable as error:
            if not (error.permanent and _CAP.search(str(error))):
                raise
            traits.refuses_short_cap = True
            return "", []
        if reply.cut_short and not without_thoughts(reply.reply).strip():
            # The model spends a short cap on reasoning of its own, so each thought would be paid for and empty.
            self._thinks = False
        thought = _prose(reply.reply)
        if not thought:
            return "", []
        return thought, [{"role": "assistant", "content": thought, **reply.sent_back}]

    async def _decide(
        self, turn: ty.Turn, toolbox: Toolbox, thinking: Chat, reading: Reading
    ) -> tuple[Completion, list[ToolCall]]:
        """Asks for a move, in ever plainer forms while the server ignores them. Returns the reply and its calls.

        If it comes to plain text, the reply is given to `reading`, and there are no calls.
        """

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
            calls = _calls_in(reply, turn.seat)
            if reply.cut_short:
                if calls and reply.form not in _TEXTS:  # more calls were to come, so none is played
                    return reply, []
                calls = []
            # A server that ignores a forced choice has in effect been asked without one too.
            tried = [_FORCED, _UNFORCED] if reply.form == _FORCED else [reply.form]
            if calls:
                for form in tried:
                    self._strikes[form] = 0
                return reply, calls
            if reply.form in _TEXTS:
                break
            # With constrained decoding, the server would have given a tool call or the start of one.
            has_begun_call = reply.form == "json" and reply.reply.lstrip().startswith("{")
            # A reasoning model may spend its whole cap before it writes anything, which says nothing of the server.
            is_cut_before_words = reply.cut_short and not _prose(reply.reply)
            if has_begun_call or is_cut_before_words:
                return reply, []
            if reply.form in ignored:  # a recorded reply, in which an earlier release found a call
                return reply, []
            ignored += tried
            self._strikes.update(tried)
        if reading.take(reply):
            return reply, []
        alone = await self._ask(turn, self._history, lambda: self._for_move_alone(turn, forms(), reply))
        reading.take(alone)
        return alone, []

    def _position(self, turn: ty.Turn, request: str) -> dict[str, Any]:
        """Returns the user's message with what the seat has heard, the present position, and the request."""
        prompt = self.prompt(turn) if self._history.exchanges else self._history.reminded(self.prompt(turn))
        return {"role": "user", "content": self._content(turn, f"{self._inbox.text()}{prompt}\n\n{request}")}

    def _chat(self, turn: ty.Turn, *, tools: bool) -> Chat:
        """Returns the system prompt and the history, with calls as tool messages or else as plain ones."""
        return self._history.messages(f"{self.system_prompt(turn.seat)}\n\n{_OPENING}", tools=tools)


def _followed_by(request: Fields, added: Sequence[dict[str, Any]]) -> Fields:
    """Returns a request with more messages. Two of the user's in a row are joined, since many templates want that."""
    messages = list(request["messages"])
    for message in added:
        if message["role"] == messages[-1]["role"] == "user":
            message = {"role": "user", "content": f"{messages.pop()['content']}\n\n{message['content']}"}
        messages.append(message)
    return {**request, "messages": messages}


def _calls_in(reply: Completion, seat: ty.Seat) -> list[ToolCall]:
    """Returns the calls that the server parsed, or else those in the text, unless the whole text is the move."""
    if reply.tool_calls:
        return reply.tool_calls
    if reply.form in _TEXTS and seat.action_space and seat.action_space.is_raw:
        return []
    return calls_in_text(without_thoughts(reply.reply))


def _no_call() -> tuple[Any, list[Said]]:
    """Stands in for reading a reply that should have held a call, and so raises InputError."""
    raise ty.InputError("the reply is not a whole call")


def _prose(text: str) -> str:
    """Returns the words of a reply, without its thought and its <tool_call> elements."""
    return re.sub(r"(?s)<tool_call>.*?(</tool_call>|\Z)", "", without_thoughts(text)).strip()
