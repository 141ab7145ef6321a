"""What `llm:` and `react:` share: a model's options, and how its server is asked."""

import base64
import os
from collections.abc import Callable, Mapping
from typing import Any

import trialyard as ty
from trialyard.agents.completion import Completion
from trialyard.agents.conversation import Conversation, estimate_tokens, trim
from trialyard.agents.llm.billing import Billing, usage_of
from trialyard.agents.llm.cache import open_cache
from trialyard.agents.llm.credentials import find_credentials
from trialyard.agents.llm.provider import Forms, PromptTooLong, Provider
from trialyard.agents.llm.server import server_for
from trialyard.agents.llm.traits import Traits, traits_of
from trialyard.agents.options import check_flags, check_number
from trialyard.agents.replying import ReplyingActor
from trialyard.extras import require


class ModelActor(ReplyingActor):
    def __init__(
        self,
        model: str,
        *,
        temperature: float | None = None,
        max_tokens: int = 0,
        extra: Mapping[str, Any] | None = None,
        token_budget: int | None = None,
        base_url: str | None = None,
        api_key: str | None = None,
        api_key_env: str | None = None,
        concurrency: int | None = None,
        images: bool = False,
        input_price: float | None = None,
        output_price: float | None = None,
        cached_price: float | None = None,
        cache: str | os.PathLike[str] | bool | None = None,
        **options: Any,
    ) -> None:
        require("openai", "llm")
        if not model:
            raise ty.InputError("name a model, as in llm:MODEL")
        super().__init__(**options)
        check_number("max_tokens", max_tokens, int, 0)
        for name, number in {"token_budget": token_budget, "concurrency": concurrency}.items():
            check_number(name, 1 if number is None else number, int, 1)
        check_number("temperature", temperature or 0, float, 0)
        if not isinstance(extra or {}, Mapping):
            raise ty.InputError("extra is a mapping of request fields, as in extra.top_p=0.9")
        check_flags(images=images)
        self.model, self._sees_images = model, images
        if images and self.uses is not None:
            self.uses = (*self.uses, "image")
        settings = {"temperature": temperature, "max_tokens": max_tokens or None, **(extra or {})}
        if "max_completion_tokens" in settings:
            del settings["max_tokens"]
        self._settings = {name: value for name, value in settings.items() if value is not None}
        server = server_for(find_credentials(base_url, api_key, api_key_env), concurrency)
        billing = Billing(model, token_budget, input_price, output_price, cached_price)
        self._provider = Provider(
            server, model, list(self._settings), billing, open_cache(cache), self._retries, self._timeout
        )

    @property
    def _traits(self) -> Traits:
        return traits_of(self.seat, self.model)

    def _take_received(self) -> list[Completion]:
        return self._provider.take_received()

    def _usage(self, received: list[Completion]) -> dict[str, float]:
        return usage_of(received)

    def _noted_as(self) -> str:
        return self.model

    def _without_secrets(self, text: str) -> str:
        return self._provider.server.credentials.without_any_key(text)

    async def _ask(self, turn: ty.Turn, history: list[Any], forms: Callable[[], Forms]) -> Completion:
        """`forms` builds the requests from `history`, whose oldest entries go when it is too long."""
        trim(history, self._history_tokens)
        if self._recorded:
            return self._recorded.popleft()
        common = {"model": self.model, **self._settings}
        if (rollout := turn.seat.rollout) is not None:
            common["seed"] = common["seed"] + rollout if type(common.get("seed")) is int else turn.sampling_seed
        while True:
            try:
                return await self._provider.complete(turn, {name: common | own for name, own in forms().items()})
            except PromptTooLong:
                if not history:
                    raise
                del history[: (len(history) + 1) // 2]
                self._history_tokens = min(self._history_tokens, estimate_tokens(history) or 1)

    async def _ask_in_text(self, turn: ty.Turn, conversation: Conversation, prompt: str) -> Completion:
        system = self.system_prompt(turn.seat) + self._how_to_talk(turn.seat)
        content = self._content(turn, prompt)
        return await self._ask(
            turn, conversation.history, lambda: {"text": {"messages": conversation.messages(system, content)}}
        )

    def _content(self, turn: ty.Turn, text: str) -> Any:
        """Of the message that shows this turn. Earlier ones keep only their text."""
        if not self._sees_images:
            return text
        if (image := turn.image) is None:
            raise ty.Unavailable(f"images=true, but the game draws no picture for '{turn.seat.name}'", permanent=True)
        picture = {"url": f"data:image/png;base64,{base64.b64encode(image).decode()}"}
        return [{"type": "image_url", "image_url": picture}, {"type": "text", "text": text}]
