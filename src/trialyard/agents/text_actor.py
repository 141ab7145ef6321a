"""Defines `TextActor`, the base of every actor that is asked for its moves in words."""

import functools
from typing import Any

import trialyard as ty
from trialyard.agents.asking import Asking
from trialyard.agents.backends.base import Backend, Forms
from trialyard.agents.backends.completion import Completion
from trialyard.agents.backends.providers.model import ModelOptions
from trialyard.agents.backends.trying import Retrying, Timed
from trialyard.agents.gateway.options import GatewayOptions
from trialyard.agents.options import check_flags
from trialyard.agents.reading import Reading
from trialyard.agents.replying import ReplyingActor
from trialyard.agents.text.conversation import Conversation
from trialyard.agents.text.prompts import MOVE_ALONE, question
from trialyard.agents.text.replies import read_move


class TextActor(ReplyingActor):
    """An actor that is asked for its moves in words. Subclass it, and write `ask`.

    It writes the prompts, reads the move out of each reply, asks again after an outage or an unreadable reply, and
    records every request. It can talk, and in a judge's seat it grades moves. An exception in any of its methods is an
    outage, and never a loss.

    An agent that makes its own requests can send them to `prompt.base_url` with `prompt.api_key`, which needs the extra
    `harness`. They are then recorded, priced, cached and limited as a `Harness`'s are, with the same further options,
    and an exception in `ask` is an outage only if the provider has failed. `timeout` then holds for each of those
    requests, and `response_timeout` for `ask`.

    Override `system_prompt`, `prompt` or `read` to change what is asked, or how the reply is read. If you write an
    `__init__`, pass `**options` on to keep the options below.

    Args:
        history: Whether prompts keep the earlier turns. Even without it, they keep rejected attempts and, except in a
            board game, the opening view. Default: False.
        strict: Whether to read as CAMEL does, where the move is the first `<Action>` that bare digits follow. Default:
            False.
        **options: Any of the following, which are all keywords.
        system: The text that stands before the rules in the system prompt. Default: a brief of one line.
        system_file: The path of a text file that takes the place of `system`. Default: none.
        history_tokens: The most tokens of history in a prompt, at an estimated 4 characters a token. The oldest
            exchanges go first. Default: 8000, and no limit in a `ToolGame`.
        attempts: The unreadable replies in a row after which the seat forfeits, or a judge leaves a move ungraded. The
            game's `max_rejections` applies too. Default: that limit alone, or 3 for a judge or a game that has none.
        retries: The further tries of a request after an outage. Default: 5.
        timeout: The seconds for each try of a request. Default: 240.
        talk: Whether the actor may send messages. It always hears them. Default: False.
        hear_feedback: Whether feedback on its moves goes into its prompts. Default: True.
        rubric: What a judge grades by. It is only for a judge's seat. Default: how well the move serves its player.

    Attributes:
        seat: The actor's seat, once its trial has begun.
        uses: The parts of a turn that the actor reads. Default: "legal_actions" and "text".
        response_timeout: The seconds for a turn. Default: four times `timeout`, and at least 600.
        errors_are_outages: True, so that an exception in the actor's code is never a loss.

    Raises:
        InputError: An option has a wrong value.
    """

    _shares_options_with = ModelOptions  # tells the check of option names that `**options` includes these

    # The defaults stand here, so that a user's subclass need not call __init__.
    _model_options: ModelOptions | None = None
    _strict = False
    _remembers = False
    _reading: Reading | None = None

    def __init__(self, *, history: bool = False, strict: bool = False, **options: Any) -> None:
        if ModelOptions.among(options):
            self._model_options = ModelOptions.taking(options)
        super().__init__(**options)
        check_flags(history=history, strict=strict)
        self._strict = strict
        self._remembers = history

    async def ask(self, prompt: str) -> str:
        """Asks your agent for a reply. If this blocks, make it a plain `def` and mark it `@ty.threaded`.

        If it raises or takes longer than `timeout`, that is an outage, and it is called again up to `retries` times.

        Args:
            prompt: All that the agent needs: the rules, the view, the legal actions, and after a rejection its earlier
                reply and the reason. `prompt.messages` is the same as a list of chat messages.

        Returns:
            The agent's reply. In most games it must end with `<Action>` and the move.

        Raises:
            Forfeit: Raise it to give up.
            Unavailable: Raise it with `permanent=True` to stop the run.
        """
        raise ty.Unavailable(f"{type(self).__name__} needs an ask method", permanent=True)

    def prompt(self, turn: ty.Turn) -> str:
        """Writes the question for one turn, which follows the system prompt and the history.

        Args:
            turn: The turn that the agent is to answer.

        Returns:
            By default the reason for any rejection, the seat's view, the legal actions or else the action's schema, and
            how to write the move.
        """
        return question(turn, strict=self._strict)

    def read(self, reply: str, turn: ty.Turn) -> Any:
        """Reads the move out of a reply.

        Args:
            reply: The agent's reply. With `talk`, its messages have been taken out.
            turn: The turn that the reply answers.

        Returns:
            The action, which by default is what follows the last `<Action>`.

        Raises:
            InputError: The reply cannot be read. The agent is told the error's message, and is asked again.
        """
        unclear = self._reading.unclear if self._reading else None
        return read_move(reply, turn, strict=self._strict, unclear=unclear)

    @functools.cached_property
    def _history(self) -> Conversation:  # type: ignore[override]
        return Conversation(remembers=self._remembers)

    def _make_backend(self) -> Backend:
        asking = Asking(type(self).__name__, self.ask, self._timeout, self._gateway_options)
        return Retrying(Timed(asking, None), self._retries)

    def _gateway_options(self) -> GatewayOptions:
        return GatewayOptions(type(self).__name__, self._model_options or ModelOptions(), self._retries, self._timeout)

    def _with_retries(self, backend: Backend) -> Backend:
        """Wraps a backend in this actor's `timeout` and `retries`."""
        return Retrying(Timed(backend, self._timeout), self._retries)

    async def _move(self, turn: ty.Turn) -> ty.Reply | ty.Unreadable:
        """Asks for a move in text. After an unclear reply, asks once more for the move alone."""
        conversation = self._history
        heard = self._inbox.text()
        prompt = self.prompt(turn)
        conversation.begin_turn(turn, prompt)

        def forms() -> Forms:
            return self._in_text(turn, conversation, heard, prompt)

        reading = Reading(turn, talks=self._talks, strict=self._strict, read=self.read)
        self._reading = reading
        reply = await self._ask(turn, conversation, forms)
        if not reading.take(reply):
            unclear = reply
            reply = await self._ask(turn, conversation, lambda: self._for_move_alone(turn, forms(), unclear))
            reading.take(reply)
        conversation.add(heard, prompt, reply.reply)
        self._inbox.clear()
        return self._answer(reading.result, reply.reply, reply)

    def _could_have_asked(self, replies: list[Completion]) -> bool:
        """Returns whether these are a text actor's replies. `react:` with the same model makes other requests."""
        forms = [reply.form for reply in replies]
        return forms in (["text"], ["action"], ["text", MOVE_ALONE], ["text", "action"])
