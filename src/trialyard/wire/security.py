"""Decides who may call a server, by tokens, TLS and seats' tickets."""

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
    """The credentials of one process: what it demands as a server, and what it presents and trusts when it dials.

    Pass it as `security=` to `connect`, `serve` or `orchestrate`. By default, those read the environment's variables,
    as `from_environment` does. A setting that is given but empty is refused, and never taken to mean "off".

    Attributes:
        token: A shared secret, in printable ASCII. A server demands it of every call but health checks and reflection,
            and a dialler presents it. Without TLS it travels in the clear.
        tls_cert: The path of a PEM certificate. It turns a server's TLS on, and a dialler presents it.
        tls_key: The path of that certificate's private key. The two go together.
        tls_ca: The path of a certificate authority's PEM file. A server with this demands client certificates from that
            authority. For a dialler it turns TLS on and says whom to trust, and may be "system".
        insecure: True lets a server listen beyond loopback with neither a token nor mutual TLS.

    Raises:
        InputError: A setting is empty, the token has other characters, or a certificate comes without its key.
    """

    token: str | None = field(default=None, repr=False)
    tls_cert: File = None
    tls_key: File = None
    tls_ca: File = None
    insecure: bool = False

    def __post_init__(self) -> None:
        for name in _SETTINGS:
            value = getattr(self, name)
            if value is not None and not str(value).strip():
                raise InputError(f"{name} (TRIALYARD_{name.upper()}) is empty: give it a value, or leave it out")
        token = self.token
        if token is not None and not (token.isascii() and token.isprintable() and token.strip() == token):
            raise InputError("a token is printable ASCII, with no space at either end")
        if bool(self.tls_cert) != bool(self.tls_key):
            raise InputError("a TLS certificate and its key go together")

    @classmethod
    def from_environment(cls) -> Self:
        """Returns the settings in the environment's variables.

        Those are TRIALYARD_TOKEN, TRIALYARD_TLS_CERT, TRIALYARD_TLS_KEY, TRIALYARD_TLS_CA and TRIALYARD_INSECURE, which
        is on if it is "1" or "true".
        """
        values: dict[str, Any] = {name: os.environ.get(f"TRIALYARD_{name.upper()}") for name in _SETTINGS}
        insecure = os.environ.get("TRIALYARD_INSECURE", "").lower() in ("1", "true")
        return cls(**values, insecure=insecure)


def read_ticket(text: str) -> Ticket | None:
    """Returns what a ticket claims, without checking its signature. Returns None if the text is no ticket."""
    try:
        claim = text.split(".")[1]
        fields = json.loads(base64.urlsafe_b64decode(claim + "=="))  # a ticket leaves the padding out
        trial_id, seat, started = map(str, fields)
    except (ValueError, IndexError, TypeError, RecursionError):
        return None
    return (trial_id, seat, started) if text.startswith(_TICKET) else None


def check_exposure(security: Security, host: str) -> None:
    """Raises InputError if a server on this host would be open to strangers, or has a CA but no certificate."""
    if security.tls_ca and not security.tls_cert:
        raise InputError("a server with a TLS CA needs a certificate and key of its own, or it would speak plaintext")
    if not (is_loopback(host) or security.token or (security.tls_cert and security.tls_ca) or security.insecure):
        raise InputError(f"listening on {host} needs a token, mutual TLS or --insecure, since anyone could connect")


def server_credentials(security: Security) -> Any:
    """Returns gRPC's credentials for a server, or None if it is to speak plaintext."""
    if not security.tls_cert:
        return None
    if security.tls_ca == _SYSTEM:
        raise InputError("a server's TLS CA must be a file: anyone can get a certificate from the system's")
    authority, key, certificate = _pem_files(security)
    return grpc.ssl_server_credentials([(key, certificate)], authority, require_client_auth=bool(authority))


def channel_credentials(security: Security) -> Any:
    """Returns gRPC's credentials for dialling, or None if the channel is to speak plaintext."""
    if not (security.tls_ca or security.tls_cert):
        return None
    authority, key, certificate = _pem_files(security)
    return grpc.ssl_channel_credentials(authority, key, certificate)


def _pem_files(security: Security) -> list[Any]:
    """Checks and returns the bytes of the authority, the key and the certificate, with None for any that is unset."""
    authority = None if security.tls_ca == _SYSTEM else security.tls_ca
    files = [authority, security.tls_key, security.tls_cert]
    try:
        # The files are loaded here only to check them: gRPC would fail later, without saying why.
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        if authority:
            context.load_verify_locations(authority)
        if security.tls_cert:
            context.load_cert_chain(security.tls_cert, security.tls_key, password="")
        return [Path(file).read_bytes() if file else None for file in files]
    except OSError as error:
        names = ", ".join(str(file) for file in files if file)
        raise InputError(f"cannot use the TLS files {names}: {error}") from None


def call_metadata(security: Security) -> tuple[tuple[str, str], ...]:
    """Returns the gRPC metadata that presents the token, if there is one."""
    return (("authorization", f"Bearer {security.token}"),) if security.token else ()


def is_token(security: Security, shown: str) -> bool:
    """Returns whether a caller has shown the token, comparing in constant time. With no token set, anything passes."""
    return security.token is None or hmac.compare_digest(shown.encode(), security.token.encode())


def admit(security: Security, context: Any) -> Ticket | None:
    """Checks a gRPC call's credentials. Returns the caller's ticket, or None for a caller with full rights.

    Raises AccessError for a caller with no rights.
    """
    if security.token is None:
        return None
    metadata = context.invocation_metadata() or ()
    header = next((str(value) for key, value in metadata if key == "authorization"), "")
    shown = header.removeprefix("Bearer ")
    if is_token(security, shown):
        return None
    if ticket := verified_ticket(security, shown):
        return ticket
    raise AccessError("the token or ticket is wrong" if shown else NO_TOKEN)


def verified_ticket(security: Security, shown: str) -> Ticket | None:
    """Returns what a ticket claims if it was signed with this token, and otherwise None."""
    ticket = read_ticket(shown)
    if ticket is None:
        return None
    genuine = make_ticket(security, *ticket)
    return ticket if hmac.compare_digest(shown.encode(), genuine.encode()) else None


def check_same_trial(ticket: Ticket, started_at: float) -> None:
    """Raises AccessError unless a ticket is for the trial that started at this time, and not an earlier namesake."""
    _, _, started = ticket
    if repr(started_at) != started:
        raise AccessError("the ticket is for an earlier trial with this id")


def make_ticket(security: Security, trial_id: str, seat: str, started: str) -> str:
    """Returns a ticket for one seat. It is signed with the token, so it outlives a restart and needs no storing."""
    if security.token is None:
        raise InputError("this orchestrator has no token, so anyone may do anything, and a ticket would limit nothing")
    fields = json.dumps([trial_id, seat, started])
    claim = base64.urlsafe_b64encode(fields.encode()).decode().rstrip("=")
    signature = hmac.new(security.token.encode(), claim.encode(), "sha256").hexdigest()[:32]
    return f"{_TICKET}{claim}.{signature}"
