"""An actor that is asked for its moves in words."""

import functools
from typing import Any

import trialyard as ty
from trialyard.agents.backends.asking import Asking
from trialyard.agents.backends.base import Backend, Forms
from trialyard.agents.backends.completion import Completion
from trialyard.agents.backends.trying import Retrying, Timed
from trialyard.agents.options import check_flags
from trialyard.agents.reading import Reading
from trialyard.agents.replying import ReplyingActor
from trialyard.agents.text.conversation import Conversation
from trialyard.agents.text.prompts import MOVE_ALONE, question
from trialyard.agents.text.replies import read_move


class TextActor(ReplyingActor):
    """Write `ask`. Override `system_prompt`, `prompt` or `read` to change what is asked, or how the reply is read."""

    _strict = _remembers = False
    _reading: Reading | None = None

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
        return read_move(reply, turn, strict=self._strict, unclear=self._reading.unclear if self._reading else None)

    @functools.cached_property
    def _history(self) -> Conversation:  # type: ignore[override]
        return Conversation(remembers=self._remembers)

    def _make_backend(self) -> Backend:
        return self._with_retries(Asking(type(self).__name__, self.ask))

    def _with_retries(self, backend: Backend) -> Backend:
        return Retrying(Timed(backend, self._timeout), self._retries)

    async def _move(self, turn: ty.Turn) -> ty.Reply | ty.Unreadable:
        conversation = self._history
        heard, prompt = self._inbox.text(), self.prompt(turn)
        conversation.begin_turn(turn, prompt)

        def forms() -> Forms:
            return self._in_text(turn, conversation, heard, prompt)

        self._reading = reading = Reading(turn, talks=self._talks, strict=self._strict, read=self.read)
        first = reply = await self._ask(turn, conversation, forms)
        if not reading.take(first):
            reply = await self._ask(turn, conversation, lambda: self._for_move_alone(turn, forms(), first))
            reading.take(reply)
        conversation.add(heard, prompt, reply.reply)
        self._inbox.clear()
        return self._answer(reading.result, reply.reply, reply)

    def _could_have_asked(self, replies: list[Completion]) -> bool:
        """`react:` with the same model makes other requests."""
        return [one.form for one in replies] in (["text"], ["action"], ["text", MOVE_ALONE], ["text", "action"])
