"""Sends requests to one server: a limited number at a time, and again after an outage."""

import asyncio
import email.utils
import functools
import json
import random
import re
import threading
import time
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlsplit

import trialyard as ty

DEFAULT_CONCURRENCY = 8
LONGEST_QUEUE = 3000.0
LONGEST_BACK_OFF = 600.0
_FIRST_BACK_OFF = 0.5
_TOO_LONG = re.compile(r"context.{0,20}(length|size|window)|too many tokens|prompt is too long", re.IGNORECASE)
_NO_MODEL = re.compile(
    r"model_not_found|(invalid|unknown|no such) model|model.{0,80}(not found|not exist)", re.IGNORECASE
)


class PromptTooLong(ty.Unavailable):
    pass


@dataclass
class ToolCall:
    name: str
    arguments: str


@dataclass
class Completion:
    form: str
    """Which of the request's forms was answered."""
    prompt: list[dict[str, Any]]
    text: str
    reasoning: str
    tool_calls: list[ToolCall]
    cut_short: bool
    input_tokens: int
    output_tokens: int
    seconds: float


@dataclass
class _RequestFailure(Exception):  # noqa: N818
    detail: str
    status: int = 0
    retry_after: float = 0.0


@functools.cache
def _loop() -> asyncio.AbstractEventLoop:
    """Actors run on several loops, and a limit must hold across all of them."""
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name="trialyard-llm", daemon=True).start()
    return loop


class _ConcurrencyLimit:
    def __init__(self) -> None:
        self.limit: int | None = None
        self.closed_until = 0.0
        self._inside = 0
        self._vacancy = asyncio.Event()

    @property
    def is_open(self) -> bool:
        return self._inside < (self.limit or DEFAULT_CONCURRENCY) and time.monotonic() >= self.closed_until

    async def enter(self) -> None:
        while not self.is_open:
            if (pause := self.closed_until - time.monotonic()) > 0:
                await asyncio.sleep(pause)
            else:
                self._vacancy.clear()
                await self._vacancy.wait()
        self._inside += 1

    def leave(self) -> None:
        self._inside -= 1
        self._vacancy.set()


_gates: dict[str, _ConcurrencyLimit] = {}


@functools.cache
def _client(base_url: str, key: str) -> Any:
    import openai

    # A proxy from the environment would capture even a server on this machine.
    is_local = urlsplit(base_url).hostname in ("localhost", "127.0.0.1", "::1")
    return openai.AsyncOpenAI(
        base_url=base_url,
        api_key=key,
        max_retries=0,
        http_client=openai.DefaultAsyncHttpxClient(trust_env=not is_local),
    )


