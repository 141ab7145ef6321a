"""A model in a judge's seat. Each view that the game shows it is graded as the result of the tick before."""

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
"""Takes the earlier attempts, and the present prompt."""


class Judge:
    def __init__(self, attempts: int, *, has_rubric: bool) -> None:
        self._attempts, self._has_rubric = attempts, has_rubric
        self._last_view: str | None = None

    def look(self, turn: ty.Turn, inbox: Inbox) -> str | None:
        """The question about this view, if a move led to it."""
        before, self._last_view = self._last_view, describe_observation(turn)
        if not turn.tick:
            return None
        question = grading.question(turn.seat, before, inbox.text(), self._last_view)
        inbox.clear()
        return question

    async def grade(self, turn: ty.Turn, question: str, ask: Ask) -> tuple[list[grading.Grade], dict[str, Any]]:
        """The grades, and details for the note. A move that it cannot grade costs the players nothing."""
        conversation, prompt, reason = Conversation(remembers=True), question, ""
        for _ in range(self._attempts):
            try:
                completion = await ask(conversation, prompt)
                if completion.cut_short:
                    raise ty.InputError("the reply was cut short by the token cap: be briefer")
                return grading.read_grades(completion.reply, turn.seat, has_rubric=self._has_rubric), {}
            except ty.InputError as error:
                conversation.add("", prompt, completion.reply)
                reason, prompt = str(error), f"That cannot be read: {error}\n\n{question}"
            except ty.Unavailable as error:
                if error.cause not in (CONTENT_FILTER, PROMPT_TOO_LONG):
                    raise
                reason = str(error)
                break
        _warn("'%s' gives no grade for tick %d: %s", turn.seat.name, turn.tick - 1, reason, trial=turn.seat.trial_id)
        return [], {"not_graded": reason}
