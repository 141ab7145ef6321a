"""Holds what all actors that reply in words share: second tries, talk, judging, restoring, and each answer's note."""

import base64
import contextlib
import functools
import json
import logging
import os
from collections.abc import Awaitable, Callable, Collection, Iterator, Sequence
from typing import Any

import trialyard as ty
from trialyard._util.logs import Throttle
from trialyard.agents.backends.base import Backend, Forms, Request
from trialyard.agents.backends.completion import Completion, is_models_note, note_of, usage_of
from trialyard.agents.backends.outages import PromptTooLong
from trialyard.agents.backends.redaction import HIDDEN
from trialyard.agents.backends.replaying import Replaying
from trialyard.agents.failing import AgentFailedError, answer_to_failure
from trialyard.agents.judge import Judge
from trialyard.agents.options import UNLIMITED_GAME_ATTEMPTS, check_flags, check_number, read_system
from trialyard.agents.text import grading
from trialyard.agents.text.conversation import (
    Conversation,
    History,
    asking_again,
    estimate_tokens,
)
from trialyard.agents.text.prompts import DEFAULT_SYSTEM, MOVE_ALONE, system_prompt, write_move
from trialyard.agents.text.talk import Inbox, Said, how_to_talk, send_all
from trialyard.agents.text.thoughts import without_thoughts
from trialyard.agents.text.views import is_simulated, tools_of
from trialyard.agents.tool_loop import ToolLoop, as_completion
from trialyard.errors import MalformedTurnError, describe
from trialyard.limits import PAYLOAD_MIB

_log_error = Throttle(logging.getLogger("trialyard.llm"), logging.ERROR)

# A turn has at most so many requests that succeed. Its default deadline must not come before their own time-outs.
_MOST_REQUESTS_A_TURN = 4
_WORDLESS = {  # the detail of a trial's end, by its cause
    "cut_off": "the reply was cut off by the token cap before the model had written anything: raise max_tokens",
    "empty_reply": "the server sent a message with nothing in it",
}


