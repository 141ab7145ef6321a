"""Finds the server that an actor talks to, the key that it may send there, and the secrets to keep from records."""

import os
import re
from dataclasses import dataclass
from functools import cached_property
from urllib.parse import parse_qsl, unquote, urlsplit

import trialyard as ty
from trialyard._util.http import find_key
from trialyard.agents.backends.redaction import HIDDEN, LONG_SECRET, Secrets


@dataclass(frozen=True)
class Provider:
    """A maker of models that has a client of its own, with the variables that its client reads and its rates."""

    package: str
    extra: str
    """The extra of Trialyard's that installs the package."""
    url: str
    url_variable: str
    key_variables: tuple[str, ...]
    headers_variable: str
    cached_rate: float
    """The most that it charges for input from its cache, as a multiple of a model's price for input."""
    long_write_rate: float
    """The same for input that it is asked to keep in its cache for longer than usual."""
    header_variables: tuple[tuple[str, str], ...] = ()
    """Each further header that the client sends, with the variable that holds its value."""


OPENAI = Provider(
    package="openai",
    extra="llm",
    url="https://api.openai.com/v1",
    url_variable="OPENAI_BASE_URL",
    key_variables=("OPENAI_API_KEY",),
    headers_variable="OPENAI_CUSTOM_HEADERS",
    cached_rate=1.0,  # it differs by model, and many other providers have this API
    long_write_rate=2.5,
    header_variables=(("OpenAI-Organization", "OPENAI_ORG_ID"), ("OpenAI-Project", "OPENAI_PROJECT_ID")),
)
ANTHROPIC = Provider(
    package="anthropic",
    extra="anthropic",
    url="https://api.anthropic.com",
    url_variable="ANTHROPIC_BASE_URL",
    key_variables=("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN"),
    headers_variable="ANTHROPIC_CUSTOM_HEADERS",
    cached_rate=0.1,
    long_write_rate=2.0,
)


@dataclass(frozen=True)
class Credentials:
    """A server's base URL, with the key and the headers that may be sent to it."""

    provider: Provider
    url: str
    key: str
    is_usual: bool
    """Whether this is the server that the provider's variables are meant for."""
    ambient_headers: tuple[tuple[str, str], ...]
    """The headers that the provider's client takes from those variables, and would send to any server."""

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


def find_credentials(provider: Provider, base_url: str | None, key: str | None) -> Credentials:
    """Returns the credentials that a model's options and its provider's variables give.

    The key in such a variable is used only for the provider's usual server, so that it is never sent to another.
    """
    usual_url = os.environ.get(provider.url_variable) or provider.url
    url = str(base_url or usual_url)
    if urlsplit(url).scheme not in ("http", "https") or not urlsplit(url).hostname:
        raise ty.InputError("the base URL must begin with http:// or https://")
    is_usual = url.rstrip("/") == usual_url.rstrip("/")
    for variable in provider.key_variables:
        if not key and is_usual:
            key = find_key(os.environ.get(variable), None)
    if not key and url.rstrip("/") == provider.url:
        raise ty.InputError(f"set {provider.key_variables[0]}, or {provider.url_variable} for another server")
    # The clients insist on a key, though a local server needs none.
    return Credentials(provider, url, key or "unset-api-key", is_usual, ambient_headers=_ambient_headers(provider))


def _ambient_headers(provider: Provider) -> tuple[tuple[str, str], ...]:
    """Returns the headers that a provider's client reads from the environment's variables."""
    lines = [line.partition(":") for line in os.environ.get(provider.headers_variable, "").split("\n")]
    headers = {name.strip(): value.strip() for name, colon, value in lines if colon}
    for name, variable in provider.header_variables:
        if variable in os.environ:
            headers.setdefault(name, os.environ[variable])
    return tuple(headers.items())
