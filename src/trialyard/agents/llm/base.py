"""What both actors share: their options, how they ask, and the record of each answer."""

import base64
import contextlib
import functools
import json
import logging
import os
from collections import deque
from collections.abc import Awaitable, Callable, Collection, Iterator, Mapping, Sequence
from typing import Any

import trialyard as ty
from trialyard.agents import grading
from trialyard.agents.conversation import DEFAULT_HISTORY_TOKENS, Conversation, estimate_tokens, trim
from trialyard.agents.llm.billing import Billing, usage_of
from trialyard.agents.llm.cache import open_cache
from trialyard.agents.llm.completion import Completion, is_models_note
from trialyard.agents.llm.credentials import find_credentials
from trialyard.agents.llm.judge import Judge
from trialyard.agents.llm.provider import Forms, PromptTooLong, Provider
from trialyard.agents.llm.server import server_for
from trialyard.agents.llm.traits import Traits, traits_of
from trialyard.agents.options import check_flags, check_number
from trialyard.agents.replies import DEFAULT_SYSTEM, system_prompt, without_thoughts
from trialyard.agents.talk import Inbox, Said, how_to_talk, send_all
from trialyard.errors import MalformedTurnError, describe
from trialyard.extras import require
from trialyard.limits import PAYLOAD_MIB
from trialyard.logs import Throttle

_log_error = Throttle(logging.getLogger("trialyard.llm"), logging.ERROR)

_UNLIMITED_GAME_ATTEMPTS = 3
_MOST_REQUESTS_A_TURN = 4  # that succeed: the default deadline must not come before their own
_WORDLESS = {
    "cut_off": "the reply was cut off by the token cap before the model had written anything: raise max_tokens",
    "empty_reply": "the server sent a message with nothing in it",
}


