"""Carries a task's whole row in one field of a config, and its scores in a step's info."""

import json
from collections.abc import Mapping
from typing import Any

from trialyard.errors import InputError, brief
from trialyard.spec.document import plain

SCORES = "task_scores"
"""The key of a step's `info` that has the named scores, each a truth value or a number. The main one is first."""
ANSWER = "task_answer"
"""The key of the last step's `info` that has the answer given to `finish`, if one was given."""
SCORE_ERROR = "score_error"
"""The cause of a game whose scorer has failed."""


class ScoreError(Exception):
    """A scorer's failure. It is no `Error`, so that its traceback is logged."""


END_CONVERSATION = "end_conversation"
USER_RULES = (
    "You are the user in a conversation with an assistant. Write only the user's next message, and use only the facts "
    f"below. When all that you want has been done or refused, call the tool {END_CONVERSATION}. The assistant can do "
    "nothing after that, so never call it in a reply that asks for something or agrees to it.\n\n"
)
"""The words that open every simulated user's brief, before those that its task gives."""


def task_as_json(task: Any) -> str:
    """Returns a task, which is a mapping or the JSON of one, as the text that the config holds."""
    try:
        row = json.loads(task) if isinstance(task, str) else plain(task)
        if isinstance(row, Mapping):
            return json.dumps(dict(row))
    except (TypeError, ValueError, RecursionError) as error:
        raise InputError(f"the task is not JSON: {error}") from None
    raise InputError(f"a task is a mapping of its fields, not {brief(task)}")
