"""An actor that is asked for its moves in words, by whatever means its subclass has."""

import asyncio
import functools
import inspect
import logging
import time
from typing import Any, Self

import trialyard as ty
from trialyard.agents.completion import Completion
from trialyard.agents.conversation import Chat, Conversation, trim
from trialyard.agents.options import check_flags
from trialyard.agents.outages import LONGEST_BACK_OFF, Overloaded, back_off, gave_up, refund_time
from trialyard.agents.replies import question, read_move
from trialyard.agents.replying import ReplyingActor
from trialyard.agents.talk import Said, quoted, split_messages
from trialyard.errors import MalformedTurnError, describe
from trialyard.logs import Throttle

_warn = Throttle(logging.getLogger("trialyard.actor"), logging.WARNING)


class Prompt(str):
    """All that the agent needs, as one text. `messages` is the same as a chat."""

    messages: Chat

    @classmethod
    def of(cls, messages: Chat) -> Self:
        parts = (
            f"You replied:\n{quoted(one['content'])}" if one["role"] == "assistant" else one["content"]
            for one in messages
        )
        prompt = cls("\n\n".join(parts))
        prompt.messages = messages
        return prompt


class TextActor(ReplyingActor):
    """Write `ask`. Override `system_prompt`, `prompt` or `read` to change what is asked, or how the reply is read."""

    _strict = _remembers = False

    def __init__(self, *, history: bool = False, strict: bool = False, **options: Any) -> None:
        super().__init__(**options)
        check_flags(history=history, strict=strict)
        self._strict, self._remembers = strict, history

    async def ask(self, prompt: str) -> str:
        """Returns the agent's reply. If it raises, that is an outage, and it is asked again."""
        raise ty.Unavailable(f"{type(self).__name__} needs an ask method", permanent=True)

    def prompt(self, turn: ty.Turn) -> str:
        return question(turn, strict=self._strict)

    def read(self, reply: str, turn: ty.Turn) -> Any:
        """Returns the action, or raises ty.InputError with what the model should be told."""
        return read_move(reply, turn, strict=self._strict)

    @functools.cached_property
    def _conversation(self) -> Conversation:
        return Conversation(remembers=self._remembers)

    @functools.cached_property
    def _received(self) -> list[Completion]:
        return []

    async def _move(self, turn: ty.Turn) -> ty.Reply | ty.Unreadable:
        conversation = self._conversation
        conversation.begin_turn(turn)
        prompt = self._inbox.text() + self.prompt(turn)
        completion = await self._ask_in_text(turn, conversation, prompt)
        conversation.add(prompt, completion.reply)
        self._inbox.clear()
        return self._answer(lambda: self._read_completion(completion, turn), completion.reply, completion)

    def _read_completion(self, completion: Completion, turn: ty.Turn) -> tuple[Any, list[Said]]:
        rest, messages = split_messages(completion.reply, turn.seat) if self._talks else (completion.reply, [])
        # In a truncated reply, an <Action> with no closing tag may be only a move that it was considering.
        if completion.cut_short and not self._strict and not rest.rstrip().lower().endswith("</action>"):
            is_raw = turn.seat.action_space and turn.seat.action_space.is_raw
            raise ty.InputError(f"the reply does not reach its {'end' if is_raw else 'closing <Action>'}")
        return self.read(rest, turn), messages

    def _could_have_asked(self, replies: list[Completion]) -> bool:
        """`react:` with the same model makes other requests."""
        return len(replies) == 1 and replies[0].form in ("text", "action")

    def _take_received(self) -> list[Completion]:
        received, self._received = self._received, []
        return received

    async def _ask_in_text(self, turn: ty.Turn, conversation: Conversation, prompt: str) -> Completion:
        trim(conversation.history, self._history_tokens)
        if self._recorded:
            return self._recorded.popleft()
        system = self.system_prompt(turn.seat) + self._how_to_talk(turn.seat)
        whole = Prompt.of(conversation.messages(system, prompt))
        for attempt in range(self._retries + 1):
            began, wait = time.monotonic(), 0.0
            try:
                async with asyncio.timeout(self._timeout) as deadline:
                    completion = await self._request(turn, whole)
            except Exception as error:
                if _is_final(error):
                    raise
                wait = error.retry_after if isinstance(error, Overloaded) else 0.0
                detail = f"no answer within {self._timeout:g} s" if deadline.expired() else describe(error)
            else:
                completion.prompt, completion.seconds = whole.messages, round(time.monotonic() - began, 3)
                self._received.append(completion)
                return completion
            refund_time(turn, began)
            detail, seconds = self._without_secrets(detail), round(time.monotonic() - began, 3)
            self._received.append(Completion("text", error=detail, seconds=seconds))
            if attempt == self._retries or wait > LONGEST_BACK_OFF:
                break
            _warn("'%s' will be asked again: %s", turn.seat.name, detail, trial=turn.seat.trial_id)
            await back_off(turn, attempt, wait)
        raise gave_up(detail, attempt + 1)

    async def _request(self, turn: ty.Turn, prompt: Prompt) -> Completion:
        reply: object = self.ask(prompt)
        if not isinstance(reply := await reply if inspect.isawaitable(reply) else reply, str):
            raise ty.Unavailable(f"ask must return a str, not {type(reply).__name__}", permanent=True)
        return Completion("text", reply=reply.encode(errors="replace").decode())


def _is_final(error: Exception) -> bool:
    if isinstance(error, ty.Unavailable):
        return error.permanent or bool(error.cause)
    return isinstance(error, ty.Forfeit | MalformedTurnError)
