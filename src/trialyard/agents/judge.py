"""Lets a model judge. Each view that the game shows its seat is graded as the result of the tick before."""

import logging
from collections.abc import Awaitable, Callable
from typing import Any

import trialyard as ty
from trialyard._util.logs import Throttle
from trialyard.agents.backends.completion import Completion
from trialyard.agents.backends.outages import CONTENT_FILTER, PROMPT_TOO_LONG
from trialyard.agents.text import grading
from trialyard.agents.text.conversation import Conversation
from trialyard.agents.text.talk import Inbox
from trialyard.agents.text.views import describe_observation

_warn = Throttle(logging.getLogger("trialyard.llm"), logging.WARNING)

Ask = Callable[[Conversation, str], Awaitable[Completion]]
"""A function that asks the model, given the earlier attempts and the present prompt."""


class Judge:
    """Asks a model for grades of each move, and asks again if its reply cannot be read."""

    def __init__(self, attempts: int, *, has_rubric: bool) -> None:
        self._attempts = attempts
        self._has_rubric = has_rubric
        self._last_view: str | None = None

    def look(self, turn: ty.Turn, inbox: Inbox) -> str | None:
        """Remembers a view, and returns the question about it. Returns None at tick 0, which no move has led to."""
        before = self._last_view
        self._last_view = describe_observation(turn)
        if not turn.tick:
            return None
        question = grading.question(turn.seat, before, inbox.text(), self._last_view)
        inbox.clear()
        return question

    async def grade(self, turn: ty.Turn, question: str, ask: Ask) -> tuple[list[grading.Grade], dict[str, Any]]:
        """Returns the model's grades, and details for the note.

        A move that the model cannot grade gets no grades and a warning, and so costs the players nothing.
        """
        conversation = Conversation(remembers=True)
        prompt = question
        reason = ""
        for _ in range(self._attempts):
            try:
                completion = await ask(conversation, prompt)
                if completion.cut_short:
                    raise ty.InputError("the reply was cut short by the token cap: be briefer")
                return grading.read_grades(completion.reply, turn.seat, has_rubric=self._has_rubric), {}
            except ty.InputError as error:
                conversation.add("", prompt, completion.reply)
                reason = str(error)
                prompt = f"That cannot be read: {error}\n\n{question}"
            except ty.Unavailable as error:
                if error.cause not in (CONTENT_FILTER, PROMPT_TOO_LONG):
                    raise
                reason = str(error)
                break
        _warn("'%s' gives no grade for tick %d: %s", turn.seat.name, turn.tick - 1, reason, trial=turn.seat.trial_id)
        return [], {"not_graded": reason}
