"""Which server an actor talks to, what it may send there, and what must be kept out of everything else."""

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
    url: str
    key: str
    is_usual: bool
    """It is the server that the OPENAI_ variables are meant for."""
    ambient_headers: tuple[tuple[str, str], ...]
    """What the openai package takes from those variables, and would send to any server."""

    @property
    def host(self) -> str:
        return urlsplit(self.url).netloc.rpartition("@")[2]

    def without_any_key(self, error: str) -> str:
        """Providers quote a wrong key back, whole or in part."""
        return re.sub(rf"(?<!\w){re.escape(self.key)}(?!\w)|\bsk-[\w*-]+", HIDDEN, self.secrets.hide_in_error(error))

    @cached_property
    def secrets(self) -> Secrets:
        url = urlsplit(self.url)
        values = [value for _, value in (*self.ambient_headers, *parse_qsl(url.query))]
        is_placeholder = self.key.isalpha() and len(self.key) < LONG_SECRET  # such as "none", which a reply may say
        key = "" if is_placeholder else self.key
        return Secrets([key, unquote(url.password or ""), *values])


def find_credentials(base_url: str | None, api_key: str | None, api_key_env: str | None) -> Credentials:
    usual = os.environ.get("OPENAI_BASE_URL") or _OPENAI
    url = str(base_url or usual)
    if urlsplit(url).scheme not in ("http", "https") or not urlsplit(url).hostname:
        raise ty.InputError("the base URL must begin with http:// or https://")
    is_usual = url.rstrip("/") == usual.rstrip("/")
    key = find_key(api_key, api_key_env) or find_key(is_usual and os.environ.get("OPENAI_API_KEY"), None)
    if not key and url.rstrip("/") == _OPENAI:
        raise ty.InputError("set OPENAI_API_KEY, or OPENAI_BASE_URL for another server")
    return Credentials(url, key or "unset-api-key", is_usual, _ambient_headers())


def _ambient_headers() -> tuple[tuple[str, str], ...]:
    lines = [line.partition(":") for line in os.environ.get("OPENAI_CUSTOM_HEADERS", "").split("\n")]
    headers = {name.strip(): value.strip() for name, colon, value in lines if colon}
    for name, variable in (("OpenAI-Organization", "OPENAI_ORG_ID"), ("OpenAI-Project", "OPENAI_PROJECT_ID")):
        if variable in os.environ:
            headers.setdefault(name, os.environ[variable])
    return tuple(headers.items())