class ModelActor(ty.Actor):
    uses: Collection[str] | None = ("legal_actions", "text")
    response_timeout: float = 600

    def __init__(
        self,
        model: str,
        *,
        system: str = DEFAULT_SYSTEM,
        temperature: float | None = None,
        max_tokens: int = 0,
        extra: Mapping[str, Any] | None = None,
        history_tokens: int = DEFAULT_HISTORY_TOKENS,
        attempts: int | None = None,
        token_budget: int | None = None,
        base_url: str | None = None,
        api_key: str | None = None,
        api_key_env: str | None = None,
        concurrency: int | None = None,
        retries: int = 5,
        timeout: float = 240,
        talk: bool = False,
        hear_feedback: bool = True,
        images: bool = False,
        rubric: str | None = None,
        input_price: float | None = None,
        output_price: float | None = None,
        cached_price: float | None = None,
        cache: str | os.PathLike[str] | bool | None = None,
    ) -> None:
        require("openai", "llm")
        if not model:
            raise ty.InputError("name a model, as in llm:MODEL")
        counts = {"max_tokens": max_tokens, "history_tokens": history_tokens, "retries": retries}
        for name, value in counts.items():
            check_number(name, value, int, 0)
        for name, number in {"attempts": attempts, "token_budget": token_budget, "concurrency": concurrency}.items():
            check_number(name, 1 if number is None else number, int, 1)
        check_number("temperature", temperature or 0, float, 0)
        check_number("timeout", timeout, float, 0.001)
        if not isinstance(extra or {}, Mapping):
            raise ty.InputError("extra is a mapping of request fields, as in extra.top_p=0.9")
        check_flags(talk=talk, hear_feedback=hear_feedback, images=images)
        self.model = model
        self._talks, self._inbox, self._sees_images = talk, Inbox(hears_feedback=hear_feedback), images
        if images and self.uses is not None:
            self.uses = (*self.uses, "image")
        if self.response_timeout == ModelActor.response_timeout:
            self.response_timeout = max(self.response_timeout, _MOST_REQUESTS_A_TURN * timeout)
        self._system = str(system)
        settings = {"temperature": temperature, "max_tokens": max_tokens or None, **(extra or {})}
        if "max_completion_tokens" in settings:
            del settings["max_tokens"]
        self._settings = {name: value for name, value in settings.items() if value is not None}
        self._history_tokens = history_tokens
        self._attempts = attempts
        self._rubric, self._judge = rubric, Judge(attempts or _UNLIMITED_GAME_ATTEMPTS, has_rubric=bool(rubric))
        server = server_for(find_credentials(base_url, api_key, api_key_env), concurrency)
        billing = Billing(model, token_budget, input_price, output_price, cached_price)
        self._provider = Provider(server, model, list(self._settings), billing, open_cache(cache), retries, timeout)
        # Of the present run of invalid moves: all of them, the unreadable ones, and why one had no words in it.
        self._invalid = self._unreadable = 0
        self._wordless = ""
        self._recorded = deque[Completion]()  # while it is being restored: what the requests were answered with

    def system_prompt(self, seat: ty.Seat) -> str:
        if grading.is_judge(seat):
            own = "" if self._system == DEFAULT_SYSTEM else self._system
            return f"{own}\n\n{grading.brief(seat, str(self._rubric or grading.DEFAULT_RUBRIC))}".strip()
        return system_prompt(self._system, seat)

    async def act(self, turn: ty.Turn) -> ty.Reply | ty.Unreadable:
        with self._blameless():
            if (most := self._most_unreadable(turn.seat)) and self._unreadable >= most:
                raise ty.Forfeit(f"{most} unreadable replies in a row; the last: {turn.rejection}")
            return await self._take_turn(turn)

    def on_start(self, seat: ty.Seat) -> None:
        if self._rubric is not None and not grading.is_judge(seat):
            raise ty.Unavailable(f"a rubric is for a judge, and the seat '{seat.name}' is none", permanent=True)

    def restore(self, history: Sequence[ty.PastTurn | ty.Message | ty.Feedback]) -> Awaitable[None]:
        return self._play_again(history)

    def on_observation(self, turn: ty.Turn) -> Awaitable[None] | None:
        return self._grade(turn) if grading.is_judge(turn.seat) else None

    def on_message(self, message: ty.Message) -> None:
        self._inbox.add(message)

    def on_feedback(self, feedback: ty.Feedback) -> None:
        self._inbox.add(feedback)

    async def _play_again(self, history: Sequence[ty.PastTurn | ty.Message | ty.Feedback]) -> None:
        """With the recorded replies, so that its next prompt is the one that the lost instance would have sent."""
        with self._blameless():
            for past in history:
                if not isinstance(past, ty.PastTurn):
                    self._inbox.add(past)
                elif grading.is_judge(self.seat):
                    self._judge.look(past.turn, self._inbox)
                elif is_models_note(past.note) and past.note["model"] == self.model:
                    self._recorded += map(Completion.from_note, past.note["requests"])
                    await self._take_turn(past.turn)
                    self._recorded.clear()

    async def _grade(self, turn: ty.Turn) -> None:
        with self._blameless():
            if (question := self._judge.look(turn, self._inbox)) is None:
                return
            grades, details = await self._judge.grade(turn, question, functools.partial(self._ask_in_text, turn))
            received = self._provider.take_received()
            try:
                turn.seat.add_note(self._note(received, graded_tick=turn.tick - 1, **details), usage=usage_of(received))
                for to, score, comment in grades:
                    turn.seat.give_feedback(to, score, tick=turn.tick - 1, comment=comment)
            except ty.ContractError as error:  # the trial has not waited, so no more is to be paid for
                raise ty.Unavailable(str(error)) from None

    async def _take_turn(self, turn: ty.Turn) -> ty.Reply | ty.Unreadable:
        self._invalid, self._wordless = (self._invalid + 1, self._wordless) if turn.rejection else (0, "")
        return await self._move(turn)

    async def _move(self, turn: ty.Turn) -> ty.Reply | ty.Unreadable:
        raise NotImplementedError

    @property
    def _traits(self) -> Traits:
        return traits_of(self.seat, self.model)

    @contextlib.contextmanager
    def _blameless(self) -> Iterator[None]:
        """Only the model's own words can lose it a game. And what was paid for is recorded, whatever happens."""
        try:
            yield
        except (ty.Forfeit, ty.Unavailable, MalformedTurnError):
            raise
        except Exception as error:
            _log_error("The code around '%s' failed", self.model, error=error, trial=self.seat.trial_id)
            detail = f"the code around the model failed: {describe(error)}"
            raise ty.Unavailable(self._provider.server.credentials.without_any_key(detail)) from error
        finally:
            if received := self._provider.take_received():
                with contextlib.suppress(ty.ContractError):  # the trial is over, or the note is too large for it
                    self.seat.add_note(self._note(received), usage=usage_of(received))

    async def _ask(self, turn: ty.Turn, history: list[Any], forms: Callable[[], Forms]) -> Completion:
        """`forms` builds the requests from `history`, whose oldest entries go when it is too long."""
        trim(history, self._history_tokens)
        if self._recorded:
            return self._recorded.popleft()
        common = {"model": self.model, **self._settings}
        if (rollout := turn.seat.rollout) is not None:
            common["seed"] = common["seed"] + rollout if type(common.get("seed")) is int else turn.sampling_seed
        while True:
            try:
                return await self._provider.complete(turn, {name: common | own for name, own in forms().items()})
            except PromptTooLong:
                if not history:
                    raise
                del history[: (len(history) + 1) // 2]
                self._history_tokens = min(self._history_tokens, estimate_tokens(history) or 1)

    async def _ask_in_text(self, turn: ty.Turn, conversation: Conversation, prompt: str) -> Completion:
        system = self.system_prompt(turn.seat) + self._how_to_talk(turn.seat)
        content = self._content(turn, prompt)
        return await self._ask(
            turn, conversation.history, lambda: {"text": {"messages": conversation.messages(system, content)}}
        )

    def _how_to_talk(self, seat: ty.Seat) -> str:
        return how_to_talk(seat) if self._talks and seat.action_space else ""

    def _content(self, turn: ty.Turn, text: str) -> Any:
        """Of the message that shows this turn. Earlier ones keep only their text."""
        if not self._sees_images:
            return text
        if (image := turn.image) is None:
            raise ty.Unavailable(f"images=true, but the game draws no picture for '{turn.seat.name}'", permanent=True)
        picture = {"url": f"data:image/png;base64,{base64.b64encode(image).decode()}"}
        return [{"type": "image_url", "image_url": picture}, {"type": "text", "text": text}]

    def _most_unreadable(self, seat: ty.Seat) -> int | None:
        """The trial's own limit usually applies. Without one, unreadable replies would cost money for ever."""
        return self._attempts or (None if seat.max_rejections else _UNLIMITED_GAME_ATTEMPTS)

    def _answer(
        self, read: Callable[[], tuple[Any, list[Said]]], text: str, reply: Completion | None, **details: Any
    ) -> ty.Reply | ty.Unreadable:
        """Plays the action and sends the messages that `read` finds. `reply` is None if this took no request."""
        action, messages, reason = None, list[Said](), ""
        try:
            (action, messages), self._unreadable = read(), 0
        except ty.InputError as error:
            self._unreadable += 1
            self._wordless = self._wordless or _why_wordless(reply)
            self._check_last_try()
            is_cut = reply and reply.cut_short
            reason = f"{error}. The reply was cut short by the token cap: be briefer" if is_cut else str(error)
        received = self._provider.take_received()
        note, usage = self._note(received, **details), usage_of(received)
        if reply and reply.cut_short:
            usage["cut_off"] = 1
        if len(json.dumps([note, text, text])) > PAYLOAD_MIB.value * 2**20:
            self.seat.add_note(None, usage=usage)
            raise ty.Unavailable(f"the prompt and reply are over {PAYLOAD_MIB.name()}", cause="reply_too_large")
        if self._unreadable:
            return ty.Unreadable(text, reason=reason, note=note, usage=usage)
        send_all(self.seat, messages)
        return ty.Reply(action, note=note, usage=usage)

    def _check_last_try(self) -> None:
        """A model that was not heard in one of its tries does not forfeit."""
        is_last = self._invalid + 1 == self.seat.max_rejections or self._unreadable == self._most_unreadable(self.seat)
        if is_last and self._wordless:
            raise ty.Unavailable(_WORDLESS[self._wordless], cause=self._wordless)

    def _note(self, received: list[Completion], **details: Any) -> dict[str, Any]:
        details["failed_requests"] = [one.to_note() for one in received if one.error]
        requests = [one.to_note() for one in received if not one.error]
        return {"model": self.model, **{k: v for k, v in details.items() if v}, "requests": requests}


def _why_wordless(reply: Completion | None) -> str:
    if reply is None or reply.tool_calls or without_thoughts(reply.reply).strip():
        return ""
    return "cut_off" if reply.cut_short else "empty_reply" if reply.is_empty else ""
