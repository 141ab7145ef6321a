"""Connects to an agent behind a URL: it adds the credentials, and tells what each HTTP status means."""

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
    """The agent's server has answered with a status that waiting will not mend, such as 401 or 404."""

    def __init__(self, detail: str, status: int) -> None:
        super().__init__(detail, permanent=True)
        self.status = status


class Connection:
    """The HTTP client of one seat, whose credentials go only to the scheme, host and port of its URL."""

    def __init__(
        self, url: str, key: str, key_header: str | None, user_password: str | None, header: object, query: object
    ) -> None:
        check_url(url, ("http", "https"))
        self.url = url
        self.last_response: Any = None
        """The latest HTTP response, for a caller whose library does not pass its JSON on."""
        self._headers = _texts("header", header)
        self._query = _texts("query", query)
        if not all(text.isascii() and text.isprintable() for pair in self._headers.items() for text in pair):
            raise ty.InputError("a header has characters that cannot be sent")
        if key and key_header:
            self._headers[key_header] = key
        elif key:
            self._headers["Authorization"] = f"Bearer {key}"
        if user_password:
            self._headers["Authorization"] = f"Basic {base64.b64encode(user_password.encode()).decode()}"
        password = (user_password or "").partition(":")[2]
        self.secrets = Secrets([*self._headers.values(), *self._query.values(), key, password])

    @functools.cached_property
    def http(self) -> Any:
        """The HTTP client, which is made on first use. It has no time-out, since `Timed` limits each try."""
        import httpx2

        hooks: Any = {"request": [self._add_credentials], "response": [limit_size, self._check_status]}
        return httpx2.AsyncClient(timeout=None, follow_redirects=True, event_hooks=hooks, **client_options(self.url))

    def close(self) -> Awaitable[None] | None:
        """Closes the HTTP client, if one has been made."""
        return self.http.aclose() if "http" in vars(self) else None

    async def _add_credentials(self, request: Any) -> None:
        """Adds the credentials to a request as it leaves, or refuses a request that would take them elsewhere.

        A redirect or an agent's card may have pointed the request to another server.
        """
        url = request.url
        own = type(url)(self.url)  # parsed by the same class, so that the two are normalised alike
        if (self._headers or self._query) and (url.scheme, url.netloc) != (own.scheme, own.netloc):
            where = f"{url.scheme}://{url.netloc.decode()}"
            detail = f"{self.url} points to {where}, which its credentials are not sent to: name that address"
            raise ty.Unavailable(detail, permanent=True)
        request.headers.update(self._headers)
        request.url = url.copy_merge_params(self._query) if self._query else url

    async def _check_status(self, response: Any) -> None:
        """Raises RefusedError for a status that will last, and RequestError for any other failure."""
        self.last_response = response
        if response.is_success or response.has_redirect_location:
            return
        await response.aread()
        said = as_detail(self.secrets.hide_in_error(response.text))
        detail = f"{response.url.copy_with(query=None)} answered {response.status_code}: {said}"
        if response.status_code in _PERMANENT:
            raise RefusedError(self.secrets.hide_in_error(detail), response.status_code)
        raise RequestError(detail, retry_after=retry_after(response.headers))


def _texts(option: str, values: object) -> dict[str, str]:
    """Returns the names and values of the option `header` or `query` as texts, with booleans in lower case."""
    values = values or {}
    if not isinstance(values, Mapping):
        raise ty.InputError(f"write {option}.NAME=VALUE")
    return {str(name): str(value).lower() if type(value) is bool else str(value) for name, value in values.items()}
