"""`llm:MODEL`: the model answers in text."""

from dataclasses import dataclass
from typing import Any

import trialyard as ty
from trialyard.agents.llm.base import ModelActor
from trialyard.agents.replies import question, read_move, without_thoughts


@dataclass
class _Exchange:
    prompt: str
    reply: str


class LLMActor(ModelActor):
    """Override `system_prompt`, `prompt` or `read` to change what is asked, or how the answer is read."""

    def __init__(self, model: str, *, history: bool = False, strict: bool = False, **options: Any) -> None:
        super().__init__(model, **options)
        if history not in (True, False) or strict not in (True, False):
            raise ty.InputError("history and strict are true or false")
        self._remembers = history
        self._strict = strict
        self._history: list[_Exchange] = []

    def prompt(self, turn: ty.Turn) -> str:
        return question(turn)

    def read(self, reply: str, turn: ty.Turn) -> Any:
        """Returns the action, or raises ty.InputError with what the model should be told."""
        return read_move(reply, turn, strict=self._strict)

    async def act(self, turn: ty.Turn) -> ty.Reply | ty.Unreadable:
        self._check_attempts(turn)
        if not (self._remembers or turn.rejection):
            self._history.clear()
        prompt = self.prompt(turn)

        def forms() -> dict[str, dict[str, Any]]:
            messages = [{"role": "system", "content": self.system_prompt(turn.seat)}]
            for past in self._history:
                messages += [{"role": "user", "content": past.prompt}, {"role": "assistant", "content": past.reply}]
            return {"text": {"messages": [*messages, {"role": "user", "content": prompt}]}}

        reply = await self._ask(turn, self._history, forms)
        self._history.append(_Exchange(prompt, without_thoughts(reply.text).strip() or "(no answer)"))

        def read() -> Any:
            # In a truncated reply, an <Action> with no closing tag may be only a move that it was considering.
            if reply.cut_short and not self._strict and not reply.text.rstrip().lower().endswith("</action>"):
                raise ty.InputError("the reply does not reach its closing <Action>")
            return self.read(reply.text, turn)

        return self._answer(read, reply.text, cut_short=reply.cut_short)
