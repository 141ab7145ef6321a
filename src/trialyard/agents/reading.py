"""Reads the answer to one turn: a reply and, if that was unclear, a second reply with the move alone."""

import json
from collections.abc import Callable
from typing import Any

import trialyard as ty
from trialyard.agents.backends.completion import Completion
from trialyard.agents.text.prompts import write_move
from trialyard.agents.text.replies import UnclearError, as_listed, read_move
from trialyard.agents.text.talk import Said, split_messages

STRUCTURED = "action"  # the form of an answer that is data, and its key in `sent_back`


class Reading:
    """The move and the messages that one turn's replies hold. Give each reply to `take`, and then call `result`."""

    def __init__(
        self, turn: ty.Turn, *, talks: bool, strict: bool = False, read: Callable[[str, ty.Turn], Any] | None = None
    ) -> None:
        """Begins to read a turn's answer. A function that is given as `read` takes the place of `read_move`."""
        self.unclear: str | None = None
        """The first reply, once it has turned out to be unclear."""
        self._turn = turn
        self._talks = talks
        self._strict = strict
        self._read = read
        self._action: Any = None
        self._messages: list[Said] = []
        self._error: ty.InputError | None = None

    def take(self, reply: Completion) -> bool:
        """Returns whether a reply settles the answer, as a move or as unreadable. If not, ask for the move alone."""
        try:
            self._action = self._move_in(reply)
        except ty.InputError as error:
            if isinstance(error, UnclearError) and self.unclear is None:
                self.unclear = reply.reply
                return False
            self._error = error
        return True

    def result(self) -> tuple[Any, list[Said]]:
        """Returns the action and the messages, or raises InputError with what the model should be told."""
        if self._error:
            raise self._error
        return self._action, self._messages

    def _move_in(self, reply: Completion) -> Any:
        """Returns the move in a reply, and keeps the reply's messages. Raises InputError if it cannot be read."""
        space = self._turn.seat.action_space
        words = reply.reply
        assert space
        if reply.form == STRUCTURED:
            return as_listed(read_data(space, reply.sent_back[STRUCTURED]), self._turn)
        if self._talks:
            words, messages = split_messages(words, self._turn)
            self._messages = self._messages or messages
        if reply.cut_short and space.is_raw:
            raise ty.InputError("the reply does not reach its end")
        # In a reply that was cut short, an <Action> may be only a move under consideration, or the start of a move.
        if reply.cut_short and not self._strict and not words.rstrip().lower().endswith("</action>"):
            raise ty.InputError("the reply does not reach its closing <Action>")
        if self._read:
            return self._read(words, self._turn)
        return read_move(words, self._turn, strict=self._strict, unclear=self.unclear)


def read_data(space: ty.Space, data: Any) -> Any:
    """Returns the action that an agent gave as JSON data, or raises InputError."""
    # Unlike `from_json`, `from_text` refuses a message that leaves a field out.
    is_message = isinstance(data, dict) and "properties" in space.schema() and space.tools is None
    return space.from_text(json.dumps(data)) if is_message else space.from_json(data)


def structured(space: ty.Space, data: Any, sent_back: dict[str, Any]) -> Completion:
    """Returns the completion for a move that came as data.

    Its `reply` is the move as a model would have written it, for use in histories and exports.
    """
    try:
        words = write_move(space, read_data(space, data))
    except ty.InputError:
        words = json.dumps({STRUCTURED: data}, ensure_ascii=False)
    return Completion(STRUCTURED, reply=words, sent_back={**sent_back, STRUCTURED: data})