class Provider:
    def __init__(self, base_url: str, key: str, *, concurrency: int | None, retries: int, timeout: float) -> None:
        self._key = key
        self._client = _client(base_url, key)
        self._where = urlsplit(base_url).netloc.rpartition("@")[2]
        self._retries = retries
        self._timeout = timeout
        self._gate = _gates.setdefault(base_url.rstrip("/"), _ConcurrencyLimit())
        if concurrency:
            self._gate.limit = min(concurrency, self._gate.limit or concurrency)

    async def complete(
        self, turn: ty.Turn, forms: Mapping[str, dict[str, Any]], strikes: Counter[str], spent: Callable[[int], None]
    ) -> Completion:
        """`forms` are ways to ask the same thing, best first. Each refusal counts against its form.

        `spent` is told what each answer cost, and 0 before each request, when it raises if no more may be asked.
        """
        return await asyncio.wrap_future(
            asyncio.run_coroutine_threadsafe(self._complete(turn, dict(forms), strikes, spent), _loop())
        )

    async def _complete(
        self, turn: ty.Turn, forms: dict[str, dict[str, Any]], strikes: Counter[str], spent: Callable[[int], None]
    ) -> Completion:
        for attempt in range(self._retries + 1):
            choked: list[str] = []
            for form, request in list(forms.items()):
                try:
                    completion = await self._try(turn, form, request, spent)
                except _RequestFailure as error:
                    trouble = error
                else:
                    strikes.update(choked)
                    return completion
                if trouble.status in (400, 422) and len(forms) > 1:
                    del forms[form]
                    choked += [form, form]
                    continue
                if 400 <= trouble.status < 500 and trouble.status not in (408, 409, 429):
                    raise ty.Unavailable(trouble.detail, permanent=True)
                # Some servers answer 500 to what they do not support. Only a second one suggests that.
                if trouble.status not in (500, 501) or not attempt:
                    break
                choked.append(form)
            if attempt == self._retries or trouble.retry_after > LONGEST_BACK_OFF:
                break
            await self._back_off(turn, attempt, trouble)
        raise ty.Unavailable(f"{trouble.detail} (gave up after {attempt + 1} {'tries' if attempt else 'try'})")

    async def _back_off(self, turn: ty.Turn, attempt: int, trouble: _RequestFailure) -> None:
        # Jitter must differ between seats that share a seed, and changes no trial, so it is not from turn.rng.
        pause = max(
            trouble.retry_after, min(_FIRST_BACK_OFF * 2**attempt, 30) * random.SystemRandom().uniform(0.75, 1.25)
        )
        if trouble.retry_after:
            self._gate.closed_until = max(self._gate.closed_until, time.monotonic() + trouble.retry_after)
        with turn.pause_clock(pause + 60):
            await asyncio.sleep(pause)

    async def _try(self, turn: ty.Turn, form: str, request: dict[str, Any], spent: Callable[[int], None]) -> Completion:
        if self._gate.is_open:
            await self._gate.enter()
        else:
            with turn.pause_clock(LONGEST_QUEUE):
                await self._gate.enter()
        began = time.monotonic()
        try:
            spent(0)
            completion = _read(form, request, await self._post(request), time.monotonic() - began)
            spent(completion.input_tokens + completion.output_tokens)
            return completion
        except _RequestFailure:
            with turn.pause_clock(60, since=time.monotonic() - began):  # a failed request is not the model's time
                raise
        finally:
            self._gate.leave()

    async def _post(self, request: dict[str, Any]) -> Any:
        import openai

        rest = {name: value for name, value in request.items() if name not in ("model", "messages")}
        try:
            async with asyncio.timeout(self._timeout):
                create = self._client.chat.completions.with_raw_response.create
                response = await create(
                    model=request["model"], messages=request["messages"], extra_body=rest, timeout=None
                )
            # A short key is a placeholder, which may well be a word of the reply.
            text = response.http_response.text
            body = json.loads(text.replace(self._key, "[key]") if len(self._key) >= 12 else text)
            if not isinstance(body["choices"][0]["message"], dict):
                raise TypeError
            return body
        except (TimeoutError, openai.APITimeoutError):
            raise _RequestFailure(f"{self._where} did not answer within {self._timeout:g} s") from None
        except openai.APIConnectionError as error:
            raise _RequestFailure(self._redact(f"cannot reach {self._where}: {error.__cause__ or error}")) from None
        except (ValueError, LookupError, TypeError):
            raise _RequestFailure(f"{self._where} did not answer with a chat completion") from None
        except openai.APIStatusError as error:
            status, text = error.status_code, self._redact(error.response.text)
            if status == 400 and "max_completion_tokens" in text and "max_tokens" in request:
                request["max_completion_tokens"] = request.pop(
                    "max_tokens"
                )  # OpenAI's reasoning models accept only this name
                return await self._post(request)
            detail = (
                f"{self._where} answered {status} for the model '{request['model']}': {' '.join(text.split())[:400]}"
            )
            if status in (400, 413, 500) and _TOO_LONG.search(text):
                raise PromptTooLong(detail) from None
            if "insufficient_quota" in text or (status < 500 and status != 429 and _NO_MODEL.search(text)):
                raise ty.Unavailable(detail, permanent=True) from None
            raise _RequestFailure(detail, status, _retry_after(error.response.headers)) from None

    def _redact(self, text: str) -> str:
        """Providers quote a wrong key back, whole or in part."""
        return re.sub(rf"(?<!\w){re.escape(self._key)}(?!\w)|\bsk-[\w*-]+", "[key]", text)


def _retry_after(headers: Mapping[str, str]) -> float:
    try:
        if "retry-after-ms" in headers:
            return max(0.0, float(headers["retry-after-ms"]) / 1000)
        value = headers.get("retry-after", "0")
        return max(
            0.0,
            float(value) if value[:1].isdigit() else email.utils.parsedate_to_datetime(value).timestamp() - time.time(),
        )
    except ValueError:
        return 0.0  # the usual back-off applies


def estimate_tokens(value: Any) -> int:
    return len(json.dumps(value, ensure_ascii=False)) // 4


def _read(form: str, request: dict[str, Any], body: Any, seconds: float) -> Completion:
    choice, usage = body["choices"][0], body.get("usage") or {}
    message = choice["message"]
    content = message.get("content") or message.get("refusal") or ""
    if isinstance(content, list):
        content = "".join(part.get("text", "") for part in content if isinstance(part, dict))
    calls = []
    for call in message.get("tool_calls") or ():
        function = call.get("function") or {}
        arguments = function.get("arguments") or ""
        calls.append(
            ToolCall(str(function.get("name")), arguments if isinstance(arguments, str) else json.dumps(arguments))
        )
    return Completion(
        form,
        request["messages"],
        str(content),
        str(message.get("reasoning_content") or message.get("reasoning") or ""),
        calls,
        choice.get("finish_reason") == "length",
        usage.get("prompt_tokens") or estimate_tokens(request["messages"]),
        usage.get("completion_tokens") or estimate_tokens(message),
        seconds,
    )
