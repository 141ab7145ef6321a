"""Defines the actor `llm:MODEL`, in which the model answers in text."""

from typing import Any

import trialyard as ty
from trialyard.agents.backends.base import Backend
from trialyard.agents.backends.completion import Completion
from trialyard.agents.backends.providers.model import Model, ModelOptions
from trialyard.agents.options import check_flags
from trialyard.agents.text.views import tools_of
from trialyard.agents.text_actor import TextActor
from trialyard.agents.tool_loop import NATIVE


class LLMActor(TextActor):
    """A language model that answers in text. It is the actor `llm:MODEL`, and needs the extra `llm`.

    It is a `TextActor` that sends its prompts to a model's server, in place of calling `ask`. The
    model's move is what follows the last `<Action>` of its reply. In a judge's seat it grades moves.

    Override `system_prompt`, `prompt` or `read` to change what is asked, or how the reply is read.

    In a `ToolGame` it is a plain tool loop, with native calls and one request a step. It is asked in text there too if
    it overrides `prompt` or `read`, or has one of the options `talk` and `images`.

    Args:
        model: The model's name, as its server knows it.
        history: Whether prompts keep the earlier turns. Even without it, they keep rejected attempts and, except in a
            board game, the opening view. Default: False.
        strict: Whether to read as CAMEL does, where the move is the first `<Action>` that bare digits follow. Default:
            False.
        images: Whether the game's picture goes with the present turn. A game that draws none stops the run. Default:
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
        api: The API that the server is asked in: "chat", "responses" for OpenAI's Responses, or "anthropic" for
            Anthropic's Messages. The last needs the extra `anthropic`, and reads the variables ANTHROPIC_BASE_URL and
            ANTHROPIC_API_KEY in place of OpenAI's. Default: "chat".
        temperature: The sampling temperature. Default: the server's.
        max_tokens: The token cap of each reply, reasoning included. Default: 0, which leaves it to the server.
            Anthropic's API needs a cap, so there it means 20,000, or the model's most if that is less.
        extra: Further fields for each request, such as `{"top_p": 0.9}`. Default: none.
        base_url: The server's base URL. Default: OPENAI_BASE_URL, or else OpenAI's own server.
        api_key: The server's key. Default: OPENAI_API_KEY, which is sent only to the default server.
        api_key_env: The name of the environment variable that holds the key, in place of `api_key`. Default: none.
        concurrency: The most requests at a time to this base URL, from this process or from all of a run's workers. The
            lowest of the seats in play applies. Default: 8.
        token_budget: The most tokens that this actor may use, over the run or the life of its service. Requests in
            flight may overshoot it. Default: no limit.
        input_price: The price of a million input tokens, in any currency. Prices apply where the server states no cost.
            Default: none.
        output_price: The price of a million output tokens, which must be given with `input_price`. Default: none.
        cached_price: The price of a million input tokens that the provider had cached. Default: `input_price`, or a
            tenth of it in Anthropic's API.
        cache_write_price: The price of a million input tokens that the provider wrote to its cache. Default: 1.25 times
            `input_price`.
        cache: The folder in which replies are kept, so that a rerun sends no request. True is `.trialyard/cache`, and
            False is no cache. Default: TRIALYARD_CACHE, or else no cache.

    Attributes:
        model: The model's name.
        seat: The actor's seat, once its trial has begun.
        uses: The parts of a turn that the actor reads. Default: "legal_actions" and "text".
        response_timeout: The seconds for a turn. Default: four times `timeout`, and at least 600.
        errors_are_outages: True, so that an exception in the actor's code is never a loss.

    Raises:
        InputError: An option has a wrong value, or there is no key for the provider's own server.
    """

    def __init__(
        self, model: str, *, history: bool = False, strict: bool = False, images: bool = False, **options: Any
    ) -> None:
        self._model = Model(model, ModelOptions.taking(options))
        super().__init__(history=history, strict=strict, **options)
        self.model = model
        check_flags(images=images)
        if images:
            self._see_images()

    def _make_backend(self) -> Backend:
        return self._model.backend(self._retries, self._timeout)

    def _loops(self, seat: ty.Seat) -> bool:
        has_own_words = type(self).prompt is not TextActor.prompt or type(self).read is not TextActor.read
        return tools_of(seat) is not None and not (has_own_words or self._talks or self._sees_images)

    async def _move(self, turn: ty.Turn) -> ty.Reply | ty.Unreadable:
        if not self._loops(turn.seat):
            return await super()._move(turn)
        self._hear(turn)
        return await self._reply_in_loop(turn, lambda: {NATIVE: self._loop.request(self.system_prompt(turn.seat))})

    def _could_have_asked(self, replies: list[Completion]) -> bool:
        if self._loops(self.seat):
            return [reply.form for reply in replies] == [NATIVE]
        return super()._could_have_asked(replies)
