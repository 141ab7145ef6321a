"""Checks a model's options, and builds the backend that they describe."""

import asyncio
import inspect
import os
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import trialyard as ty
from trialyard._util.imports import require
from trialyard.agents.backends.base import Backend, Request, Wrapper
from trialyard.agents.backends.completion import Completion
from trialyard.agents.backends.providers.adapting import Adapting
from trialyard.agents.backends.providers.billing import Billed, Prices
from trialyard.agents.backends.providers.cache import Cached, open_cache
from trialyard.agents.backends.providers.credentials import find_credentials
from trialyard.agents.backends.providers.queueing import Queued
from trialyard.agents.backends.providers.server import ChatServer, server_for
from trialyard.agents.backends.trying import Retrying, Timed
from trialyard.agents.options import check_flags, check_number


class Model:
    """The options of a language model and its server, which `LLMActor` and `ReActActor` share and document."""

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
        cache_write_price: float | None = None,
        cache: str | os.PathLike[str] | bool | None = None,
    ) -> None:
        require("openai", "llm")
        if not model:
            raise ty.InputError("name a model, as in llm:MODEL")
        check_number("max_tokens", max_tokens, int, 0)
        for name, number in {"token_budget": token_budget, "concurrency": concurrency}.items():
            check_number(name, 1 if number is None else number, int, 1)
        check_number("temperature", temperature or 0, float, 0)
        if not isinstance(extra or {}, Mapping):
            raise ty.InputError("extra is a mapping of request fields, as in extra.top_p=0.9")
        check_flags(images=images)
        settings = {"temperature": temperature, "max_tokens": max_tokens or None, **(extra or {})}
        if "max_completion_tokens" in settings:
            del settings["max_tokens"]
        self.settings = {name: value for name, value in settings.items() if value is not None}
        """The fields of a request that the user has set."""
        self.sees_images = images
        self._name = model
        self._token_budget = token_budget
        self._concurrency = concurrency
        self._server = server_for(find_credentials(base_url, api_key, api_key_env))
        self._prices = Prices(input_price, output_price, cached_price, cache_write_price)
        self._cache = open_cache(cache)

    @classmethod
    def taking(cls, model: str, options: dict[str, Any]) -> "Model":
        """Returns a model that is made with its own options among an actor's, and removes those from `options`."""
        return cls(model, **{name: options.pop(name) for name in _OPTIONS if name in options})

    def backend(self, retries: int, timeout: float) -> Backend:
        """Returns the backend for one seat: the model's server, with its wrappers added from the inside out."""
        backend: Backend = Timed(ChatServer(self._name, self._server), timeout)
        backend = Billed(backend, self._prices, self._token_budget)
        backend = Queued(backend, self._server, self._concurrency, self._token_budget)
        backend = Retrying(Adapting(backend, self.settings), retries)
        if self._cache:
            backend = Cached(backend, self._cache, self._server.credentials.url)
        return _Dispatching(backend, self.settings, self._server.loop)


_OPTIONS = list(inspect.signature(Model).parameters)[1:]


class _Dispatching(Wrapper):
    """Adds the model's settings to a request, and hands that to the server's own loop."""

    def __init__(self, inner: Backend, settings: Mapping[str, Any], loop: asyncio.AbstractEventLoop) -> None:
        super().__init__(inner)
        self._settings = settings
        self._loop = loop

    async def complete(self, request: Request) -> Completion:
        common = {"model": self.name, **self._settings}
        rollout = request.turn.seat.rollout
        # Each rollout needs a seed of its own, so that rollouts differ and yet can be played again.
        if rollout is not None:
            if type(common.get("seed")) is int:
                common["seed"] += rollout
            else:
                common["seed"] = request.turn.sampling_seed
        request = replace(request, forms={name: common | own for name, own in request.forms.items()})
        return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(self._inner.complete(request), self._loop))
