"""Checks the URLs and keys of agents and games that are reached over HTTP, and configures their clients."""

import functools
import ipaddress
import os
from typing import Any
from urllib.parse import urlsplit

from trialyard.errors import InputError


def check_url(url: str, schemes: tuple[str, str]) -> None:
    """Raises InputError unless the URL has a host and one of the two schemes, and holds nothing that may be secret."""
    try:
        parts = urlsplit(url)
        is_valid = parts.scheme in schemes and parts.hostname and parts.port != 0
    except ValueError:
        is_valid = False
    if not is_valid:
        raise InputError(f"write the URL as {schemes[0]}://HOST:PORT/PATH or {schemes[1]}://HOST/PATH")
    if "@" in parts.netloc or parts.query or parts.fragment:
        raise InputError("the URL is recorded, so it takes no password or query: give those as options")


def find_key(api_key: object, api_key_env: str | None) -> str:
    """Returns the API key that is given, or else the one in the named environment variable, or else ""."""
    if api_key_env and not os.environ.get(api_key_env):
        raise InputError("the environment variable that api_key_env names is not set")
    if not api_key and api_key_env:
        api_key = os.environ[api_key_env]
    key = str(api_key or "").strip()
    if not (key.isascii() and key.isprintable()):
        raise InputError("the API key has characters that cannot be sent in a header")
    return key


def client_options(url: str) -> dict[str, Any]:
    """Returns the keyword arguments for an httpx client that will call this URL."""
    return {"trust_env": may_use_proxy(url), "verify": _tls_context()}


def may_use_proxy(url: str) -> bool:
    """Returns whether a proxy that the environment names may be used for this URL.

    It may not for a server on this machine, whose requests the proxy would otherwise capture too.
    """
    return not is_loopback(urlsplit(url).hostname or "")


def is_loopback(host: str) -> bool:
    """Returns whether a host is a loopback address or "localhost". No name is looked up."""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


@functools.cache
def _tls_context() -> Any:
    """Returns the TLS context that all clients share, since making one reads all the trusted certificates."""
    import httpx2

    return httpx2.create_ssl_context()
