"""Finds the server that an actor talks to, the key that it may send there, and the secrets to keep from records."""

import os
import re
from dataclasses import dataclass
from functools import cached_property
from urllib.parse import parse_qsl, unquote, urlsplit

import trialyard as ty
from trialyard._util.http import find_key
from trialyard.agents.backends.redaction import HIDDEN, LONG_SECRET, Secrets

_OPENAI = "https://api.openai.com/v1"


@dataclass(frozen=True)
class Credentials:
    """A server's base URL, with the key and the headers that may be sent to it."""

    url: str
    key: str
    is_usual: bool
    """Whether this is the server that the OPENAI_ variables are meant for."""
    ambient_headers: tuple[tuple[str, str], ...]
    """The headers that the openai package takes from those variables, and would send to any server."""

    @property
    def host(self) -> str:
        """The server's host and port, without a user or password, for use in messages."""
        return urlsplit(self.url).netloc.rpartition("@")[2]

    def without_any_key(self, error: str) -> str:
        """Returns an error's text without secrets, or anything like a key: providers quote a wrong one back in part."""
        return re.sub(rf"(?<!\w){re.escape(self.key)}(?!\w)|\bsk-[\w*-]+", HIDDEN, self.secrets.hide_in_error(error))

    @cached_property
    def secrets(self) -> Secrets:
        """The values that must reach no record or log: the key, and those in the URL and the headers."""
        url = urlsplit(self.url)
        values = [value for _, value in (*self.ambient_headers, *parse_qsl(url.query))]
        is_placeholder = self.key.isalpha() and len(self.key) < LONG_SECRET  # such as "none", which a reply may say
        key = "" if is_placeholder else self.key
        return Secrets([key, unquote(url.password or ""), *values])


def find_credentials(base_url: str | None, api_key: str | None, api_key_env: str | None) -> Credentials:
    """Returns the credentials that a model's options and the OPENAI_ variables give.

    OPENAI_API_KEY is used only for the server of OPENAI_BASE_URL, so that it is never sent to another provider.
    """
    usual_url = os.environ.get("OPENAI_BASE_URL") or _OPENAI
    url = str(base_url or usual_url)
    if urlsplit(url).scheme not in ("http", "https") or not urlsplit(url).hostname:
        raise ty.InputError("the base URL must begin with http:// or https://")
    is_usual = url.rstrip("/") == usual_url.rstrip("/")
    key = find_key(api_key, api_key_env)
    if not key and is_usual:
        key = find_key(os.environ.get("OPENAI_API_KEY"), None)
    if not key and url.rstrip("/") == _OPENAI:
        raise ty.InputError("set OPENAI_API_KEY, or OPENAI_BASE_URL for another server")
    # The openai package insists on a key, though a local server needs none.
    return Credentials(url, key or "unset-api-key", is_usual, _ambient_headers())


def _ambient_headers() -> tuple[tuple[str, str], ...]:
    """Returns the headers that the openai package reads from the environment's variables."""
    lines = [line.partition(":") for line in os.environ.get("OPENAI_CUSTOM_HEADERS", "").split("\n")]
    headers = {name.strip(): value.strip() for name, colon, value in lines if colon}
    for name, variable in (("OpenAI-Organization", "OPENAI_ORG_ID"), ("OpenAI-Project", "OPENAI_PROJECT_ID")):
        if variable in os.environ:
            headers.setdefault(name, os.environ[variable])
    return tuple(headers.items())
