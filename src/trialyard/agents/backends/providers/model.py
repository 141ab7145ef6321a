"""Checks a model's options, and builds the backend that they describe."""

import asyncio
import inspect
import os
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import trialyard as ty
from trialyard._util.http import find_key
from trialyard._util.imports import require
from trialyard.agents.backends.base import Backend, Request, Wrapper
from trialyard.agents.backends.completion import Completion
from trialyard.agents.backends.providers.adapting import Adapting
from trialyard.agents.backends.providers.apis.base import Api
from trialyard.agents.backends.providers.apis.known import CHAT, find_api
from trialyard.agents.backends.providers.billing import Billed, Prices
from trialyard.agents.backends.providers.cache import Cached, open_cache
from trialyard.agents.backends.providers.credentials import find_credentials
from trialyard.agents.backends.providers.posting import Posting
from trialyard.agents.backends.providers.queueing import Queued
from trialyard.agents.backends.providers.server import Server, server_for
from trialyard.agents.backends.providers.traits import traits_of
from trialyard.agents.backends.trying import Retrying, Timed
from trialyard.agents.options import check_number


class ModelOptions:
    """The options that hold for any request to a model: its server, its prices, its limits and its cache."""

    def __init__(
        self,
        *,
        api: str = CHAT.name,
        temperature: float | None = None,
        max_tokens: int = 0,
        extra: Mapping[str, Any] | None = None,
        token_budget: int | None = None,
        base_url: str | None = None,
        api_key: str | None = None,
        api_key_env: str | None = None,
        concurrency: int | None = None,
        input_price: float | None = None,
        output_price: float | None = None,
        cached_price: float | None = None,
        cache_write_price: float | None = None,
        cache: str | os.PathLike[str] | bool | None = None,
    ) -> None:
        check_number("max_tokens", max_tokens, int, 0)
        for name, number in {"token_budget": token_budget, "concurrency": concurrency}.items():
            check_number(name, 1 if number is None else number, int, 1)
        check_number("temperature", temperature or 0, float, 0)
        if not isinstance(extra or {}, Mapping):
            raise ty.InputError("extra is a mapping of request fields, as in extra.top_p=0.9")
        settings = {"temperature": temperature, "max_tokens": max_tokens or None, **(extra or {})}
        if "max_completion_tokens" in settings:
            del settings["max_tokens"]
        self.settings = {name: value for name, value in settings.items() if value is not None}
        """The fields of a request that the user has set."""
        self.api = find_api(api)
        self._concurrency = concurrency
        self.cache = open_cache(cache)
        self.key = find_key(api_key, api_key_env)
        self._base_url = base_url
        self._token_budget = token_budget
        self._prices = Prices(input_price, output_price, cached_price, cache_write_price)

    @staticmethod
    def among(options: Mapping[str, Any]) -> list[str]:
        """Returns the names of the model's options among an actor's."""
        return [name for name in _OPTIONS if name in options]

    @classmethod
    def taking(cls, options: dict[str, Any]) -> "ModelOptions":
        """Returns the model's options among an actor's, and removes those from `options`."""
        return cls(**{name: options.pop(name) for name in cls.among(options)})

    def server_for(self, api: Api) -> Server:
        """Returns the server that requests in this API go to. Raises InputError if it needs a key, and has none.

        A key that is given without a base URL is that of the provider whom the option `api` names, and of no other.
        """
        is_its_key = self._base_url or api.provider is self.api.provider
        return server_for(find_credentials(api.provider, self._base_url, self.key if is_its_key else None))

    def limited(self, backend: Backend, agent: str, server: Server, *, is_first: bool = True) -> Backend:
        """Wraps a backend that makes one try in the prices, the budgets and the limit on concurrent requests.

        `agent` is the actor's name, under which a run's workers share its token budget, whichever models it asks.
        `is_first` says that the seat has no other backend for this server, so that this one must set the limit.
        """
        concurrency = self._concurrency if is_first else None
        billed = Billed(backend, self._prices, server.credentials.provider, self._token_budget)
        return Queued(billed, agent, server, concurrency, token_budget=self._token_budget)


class Model:
    """A language model with its server and options, which `LLMActor` and `ReActActor` share and document."""

    def __init__(self, model: str, options: ModelOptions) -> None:
        require(options.api.provider.package, options.api.provider.extra)
        if not model:
            raise ty.InputError("name a model, as in llm:MODEL")
        self.settings = options.settings
        self._name = model
        self._options = options
        self._server = options.server_for(options.api)
        self._server.load_client()

    def backend(self, retries: int, timeout: float) -> Backend:
        """Returns the backend for one seat: the model's server, with its wrappers added from the inside out."""
        options = self._options
        api = options.api
        server = self._server
        backend = options.limited(Timed(Posting(self._name, api, server), timeout), self._name, server)
        backend = Retrying(Adapting(backend, api, self.settings), retries)
        if options.cache:
            address = server.credentials.url if api is CHAT else f"{server.credentials.url} {api.name}"
            backend = Cached(backend, options.cache, address, api.read_reply)
        return _Dispatching(backend, api, self.settings, server.loop)


_OPTIONS = list(inspect.signature(ModelOptions).parameters)


class _Dispatching(Wrapper):
    """Adds the model's settings to a request, and hands that to the server's own loop."""

    def __init__(self, inner: Backend, api: Api, settings: Mapping[str, Any], loop: asyncio.AbstractEventLoop) -> None:
        super().__init__(inner)
        self._api = api
        self._settings = settings
        self._loop = loop

    async def complete(self, request: Request) -> Completion:
        common = {"model": self.name, **self._api.usual_fields, **self._settings}
        rollout = request.turn.seat.rollout
        # Each rollout needs a seed of its own, so that rollouts differ and yet can be played again.
        if rollout is not None:
            if type(common.get("seed")) is int:
                common["seed"] += rollout
            elif self._api.takes_seed:
                common["seed"] = request.turn.sampling_seed
            else:
                traits_of(request.turn.seat, self.name).warn_of_no_seed(self.name)
        request = replace(request, forms={name: common | own for name, own in request.forms.items()})
        return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(self._inner.complete(request), self._loop))
