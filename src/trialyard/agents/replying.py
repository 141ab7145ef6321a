"""What all actors that reply in words share: second tries, talk, judging, restoring, and the record of each answer."""

import base64
import contextlib
import functools
import json
import logging
import os
from collections.abc import Awaitable, Callable, Collection, Iterator, Sequence
from pathlib import Path
from typing import Any

import trialyard as ty
from trialyard._util.files import read_text
from trialyard._util.logs import Throttle
from trialyard.agents.backends.base import Backend, Forms, Request
from trialyard.agents.backends.completion import Completion, is_models_note, usage_of
from trialyard.agents.backends.outages import PromptTooLong
from trialyard.agents.backends.redaction import HIDDEN
from trialyard.agents.backends.replaying import Replaying
from trialyard.agents.judge import Judge
from trialyard.agents.options import check_flags, check_number
from trialyard.agents.text import grading
from trialyard.agents.text.conversation import (
    DEFAULT_HISTORY_TOKENS,
    Conversation,
    History,
    asking_again,
    estimate_tokens,
)
from trialyard.agents.text.prompts import DEFAULT_SYSTEM, MOVE_ALONE, system_prompt, write_move
from trialyard.agents.text.talk import Inbox, Said, how_to_talk, send_all
from trialyard.agents.text.thoughts import without_thoughts
from trialyard.errors import MalformedTurnError, describe
from trialyard.limits import PAYLOAD_MIB

_log_error = Throttle(logging.getLogger("trialyard.llm"), logging.ERROR)

_UNLIMITED_GAME_ATTEMPTS = 3
_MOST_REQUESTS_A_TURN = 4  # that succeed: the default deadline must not come before their own
_WORDLESS = {
    "cut_off": "the reply was cut off by the token cap before the model had written anything: raise max_tokens",
    "empty_reply": "the server sent a message with nothing in it",
}


