"""What both actors share: options, the budget, and the record of each answer."""

import os
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import asdict
from typing import Any
from urllib.parse import urlsplit

import trialyard as ty
from trialyard.agents.llm.provider import Completion, PromptTooLong, Provider, estimate_tokens
from trialyard.agents.replies import DEFAULT_SYSTEM, instructions
from trialyard.extras import require

Chat = list[dict[str, Any]]

_OPENAI = "https://api.openai.com/v1"
_UNLIMITED_GAME_ATTEMPTS = 3
STRIKES = 2  # failures after which a form of request is no longer tried


class ModelActor(ty.Actor):
    uses = ("legal_actions", "text")
    response_timeout = 600

    def __init__(
        self,
        model: str,
        *,
        system: str = DEFAULT_SYSTEM,
        temperature: float | None = None,
        max_tokens: int = 1024,
        extra: Mapping[str, Any] | None = None,
        history_tokens: int = 8000,
        attempts: int | None = None,
        token_budget: int | None = None,
        base_url: str | None = None,
        api_key: str | None = None,
        api_key_env: str | None = None,
        concurrency: int | None = None,
        retries: int = 5,
        timeout: float = 240,
    ) -> None:
        require("openai", "llm")
        if not model:
            raise ty.InputError("name a model, as in llm:MODEL")
        counts = {"max_tokens": max_tokens, "history_tokens": history_tokens, "retries": retries}
        for name, value in counts.items():
            check_number(name, value, int, 0)
        for name, number in {"attempts": attempts, "token_budget": token_budget, "concurrency": concurrency}.items():
            check_number(name, 1 if number is None else number, int, 1)
        check_number("temperature", temperature or 0, float, 0)
        check_number("timeout", timeout, float, 0.001)
        if not isinstance(extra or {}, Mapping):
            raise ty.InputError("extra is a mapping of request fields, as in extra.top_p=0.9")
        self.model = model
        self._system = str(system)
        settings = {"temperature": temperature, "max_tokens": max_tokens or None, **(extra or {})}
        if "max_completion_tokens" in settings:
            del settings["max_tokens"]
        self._settings = {name: value for name, value in settings.items() if value is not None}
        self._history_tokens = history_tokens
        self._attempts = attempts
        self._token_budget = token_budget
        url, key = _credentials(base_url, api_key, api_key_env)
        self._provider = Provider(url, key, concurrency=concurrency, retries=retries, timeout=timeout)
        self._completions: list[Completion] = []
        self._unreadable_streak = 0

    def system_prompt(self, seat: ty.Seat) -> str:
        return f"{self._system}\n\n{instructions(seat)}".strip()

    @property
    def _strikes(self) -> Counter[str]:
        """What has been learnt of the server is shared, so that each trial need not learn it again."""
        strikes: Counter[str] = self.seat.shared.setdefault("llm strikes", Counter())
        return strikes

    async def _ask(
        self, turn: ty.Turn, history: list[Any], forms: Callable[[], dict[str, dict[str, Any]]]
    ) -> Completion:
        """`forms` builds the requests from `history`, whose oldest entries go when it is too long."""
        while history and estimate_tokens([vars(entry) for entry in history]) > self._history_tokens:
            del history[0]
        while True:
            built = {name: {"model": self.model, **self._settings, **request} for name, request in forms().items()}
            usable = {name: request for name, request in built.items() if self._strikes[name] < STRIKES}
            try:
                completion = await self._provider.complete(turn, usable or built, self._strikes, self._spend)
            except PromptTooLong:
                if not history:
                    raise
                del history[: (len(history) + 1) // 2]
                self._history_tokens = min(
                    self._history_tokens, estimate_tokens([vars(entry) for entry in history]) or 1
                )
            else:
                self._completions.append(completion)
                return completion

    def _spend(self, tokens: int) -> None:
        shared = self.seat.shared
        if not tokens and self._token_budget and shared.get("llm tokens", 0) >= self._token_budget:
            raise ty.Unavailable(f"the token budget of {self._token_budget:,} is spent", permanent=True)
        shared["llm tokens"] = shared.get("llm tokens", 0) + tokens

    def _check_attempts(self, turn: ty.Turn) -> None:
        """The trial's own limit usually applies. Without one, unreadable replies would cost money for ever."""
        most = self._attempts or (None if turn.seat.max_rejections else _UNLIMITED_GAME_ATTEMPTS)
        if most and self._unreadable_streak >= most:
            raise ty.Forfeit(f"{most} unreadable replies in a row; the last: {turn.rejection}")

    def _answer(self, read: Callable[[], Any], text: str, *, cut_short: bool, **note: Any) -> ty.Reply | ty.Unreadable:
        """The action that `read` finds, with the requests that it took."""
        completions, self._completions = self._completions, []
        note = {
            "model": self.model,
            **{k: v for k, v in note.items() if v},
            "requests": [_noted(c) for c in completions],
        }
        usage = {name: sum(getattr(c, name) for c in completions) for name in ("input_tokens", "output_tokens")}
        try:
            action = read()
        except ty.InputError as error:
            self._unreadable_streak += 1
            reason = f"{error}. The reply was cut short by the token cap: be briefer" if cut_short else str(error)
            return ty.Unreadable(text, reason=reason, note=note, usage=usage)
        self._unreadable_streak = 0
        return ty.Reply(action, note=note, usage=usage)


def _noted(completion: Completion) -> dict[str, Any]:
    fields = {
        "reply" if name == "text" else name: value
        for name, value in asdict(completion).items()
        if value or name == "text"
    }
    return {**fields, "seconds": round(completion.seconds, 3)}


def check_number(name: str, value: Any, kind: type, least: float) -> None:
    if type(value) not in (int, kind) or not value >= least:
        raise ty.InputError(f"{name} is a {'whole ' * (kind is int)}number of {least:g} or more, not {value!r}")


def _credentials(base_url: str | None, api_key: str | None, api_key_env: str | None) -> tuple[str, str]:
    usual = os.environ.get("OPENAI_BASE_URL") or _OPENAI
    url = str(base_url or usual)
    if urlsplit(url).scheme not in ("http", "https") or not urlsplit(url).hostname:
        raise ty.InputError("the base URL must begin with http:// or https://")
    if api_key_env and not os.environ.get(api_key_env):
        raise ty.InputError("the environment variable that api_key_env names is not set")
    key = api_key or (api_key_env and os.environ[api_key_env])
    if not key and url.rstrip("/") == usual.rstrip("/"):  # one provider's key must not go to another
        key = os.environ.get("OPENAI_API_KEY")
    if not key and url.rstrip("/") == _OPENAI:
        raise ty.InputError("set OPENAI_API_KEY, or OPENAI_BASE_URL for another server")
    key = str(key or "unset-api-key").strip()
    if not (key.isascii() and key.isprintable()):
        raise ty.InputError("the API key has characters that cannot be sent in a header")
    return url, key
