"""Which server an actor talks to, what it may send there, and what must be kept out of everything else."""

import os
import re
from dataclasses import dataclass
from functools import cached_property
from urllib.parse import parse_qsl, unquote, urlsplit

import trialyard as ty

_OPENAI = "https://api.openai.com/v1"
_SHORTEST_SECRET = 12  # a shorter key is a placeholder, which may well be a word of the reply
_SECRET_NAME = re.compile(r"(?i)key|secret|token|auth|sig|code|cookie|organization|project")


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

    def without_secrets(self, text: str) -> str:
        return self._long_secrets.sub("[key]", text)

    def without_any_key(self, error: str) -> str:
        """Providers quote a wrong key back, whole or in part."""
        return re.sub(rf"(?<!\w){re.escape(self.key)}(?!\w)|\bsk-[\w*-]+", "[key]", self.without_secrets(error))

    @cached_property
    def _long_secrets(self) -> re.Pattern[str]:
        url = urlsplit(self.url)
        named = [value for name, value in (*self.ambient_headers, *parse_qsl(url.query)) if _SECRET_NAME.search(name)]
        words = {word for secret in (self.key, unquote(url.password or ""), *named) for word in secret.split()}
        secrets = sorted((word for word in words if len(word) >= _SHORTEST_SECRET), key=len, reverse=True)
        return re.compile("|".join(map(re.escape, secrets)) or "(?!)")


def find_credentials(base_url: str | None, api_key: str | None, api_key_env: str | None) -> Credentials:
    usual = os.environ.get("OPENAI_BASE_URL") or _OPENAI
    url = str(base_url or usual)
    if urlsplit(url).scheme not in ("http", "https") or not urlsplit(url).hostname:
        raise ty.InputError("the base URL must begin with http:// or https://")
    if api_key_env and not os.environ.get(api_key_env):
        raise ty.InputError("the environment variable that api_key_env names is not set")
    is_usual = url.rstrip("/") == usual.rstrip("/")
    key = api_key or (api_key_env and os.environ[api_key_env]) or (is_usual and os.environ.get("OPENAI_API_KEY"))
    if not key and url.rstrip("/") == _OPENAI:
        raise ty.InputError("set OPENAI_API_KEY, or OPENAI_BASE_URL for another server")
    key = str(key or "unset-api-key").strip()
    if not (key.isascii() and key.isprintable()):
        raise ty.InputError("the API key has characters that cannot be sent in a header")
    return Credentials(url, key, is_usual, _ambient_headers())


def _ambient_headers() -> tuple[tuple[str, str], ...]:
    lines = [line.partition(":") for line in os.environ.get("OPENAI_CUSTOM_HEADERS", "").split("\n")]
    headers = {name.strip(): value.strip() for name, colon, value in lines if colon}
    for name, variable in (("OpenAI-Organization", "OPENAI_ORG_ID"), ("OpenAI-Project", "OPENAI_PROJECT_ID")):
        if variable in os.environ:
            headers.setdefault(name, os.environ[variable])
    return tuple(headers.items())