class ReplyingActor(ty.Actor):
    """The base of `TextActor` and `ReActActor`, which document its options.

    A subclass provides `_history`, and writes `_make_backend` and `_move`. The latter asks with `_ask`, and makes its
    answer with `_answer`.
    """

    uses: Collection[str] | None = ("legal_actions", "text")
    response_timeout: float = 600
    errors_are_outages = True

    # The defaults stand here, so that a user's subclass need not call __init__.
    _system = DEFAULT_SYSTEM
    _history_tokens: int | None = None
    _retries = 5
    _timeout = 240.0
    _talks = False
    _hears_feedback = True
    _sees_images = False
    _attempts: int | None = None
    _rubric: str | None = None
    _history: History[Any]

    _invalid = 0  # invalid moves in a row, whether the game rejected them or they could not be read
    _unreadable = 0  # unreadable replies in a row
    _wordless = ""  # why one of those invalid moves had no words in it, as a key of _WORDLESS

    def __init__(
        self,
        *,
        system: str = _system,
        system_file: str | os.PathLike[str] | None = None,
        history_tokens: int | None = None,
        attempts: int | None = None,
        retries: int = _retries,
        timeout: float = _timeout,
        talk: bool = _talks,
        hear_feedback: bool = _hears_feedback,
        rubric: str | None = None,
    ) -> None:
        check_number("history_tokens", history_tokens or 0, int, 0)
        check_number("attempts", 1 if attempts is None else attempts, int, 1)
        check_number("retries", retries, int, 0)
        check_number("timeout", timeout, float, 0.001)
        check_flags(talk=talk, hear_feedback=hear_feedback)
        own_system = read_system(None if system == DEFAULT_SYSTEM else system, system_file)
        self._system = DEFAULT_SYSTEM if own_system is None else own_system
        self._history_tokens = history_tokens
        self._attempts = attempts
        self._rubric = rubric
        self._retries = retries
        self._timeout = timeout
        self._talks = talk
        self._hears_feedback = hear_feedback
        if self.response_timeout == ReplyingActor.response_timeout:  # a subclass's own deadline is left as it is
            self.response_timeout = max(self.response_timeout, _MOST_REQUESTS_A_TURN * timeout)

    @functools.cached_property
    def _inbox(self) -> Inbox:
        return Inbox(hears_feedback=self._hears_feedback)

    @functools.cached_property
    def _judge(self) -> Judge:
        return Judge(self._attempts or UNLIMITED_GAME_ATTEMPTS, has_rubric=bool(self._rubric))

    @functools.cached_property
    def _backend(self) -> Replaying:
        return Replaying(self._make_backend())

    @functools.cached_property
    def _received(self) -> list[Completion]:
        """The completions that have come since the last note, with those of the tries that failed."""
        return []

    def system_prompt(self, seat: ty.Seat) -> str:
        """Writes the system prompt, which opens each request.

        Args:
            seat: The actor's seat, which has its name and the game's rules.

        Returns:
            By default the option `system`, the seat's name and the rules. A judge is also told its rubric. In a
            `ToolGame` it is the game's instructions, after `system` if that was given.
        """
        if self._loops(seat):
            own = "" if self._system == DEFAULT_SYSTEM else self._system
            return "\n\n".join(filter(None, [own, seat.rules]))
        if grading.is_judge(seat):
            own = "" if self._system == DEFAULT_SYSTEM else self._system
            return f"{own}\n\n{grading.brief(seat, str(self._rubric or grading.DEFAULT_RUBRIC))}".strip()
        return system_prompt(self._system, seat)

    async def act(self, turn: ty.Turn) -> ty.Reply | ty.Unreadable:
        """Asks for a move, and reads it out of the reply.

        Args:
            turn: The turn to answer.

        Returns:
            A `Reply` with the action, or an `Unreadable` if no action could be read. The note of either has every
            request of the turn, and its usage has their tokens and cost.

        Raises:
            Forfeit: The limit on unreadable replies in a row has been reached.
            Unavailable: No reply could be had, or the code around the agent has failed. The seat does not lose by it.
        """
        with self._blameless():
            most = self._most_unreadable(turn.seat)
            if most and self._unreadable >= most:
                raise ty.Forfeit(f"{most} unreadable replies in a row; the last: {turn.rejection}")
            try:
                return await self._take_turn(turn)
            except AgentFailedError as failed:
                return answer_to_failure(turn.seat, failed.error, self._note([]), otherwise=failed)

    def on_start(self, seat: ty.Seat) -> None:
        """Prepares the actor for its trial.

        Args:
            seat: The actor's seat.

        Raises:
            Unavailable: The option `rubric` is set, and the seat is not a judge's.
        """
        grading.check_rubric(self._rubric, seat)
        self._backend.begin(seat)

    def restore(self, history: Sequence[ty.PastTurn | ty.Message | ty.Feedback]) -> Awaitable[None]:
        """Rebuilds the actor's history from the record, after a recovery or in a fork. It sends no request.

        Args:
            history: The seat's earlier turns, messages and feedback, in order.

        Returns:
            An awaitable that does the work, which an override must await or return.
        """
        return self._play_again(history)

    def on_observation(self, turn: ty.Turn) -> Awaitable[None] | None:
        """Grades the last move, in a judge's seat. In any other, keeps the first view for later prompts.

        Args:
            turn: An observation that asks for no action.

        Returns:
            For a judge, an awaitable that does the grading, which an override must await or return. Otherwise None.
        """
        if grading.is_judge(turn.seat):
            return self._grade(turn)
        self._history.see(turn)
        return None

    def on_message(self, message: ty.Message) -> None:
        """Keeps a message for the next prompt, unless the seat is a simulated user's.

        Args:
            message: The message that another participant has sent to this seat.
        """
        if not is_simulated(self.seat):  # all that an agent tells its user must be in the conversation
            self._inbox.add(message)

    def on_feedback(self, feedback: ty.Feedback) -> None:
        """Keeps feedback for the next prompt, unless the option `hear_feedback` is false.

        Args:
            feedback: The opinions on one of this seat's moves.
        """
        self._inbox.add(feedback)

    async def _play_again(self, history: Sequence[ty.PastTurn | ty.Message | ty.Feedback]) -> None:
        """Plays the seat's past with its recorded replies, so that the next prompt is as if it had never stopped."""
        with self._blameless():
            first_asked = None  # the first turn of the present tick
            for past in history:
                if isinstance(past, ty.Message) and is_simulated(self.seat):
                    continue
                if not isinstance(past, ty.PastTurn):
                    self._inbox.add(past)
                elif grading.is_judge(self.seat):
                    self._judge.look(past.turn, self._inbox)
                else:
                    first_asked = first_asked if first_asked and first_asked.tick == past.turn.tick else past.turn
                    await self._play_turn_again(past, first_asked)

    async def _play_turn_again(self, past: ty.PastTurn, first_asked: ty.Turn) -> None:
        own_replies = self._own_replies(past.note)
        space = self.seat.action_space
        if own_replies is not None:
            await self._take_recorded_turn(past.turn, own_replies)
        elif past.action is not None and space:
            # Another actor made this move, before a fork. The model is told of it as a move of its own.
            # In a conversation, a turn that follows an unreadable reply does not repeat what the seat was told.
            turn = past.turn if space.tools is None else first_asked
            await self._take_recorded_turn(turn, [self._as_own_reply(space, past.action)])
            self._unreadable = 0
        else:
            self._history.see(past.turn)

    def _as_own_reply(self, space: ty.Space, action: Any) -> Completion:
        """Returns the reply with which this actor would have taken an action."""
        if self._loops(self.seat):
            return as_completion(action)
        return Completion("text", reply=write_move(space, action))

    async def _take_recorded_turn(self, turn: ty.Turn, replies: list[Completion]) -> None:
        with self._backend.answering(replies):
            await self._take_turn(turn)

    def _own_replies(self, note: Any) -> list[Completion] | None:
        """Returns the replies in a recorded note, or None unless an actor like this one wrote the note."""
        if not (is_models_note(note) and note["model"] == self._backend.name):
            return None
        replies = list(map(Completion.from_note, note["requests"]))
        return replies if self._could_have_asked(replies) else None

    def _could_have_asked(self, replies: list[Completion]) -> bool:
        """Returns whether this kind of actor makes the requests that these recorded replies answer."""
        return True

    async def _grade(self, turn: ty.Turn) -> None:
        """Asks for grades of the move that led to this view, records the requests, and gives the grades as feedback."""
        with self._blameless():
            question = self._judge.look(turn, self._inbox)
            if question is None:
                return

            async def ask(conversation: Conversation, prompt: str) -> Completion:
                return await self._ask(turn, conversation, lambda: self._in_text(turn, conversation, "", prompt))

            grades, details = await self._judge.grade(turn, question, ask)
            received = self._take_received()
            grading.give(turn, grades, self._note(received, graded_tick=turn.tick - 1, **details), usage_of(received))

    async def _take_turn(self, turn: ty.Turn) -> ty.Reply | ty.Unreadable:
        """Counts the invalid moves in a row, and answers the turn."""
        if turn.rejection:
            self._invalid += 1
        else:
            self._invalid = 0
            self._wordless = ""
        return await self._move(turn)

    async def _move(self, turn: ty.Turn) -> ty.Reply | ty.Unreadable:
        """Asks for a move in the subclass's way, and returns the answer to the turn."""
        raise NotImplementedError

    def _loops(self, seat: ty.Seat) -> bool:
        """Returns whether the actor plays this seat as a tool loop, with `_hear` and `_reply_in_loop`."""
        return False

    @functools.cached_property
    def _loop(self) -> ToolLoop:
        return ToolLoop(tools_of(self.seat) or [])

    def _hear(self, turn: ty.Turn) -> None:
        self._loop.hear(turn, self._inbox.text())
        self._inbox.clear()

    async def _reply_in_loop(
        self, turn: ty.Turn, forms: Callable[[], Forms], **details: Any
    ) -> ty.Reply | ty.Unreadable:
        """Sends the request that `forms` builds, and answers the turn with all of its reply."""
        reply = await self._ask(turn, self._loop, forms)

        def read() -> tuple[Any, list[Said]]:
            return self._loop.take(reply), []

        return self._answer(read, reply.reply, reply, **details)

    def _make_backend(self) -> Backend:
        """Returns the backend that answers this seat's requests, with its time-out and retries."""
        raise NotImplementedError

    async def _ask(self, turn: ty.Turn, history: History[Any], forms: Callable[[], Forms]) -> Completion:
        """Returns the answer to the request that `forms` builds from `history`.

        If the server finds the prompt too long, the older half of the history is dropped and the request is built
        again. Later histories are then kept to the length that was left.
        """
        history.trim(self._history_tokens)
        while True:
            try:
                completion = await self._backend.complete(Request(turn, forms(), self._received))
            except PromptTooLong as error:
                if len(history.exchanges) <= history.least_kept:
                    raise error.final from None
                history.drop((len(history.exchanges) + 1) // 2)
                left = estimate_tokens(history.exchanges) or 1
                self._history_tokens = left if self._history_tokens is None else min(self._history_tokens, left)
            else:
                completion.left_out = history.left_out
                return completion

    def _in_text(self, turn: ty.Turn, conversation: Conversation, heard: str, prompt: str) -> Forms:
        """Returns the request for a reply in plain text: the conversation so far, and then this prompt."""
        chat = conversation.messages(self.system_prompt(turn.seat) + self._how_to_talk(turn.seat), heard, prompt)
        chat[-1]["content"] = self._content(turn, chat[-1]["content"])
        return {"text": {"messages": chat}}

    def _for_move_alone(self, turn: ty.Turn, asked: Forms, unclear: Completion) -> Forms:
        """Returns the request for the move alone, which follows an unclear reply to the text form of `asked`."""
        return {MOVE_ALONE: {"messages": asking_again(asked["text"]["messages"], unclear.reply, turn)}}

    def _see_images(self) -> None:
        """Makes the actor ask its game for a picture of each turn, and show that to the model."""
        self._sees_images = True
        if self.uses is not None:
            self.uses = (*self.uses, "image")

    def _content(self, turn: ty.Turn, text: str) -> Any:
        """Returns the content of the message that shows this turn, with its picture. Earlier turns keep only text."""
        if not self._sees_images:
            return text
        image = turn.image
        if image is None:
            raise ty.Unavailable(f"images=true, but the game draws no picture for '{turn.seat.name}'", permanent=True)
        picture = {"url": f"data:image/png;base64,{base64.b64encode(image).decode()}"}
        return [{"type": "image_url", "image_url": picture}, {"type": "text", "text": text}]

    def _take_received(self) -> list[Completion]:
        received = self._received
        self._received = []
        return received

    @contextlib.contextmanager
    def _blameless(self) -> Iterator[None]:
        """Turns any error in the block into an outage, since only the model's own words can lose it a game.

        Requests that were paid for and are in no note yet are recorded, whatever happens.
        """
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
        """Returns how many unreadable replies in a row forfeit, or None where the trial's own limit applies.

        A trial with no limit gets one here, or unreadable replies would cost money for ever.
        """
        return self._attempts or (None if seat.max_rejections else UNLIMITED_GAME_ATTEMPTS)

    def _answer(
        self, read: Callable[[], tuple[Any, list[Said]]], text: str, reply: Completion | None, **details: Any
    ) -> ty.Reply | ty.Unreadable:
        """Returns the answer with the action that `read` finds, and sends the messages that it finds.

        If `read` raises InputError, `text` is recorded as unreadable. `reply` is None if the turn took no request.
        `details` go into the note.
        """
        action = None
        messages: list[Said] = []
        reason = ""
        is_cut = reply is not None and reply.cut_short
        try:
            action, messages = read()
            if reply and reply.redacted and HIDDEN in str(action):
                raise ty.InputError("the move quotes a credential, or the value of a header or a query")
            self._unreadable = 0
        except ty.InputError as error:
            self._unreadable += 1
            self._wordless = self._wordless or _why_wordless(reply)
            self._check_last_try()
            reason = f"{error}. The reply was cut short by the token cap: be briefer" if is_cut else str(error)
        received = self._take_received()
        note = self._note(received, **details)
        usage = usage_of(received)
        if is_cut:
            usage["cut_off"] = 1
        # The text is counted twice, to leave room for the action or the reason beside it.
        if len(json.dumps([note, text, text])) > PAYLOAD_MIB.value * 2**20:
            self.seat.add_note(None, usage=usage)
            raise ty.Unavailable(f"the prompt and reply are over {PAYLOAD_MIB.name()}", cause="reply_too_large")
        if self._unreadable:
            return ty.Unreadable(text, reason=reason, note=note, usage=usage)
        send_all(self.seat, messages)
        return ty.Reply(action, note=note, usage=usage)

    def _check_last_try(self) -> None:
        """Raises Unavailable at the seat's last try if one of its tries gave no words, so that it does not forfeit."""
        is_last = self._invalid + 1 == self.seat.max_rejections or self._unreadable == self._most_unreadable(self.seat)
        if is_last and self._wordless:
            raise ty.Unavailable(_WORDLESS[self._wordless], cause=self._wordless)

    def _note(self, received: list[Completion], **details: Any) -> dict[str, Any]:
        return note_of(self._backend.name, received, **details)


def _why_wordless(reply: Completion | None) -> str:
    """Returns why a reply has no words, as a key of _WORDLESS. Returns "" if it has words, or only a whole thought."""
    if reply is None or reply.tool_calls or without_thoughts(reply.reply).strip():
        return ""
    if reply.cut_short:
        return "cut_off"
    return "empty_reply" if reply.is_empty else ""
