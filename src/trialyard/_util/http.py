"""HTTP clients for the agents and games that are behind a URL."""

import functools
import ipaddress
import os
from typing import Any
from urllib.parse import urlsplit

from trialyard.errors import InputError


def may_use_proxy(url: str) -> bool:
    """A proxy from the environment would capture even a server on this machine."""
    return not is_loopback(urlsplit(url).hostname or "")


def client_options(url: str) -> dict[str, Any]:
    return {"trust_env": may_use_proxy(url), "verify": _tls_context()}


@functools.cache
def _tls_context() -> Any:
    """Shared, since making one reads all the trusted certificates."""
    import httpx2

    return httpx2.create_ssl_context()


def check_url(url: str, schemes: tuple[str, str]) -> None:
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
    """Empty if there is none."""
    if api_key_env and not os.environ.get(api_key_env):
        raise InputError("the environment variable that api_key_env names is not set")
    key = str(api_key or (api_key_env and os.environ[api_key_env]) or "").strip()
    if not (key.isascii() and key.isprintable()):
        raise InputError("the API key has characters that cannot be sent in a header")
    return key


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
