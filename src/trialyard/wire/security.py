"""Tokens, TLS and seats' tickets."""

import base64
import hmac
import json
import os
import ssl
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

import grpc

from trialyard._util.http import is_loopback
from trialyard.errors import AccessError, InputError

File = str | os.PathLike[str] | None
Ticket = tuple[str, str, str]
"""A trial's id, a seat's name, and when the trial started, since an id can be deleted and used again."""

TICKET_REFUSAL = "a ticket lets its holder play one seat, and nothing else"
NO_TOKEN = "a token is needed"
_TICKET = "seat."
_SYSTEM = "system"
_SETTINGS = ("token", "tls_cert", "tls_key", "tls_ca")


@dataclass(frozen=True, kw_only=True)
class Security:
    """For a server, what it demands and shows; for whoever dials, what it presents and trusts."""

    token: str | None = field(default=None, repr=False)
    tls_cert: File = None
    tls_key: File = None
    tls_ca: File = None
    """A server with this demands client certificates. A dialler may give "system"."""
    insecure: bool = False

    def __post_init__(self) -> None:
        for name in _SETTINGS:
            if getattr(self, name) is not None and not str(getattr(self, name)).strip():
                raise InputError(f"{name} (TRIALYARD_{name.upper()}) is empty: give it a value, or leave it out")
        if self.token is not None and not (
            self.token.isascii() and self.token.isprintable() and self.token.strip() == self.token != ""
        ):
            raise InputError("a token is printable ASCII, with no space at either end")
        if bool(self.tls_cert) != bool(self.tls_key):
            raise InputError("a TLS certificate and its key go together")

    @classmethod
    def from_environment(cls) -> Self:
        values: dict[str, Any] = {name: os.environ.get(f"TRIALYARD_{name.upper()}") for name in _SETTINGS}
        return cls(**values, insecure=os.environ.get("TRIALYARD_INSECURE", "").lower() in ("1", "true"))


def read_ticket(text: str) -> Ticket | None:
    """What a ticket claims, unverified."""
    try:
        trial_id, seat, started = map(str, json.loads(base64.urlsafe_b64decode(text.split(".")[1] + "==")))
    except (ValueError, IndexError, TypeError, RecursionError):
        return None
    return (trial_id, seat, started) if text.startswith(_TICKET) else None


def check_exposure(security: Security, host: str) -> None:
    if security.tls_ca and not security.tls_cert:
        raise InputError("a server with a TLS CA needs a certificate and key of its own, or it would speak plaintext")
    if not (is_loopback(host) or security.token or (security.tls_cert and security.tls_ca) or security.insecure):
        raise InputError(f"listening on {host} needs a token, mutual TLS or --insecure, since anyone could connect")


def server_credentials(security: Security) -> Any:
    if not security.tls_cert:
        return None
    if security.tls_ca == _SYSTEM:
        raise InputError("a server's TLS CA must be a file: anyone can get a certificate from the system's")
    authority, key, certificate = _pem_files(security)
    return grpc.ssl_server_credentials([(key, certificate)], authority, require_client_auth=bool(authority))


def channel_credentials(security: Security) -> Any:
    return grpc.ssl_channel_credentials(*_pem_files(security)) if security.tls_ca or security.tls_cert else None


def _pem_files(security: Security) -> list[Any]:
    files = [None if security.tls_ca == _SYSTEM else security.tls_ca, security.tls_key, security.tls_cert]
    try:  # gRPC would fail later, without saying why
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        if files[0]:
            context.load_verify_locations(files[0])
        if security.tls_cert:
            context.load_cert_chain(security.tls_cert, security.tls_key, password="")
        return [Path(file).read_bytes() if file else None for file in files]
    except OSError as error:
        raise InputError(
            f"cannot use the TLS files {', '.join(str(file) for file in files if file)}: {error}"
        ) from None


def call_metadata(security: Security) -> tuple[tuple[str, str], ...]:
    return (("authorization", f"Bearer {security.token}"),) if security.token else ()


def is_token(security: Security, shown: str) -> bool:
    return security.token is None or hmac.compare_digest(shown.encode(), security.token.encode())


def admit(security: Security, context: Any) -> Ticket | None:
    """None for a caller with full rights. Raises AccessError for one with none."""
    if security.token is None:
        return None
    shown = next((str(value) for key, value in context.invocation_metadata() or () if key == "authorization"), "")
    shown = shown.removeprefix("Bearer ")
    if is_token(security, shown):
        return None
    if ticket := verified_ticket(security, shown):
        return ticket
    raise AccessError("the token or ticket is wrong" if shown else NO_TOKEN)


def verified_ticket(security: Security, shown: str) -> Ticket | None:
    ticket = read_ticket(shown)
    return ticket if ticket and hmac.compare_digest(shown.encode(), make_ticket(security, *ticket).encode()) else None


def check_same_trial(ticket: Ticket, started_at: float) -> None:
    if repr(started_at) != ticket[2]:
        raise AccessError("the ticket is for an earlier trial with this id")


def make_ticket(security: Security, trial_id: str, seat: str, started: str) -> str:
    """Signed with the token, so it outlives a restart and needs no storing."""
    if security.token is None:
        raise InputError("this orchestrator has no token, so anyone may do anything, and a ticket would limit nothing")
    claim = base64.urlsafe_b64encode(json.dumps([trial_id, seat, started]).encode()).decode().rstrip("=")
    return f"{_TICKET}{claim}.{hmac.new(security.token.encode(), claim.encode(), 'sha256').hexdigest()[:32]}"