class ReplyingActor(ty.Actor):
    uses: Collection[str] | None = ("legal_actions", "text")
    response_timeout: float = 600
    errors_are_outages = True

    # The defaults stand here, so that a user's subclass need not call __init__.
    _system, _history_tokens, _retries, _timeout = DEFAULT_SYSTEM, DEFAULT_HISTORY_TOKENS, 5, 240.0
    _talks, _hears_feedback = False, True
    _sees_images = False
    _attempts: int | None = None
    _rubric: str | None = None
    _history: History[Any]
    # Of the present run of invalid moves: all of them, the unreadable ones, and why one had no words in it.
    _invalid, _unreadable, _wordless = 0, 0, ""

    def __init__(
        self,
        *,
        system: str = _system,
        system_file: str | os.PathLike[str] | None = None,
        history_tokens: int = _history_tokens,
        attempts: int | None = None,
        retries: int = _retries,
        timeout: float = _timeout,
        talk: bool = _talks,
        hear_feedback: bool = _hears_feedback,
        rubric: str | None = None,
    ) -> None:
        check_number("history_tokens", history_tokens, int, 0)
        check_number("attempts", 1 if attempts is None else attempts, int, 1)
        check_number("retries", retries, int, 0)
        check_number("timeout", timeout, float, 0.001)
        check_flags(talk=talk, hear_feedback=hear_feedback)
        if system_file is not None:
            if system != DEFAULT_SYSTEM:
                raise ty.InputError("give system or system_file, not both")
            system = read_text(Path(str(system_file)).expanduser())
        self._system, self._history_tokens, self._attempts, self._rubric = str(system), history_tokens, attempts, rubric
        self._retries, self._timeout, self._talks, self._hears_feedback = retries, timeout, talk, hear_feedback
        if self.response_timeout == ReplyingActor.response_timeout:
            self.response_timeout = max(self.response_timeout, _MOST_REQUESTS_A_TURN * timeout)

    @functools.cached_property
    def _inbox(self) -> Inbox:
        return Inbox(hears_feedback=self._hears_feedback)

    @functools.cached_property
    def _judge(self) -> Judge:
        return Judge(self._attempts or _UNLIMITED_GAME_ATTEMPTS, has_rubric=bool(self._rubric))

    @functools.cached_property
    def _backend(self) -> Replaying:
        return Replaying(self._make_backend())

    @functools.cached_property
    def _received(self) -> list[Completion]:
        """What has come since the last note, with the tries that failed."""
        return []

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
        self._backend.begin(seat)

    def restore(self, history: Sequence[ty.PastTurn | ty.Message | ty.Feedback]) -> Awaitable[None]:
        return self._play_again(history)

    def on_observation(self, turn: ty.Turn) -> Awaitable[None] | None:
        if grading.is_judge(turn.seat):
            return self._grade(turn)
        self._history.see(turn)
        return None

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
                elif (own := self._own_replies(past.note)) is not None:
                    await self._take_recorded_turn(past.turn, own)
                elif past.action is not None and (space := self.seat.action_space):
                    # Another played it, before a fork. The model is told of it as a move of its own.
                    await self._take_recorded_turn(
                        past.turn, [Completion("text", reply=write_move(space, past.action))]
                    )
                    self._unreadable = 0
                else:
                    self._history.see(past.turn)

    async def _take_recorded_turn(self, turn: ty.Turn, replies: list[Completion]) -> None:
        with self._backend.answering(replies):
            await self._take_turn(turn)

    def _own_replies(self, note: Any) -> list[Completion] | None:
        """None unless an actor like this one wrote the note."""
        if not (is_models_note(note) and note["model"] == self._backend.name):
            return None
        replies = list(map(Completion.from_note, note["requests"]))
        return replies if self._could_have_asked(replies) else None

    def _could_have_asked(self, replies: list[Completion]) -> bool:
        return True

    async def _grade(self, turn: ty.Turn) -> None:
        with self._blameless():
            if (question := self._judge.look(turn, self._inbox)) is None:
                return

            async def ask(conversation: Conversation, prompt: str) -> Completion:
                return await self._ask(turn, conversation, lambda: self._in_text(turn, conversation, "", prompt))

            grades, details = await self._judge.grade(turn, question, ask)
            received = self._take_received()
            try:
                note = self._note(received, graded_tick=turn.tick - 1, **details)
                turn.seat.add_note(note, usage=usage_of(received))
                for to, score, comment in grades:
                    turn.seat.give_feedback(to, score, tick=turn.tick - 1, comment=comment)
            except ty.ContractError as error:  # the trial has not waited, so no more is to be paid for
                raise ty.Unavailable(str(error)) from None

    async def _take_turn(self, turn: ty.Turn) -> ty.Reply | ty.Unreadable:
        self._invalid, self._wordless = (self._invalid + 1, self._wordless) if turn.rejection else (0, "")
        return await self._move(turn)

    async def _move(self, turn: ty.Turn) -> ty.Reply | ty.Unreadable:
        raise NotImplementedError

    def _make_backend(self) -> Backend:
        raise NotImplementedError

    async def _ask(self, turn: ty.Turn, history: History[Any], forms: Callable[[], Forms]) -> Completion:
        """Asks in the forms that are built from `history`, whose oldest exchanges go when it is too long."""
        history.trim(self._history_tokens)
        while True:
            try:
                completion = await self._backend.complete(Request(turn, forms(), self._received))
            except PromptTooLong as error:
                if not history.exchanges:
                    raise error.final from None
                history.drop((len(history.exchanges) + 1) // 2)
                self._history_tokens = min(self._history_tokens, estimate_tokens(history.exchanges) or 1)
            else:
                completion.left_out = history.left_out
                return completion

    def _in_text(self, turn: ty.Turn, conversation: Conversation, heard: str, prompt: str) -> Forms:
        chat = conversation.messages(self.system_prompt(turn.seat) + self._how_to_talk(turn.seat), heard, prompt)
        chat[-1]["content"] = self._content(turn, chat[-1]["content"])
        return {"text": {"messages": chat}}

    def _for_move_alone(self, turn: ty.Turn, asked: Forms, unclear: Completion) -> Forms:
        """Returns the request that follows an unclear reply to one in text."""
        return {MOVE_ALONE: {"messages": asking_again(asked["text"]["messages"], unclear.reply, turn)}}

    def _see_images(self) -> None:
        self._sees_images = True
        if self.uses is not None:
            self.uses = (*self.uses, "image")

    def _content(self, turn: ty.Turn, text: str) -> Any:
        """Returns the content of the message that shows this turn. Earlier ones keep only their text."""
        if not self._sees_images:
            return text
        if (image := turn.image) is None:
            raise ty.Unavailable(f"images=true, but the game draws no picture for '{turn.seat.name}'", permanent=True)
        picture = {"url": f"data:image/png;base64,{base64.b64encode(image).decode()}"}
        return [{"type": "image_url", "image_url": picture}, {"type": "text", "text": text}]

    def _take_received(self) -> list[Completion]:
        received, self._received = self._received, []
        return received

    @contextlib.contextmanager
    def _blameless(self) -> Iterator[None]:
        """Only the model's own words can lose it a game. And what was paid for is recorded, whatever happens."""
        try:
            yield
        except (ty.Forfeit, ty.Unavailable, MalformedTurnError):
            raise
        except Exception as error:
            _log_error("The code around '%s' failed", self._backend.name, error=error, trial=self.seat.trial_id)
            detail = f"the code around the model failed: {describe(error)}"
            raise ty.Unavailable(self._backend.redact(detail)) from error
        finally:
            if received := self._take_received():
                with contextlib.suppress(ty.ContractError):  # the trial is over, or the note is too large for it
                    self.seat.add_note(self._note(received), usage=usage_of(received))

    def _how_to_talk(self, seat: ty.Seat) -> str:
        return how_to_talk(seat) if self._talks and seat.action_space else ""

    def _most_unreadable(self, seat: ty.Seat) -> int | None:
        """The trial's own limit usually applies. Without one, unreadable replies would cost money for ever."""
        return self._attempts or (None if seat.max_rejections else _UNLIMITED_GAME_ATTEMPTS)

    def _answer(
        self, read: Callable[[], tuple[Any, list[Said]]], text: str, reply: Completion | None, **details: Any
    ) -> ty.Reply | ty.Unreadable:
        """Plays the action and sends the messages that `read` finds. `reply` is None if this took no request."""
        action, messages, reason = None, list[Said](), ""
        try:
            action, messages = read()
            if reply and reply.redacted and HIDDEN in str(action):
                raise ty.InputError("the move quotes a credential, or the value of a header or a query")
            self._unreadable = 0
        except ty.InputError as error:
            self._unreadable += 1
            self._wordless = self._wordless or _why_wordless(reply)
            self._check_last_try()
            is_cut = reply and reply.cut_short
            reason = f"{error}. The reply was cut short by the token cap: be briefer" if is_cut else str(error)
        received = self._take_received()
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
        return {"model": self._backend.name, **{k: v for k, v in details.items() if v}, "requests": requests}


def _why_wordless(reply: Completion | None) -> str:
    if reply is None or reply.tool_calls or without_thoughts(reply.reply).strip():
        return ""
    return "cut_off" if reply.cut_short else "empty_reply" if reply.is_empty else ""
