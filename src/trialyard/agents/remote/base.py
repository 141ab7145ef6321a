"""What `http://` and `a2a:` share: credentials, the connection, and what each HTTP status means."""

import base64
import functools
import re
from collections.abc import Awaitable, Mapping
from typing import Any
from urllib.parse import quote_plus

import trialyard as ty
from trialyard.agents.outages import Overloaded, retry_after
from trialyard.agents.redaction import SECRET_NAME, pattern_of, recordable
from trialyard.agents.text_actor import TextActor
from trialyard.http_client import check_url, client_options, find_key

_PERMANENT = (401, 402, 403, 404, 405, 410)
_LONGEST_DETAIL = 400


class UrlActor(TextActor):
    def __init__(
        self,
        url: str,
        *,
        api_key: str | None = None,
        api_key_env: str | None = None,
        api_key_header: str | None = None,
        user_password: str | None = None,
        header: Mapping[str, Any] | None = None,
        query: Mapping[str, Any] | None = None,
        **options: Any,
    ) -> None:
        super().__init__(**options)
        check_url(url, ("http", "https"))
        self._url, self._headers, self._query = url, _texts("header", header), _texts("query", query)
        if not all(text.isascii() and text.isprintable() for pair in self._headers.items() for text in pair):
            raise ty.InputError("a header has characters that cannot be sent")
        secrets = [value for name, value in (*self._headers.items(), *self._query.items()) if SECRET_NAME.search(name)]
        if key := find_key(api_key, api_key_env):
            self._headers[api_key_header or "Authorization"] = key if api_key_header else f"Bearer {key}"
        if user_password:
            secrets += [basic := base64.b64encode(user_password.encode()).decode(), user_password.partition(":")[2]]
            self._headers["Authorization"] = f"Basic {basic}"
        secrets += [key, *map(quote_plus, secrets)]
        self._long_secrets, self._any_secrets = pattern_of(secrets), pattern_of(secrets, 4)
        self._whole_secrets = re.compile(rf"(?<!\w)(?:{self._any_secrets.pattern})(?!\w)")

    def close(self) -> Awaitable[None] | None:
        return self._http.aclose() if "_http" in vars(self) else None

    @functools.cached_property
    def _http(self) -> Any:
        import httpx2

        hooks: Any = {"request": [self._add_credentials], "response": [self._check_status]}
        return httpx2.AsyncClient(timeout=None, follow_redirects=True, event_hooks=hooks, **client_options(self._url))

    def _noted_as(self) -> str:
        return self._url

    def _without_secrets(self, text: str) -> str:
        return self._any_secrets.sub("[key]", text)

    def _recordable(self, value: Any, prompt: str) -> Any:
        """A short key that the prompt has too is a word of the game, and may be the move."""

        def hide(found: re.Match[str]) -> str:
            return found[0] if found[0] in prompt else "[key]"

        return recordable(value, lambda text: self._whole_secrets.sub(hide, self._long_secrets.sub("[key]", text)))

    async def _add_credentials(self, request: Any) -> None:
        """Sees each request as it leaves, also one that a redirect or an agent's card has sent elsewhere."""
        own, url = type(request.url)(self._url), request.url
        if (self._headers or self._query) and (url.scheme, url.netloc) != (own.scheme, own.netloc):
            where = f"{url.scheme}://{url.netloc.decode()}"
            detail = f"{self._url} points to {where}, which its credentials are not sent to: name that address"
            raise ty.Unavailable(detail, permanent=True)
        request.headers.update(self._headers)
        request.url = url.copy_merge_params(self._query) if self._query else url

    async def _check_status(self, response: Any) -> None:
        if response.is_success or response.has_redirect_location:
            return
        await response.aread()
        said = self._without_secrets(" ".join(response.text.split()))[:_LONGEST_DETAIL]
        detail = f"{response.url.copy_with(query=None)} answered {response.status_code}: {said}"
        if response.status_code in _PERMANENT:
            raise ty.Unavailable(self._without_secrets(detail), permanent=True)
        raise Overloaded(detail, retry_after(response.headers))


def _texts(option: str, given: object) -> dict[str, str]:
    if not isinstance(given := given or {}, Mapping):
        raise ty.InputError(f"write {option}.NAME=VALUE")
    return {str(name): str(value).lower() if type(value) is bool else str(value) for name, value in given.items()}
