"""The connection to an agent behind a URL: its credentials, and what each HTTP status means."""

import base64
import functools
from collections.abc import Awaitable, Mapping
from typing import Any

import trialyard as ty
from trialyard._util.http import check_url, client_options
from trialyard.agents.backends.base import RequestError
from trialyard.agents.backends.bounded import limit_size
from trialyard.agents.backends.outages import as_detail, retry_after
from trialyard.agents.backends.redaction import Secrets

_PERMANENT = (401, 402, 403, 404, 405, 410)


class RefusedError(ty.Unavailable):
    def __init__(self, detail: str, status: int) -> None:
        super().__init__(detail, permanent=True)
        self.status = status


class Connection:
    def __init__(
        self, url: str, key: str, key_header: str | None, user_password: str | None, header: object, query: object
    ) -> None:
        check_url(url, ("http", "https"))
        self.url = url
        self.last_response: Any = None
        self._headers = _texts("header", header)
        self._query = _texts("query", query)
        if not all(text.isascii() and text.isprintable() for pair in self._headers.items() for text in pair):
            raise ty.InputError("a header has characters that cannot be sent")
        if key:
            self._headers[key_header or "Authorization"] = key if key_header else f"Bearer {key}"
        if user_password:
            self._headers["Authorization"] = f"Basic {base64.b64encode(user_password.encode()).decode()}"
        password = (user_password or "").partition(":")[2]
        self.secrets = Secrets([*self._headers.values(), *self._query.values(), key, password])

    @functools.cached_property
    def http(self) -> Any:
        import httpx2

        hooks: Any = {"request": [self._add_credentials], "response": [limit_size, self._check_status]}
        return httpx2.AsyncClient(timeout=None, follow_redirects=True, event_hooks=hooks, **client_options(self.url))

    def close(self) -> Awaitable[None] | None:
        return self.http.aclose() if "http" in vars(self) else None

    async def _add_credentials(self, request: Any) -> None:
        """Sees each request as it leaves, also one that a redirect or an agent's card has sent elsewhere."""
        own, url = type(request.url)(self.url), request.url
        if (self._headers or self._query) and (url.scheme, url.netloc) != (own.scheme, own.netloc):
            where = f"{url.scheme}://{url.netloc.decode()}"
            detail = f"{self.url} points to {where}, which its credentials are not sent to: name that address"
            raise ty.Unavailable(detail, permanent=True)
        request.headers.update(self._headers)
        request.url = url.copy_merge_params(self._query) if self._query else url

    async def _check_status(self, response: Any) -> None:
        self.last_response = response
        if response.is_success or response.has_redirect_location:
            return
        await response.aread()
        said = as_detail(self.secrets.hide_in_error(response.text))
        detail = f"{response.url.copy_with(query=None)} answered {response.status_code}: {said}"
        if response.status_code in _PERMANENT:
            raise RefusedError(self.secrets.hide_in_error(detail), response.status_code)
        raise RequestError(detail, retry_after=retry_after(response.headers))


def _texts(option: str, given: object) -> dict[str, str]:
    if not isinstance(given := given or {}, Mapping):
        raise ty.InputError(f"write {option}.NAME=VALUE")
    return {str(name): str(value).lower() if type(value) is bool else str(value) for name, value in given.items()}
