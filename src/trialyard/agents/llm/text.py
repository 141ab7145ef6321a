"""`llm:MODEL`: the model answers in text."""

from typing import Any

import trialyard as ty
from trialyard.agents.conversation import Conversation
from trialyard.agents.llm.base import ModelActor
from trialyard.agents.options import check_flags
from trialyard.agents.replies import question, read_move
from trialyard.agents.talk import Said, split_messages


class LLMActor(ModelActor):
    """Override `system_prompt`, `prompt` or `read` to change what is asked, or how the answer is read."""

    def __init__(self, model: str, *, history: bool = False, strict: bool = False, **options: Any) -> None:
        super().__init__(model, **options)
        check_flags(history=history, strict=strict)
        self._strict = strict
        self._conversation = Conversation(remembers=history)

    def prompt(self, turn: ty.Turn) -> str:
        return question(turn)

    def read(self, reply: str, turn: ty.Turn) -> Any:
        """Returns the action, or raises ty.InputError with what the model should be told."""
        return read_move(reply, turn, strict=self._strict)

    async def _move(self, turn: ty.Turn) -> ty.Reply | ty.Unreadable:
        conversation = self._conversation
        conversation.begin_turn(turn)
        prompt = self._inbox.text() + self.prompt(turn)
        completion = await self._ask_in_text(turn, conversation, prompt)
        conversation.add(prompt, text := completion.reply)
        self._inbox.clear()

        def read() -> tuple[Any, list[Said]]:
            rest, messages = split_messages(text, turn.seat) if self._talks else (text, [])
            # In a truncated reply, an <Action> with no closing tag may be only a move that it was considering.
            if completion.cut_short and not self._strict and not rest.rstrip().lower().endswith("</action>"):
                raise ty.InputError("the reply does not reach its closing <Action>")
            return self.read(rest, turn), messages

        return self._answer(read, text, completion)
