"""Decides which endpoints an orchestrator may dial, and which credentials it sends to each."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

from trialyard._util.files import read_text
from trialyard.core.params import DIALLED, check_endpoint
from trialyard.errors import InputError
from trialyard.spec.document import mistake, parse
from trialyard.spec.section import Section, in_file, located
from trialyard.wire.security import File, Security, channel_credentials

OWN_ENDPOINTS = "TRIALYARD_OWN_ENDPOINTS"
_FILES = ("tls_cert", "tls_key", "tls_ca")


@dataclass(frozen=True)
class Endpoints:
    """The rules for dialling services, from the endpoints file and the environment's variables."""

    allowed: list[str] | None = None
    """The patterns of the endpoints that may be dialled. None allows every endpoint."""
    credentials: dict[str, Security] = field(default_factory=dict)
    """The credentials that the file gives, by endpoint. These endpoints are allowed too."""
    default: Security = field(default_factory=Security)
    own: Mapping[str, Security] = field(default_factory=dict)
    """The endpoints that are sent this process's own credentials, with those credentials."""

    @classmethod
    def load(cls, given: File = None, security: Security | None = None) -> Self:
        """Reads the rules from the `given` file, or else from the file that TRIALYARD_ENDPOINTS names, if any.

        The endpoints in TRIALYARD_OWN_ENDPOINTS get `security`, which by default comes from the environment too.
        """
        own_endpoints = os.environ.get(OWN_ENDPOINTS, "").replace(",", " ").split()
        for endpoint in own_endpoints:
            if not endpoint.startswith(DIALLED) or "*" in endpoint:
                raise InputError(f"{OWN_ENDPOINTS} lists exact endpoints, as grpc://HOST:PORT, and not '{endpoint}'")
            check_endpoint(endpoint)
        own = dict.fromkeys(own_endpoints, security or Security.from_environment()) if own_endpoints else {}
        return replace(cls._read(given), own=own)

    @classmethod
    def _read(cls, name: File) -> Self:
        """Reads an endpoints file. With no file, every endpoint is allowed."""
        if name is None:
            name = os.environ.get("TRIALYARD_ENDPOINTS")
        if name is None:
            return cls()
        if not str(name).strip():
            raise InputError("the name of the endpoints file is empty: give one, or leave the setting out")
        path = Path(name)
        with in_file(path):
            file = Section(parse(read_text(path)), "an endpoints file", ("allow", "credentials"), line=1)
            listed = file.section("credentials", None)
            if not (listed.table or "allow" in file.table):
                raise InputError("it has neither `allow` nor `credentials`. To allow no endpoint, write `allow: []`")
            credentials = {str(endpoint): _read_credentials(listed, endpoint, path.parent) for endpoint in listed.table}
            allowed = list(map(str, file.items("allow"))) if "allow" in file.table else None
            return cls(allowed, credentials)

    def check(self, endpoint: str) -> None:
        """Raises InputError for an endpoint that this orchestrator may not dial."""
        if self.allowed is None or not endpoint.startswith(DIALLED) or endpoint in self.credentials:
            return
        # A star stops at dots, so that 10.0.0.* cannot match a name such as 10.0.0.example.com.
        if not any(re.fullmatch(re.escape(pattern).replace(r"\*", "[^.:]*"), endpoint) for pattern in self.allowed):
            raise InputError(
                f"this orchestrator may not dial {endpoint}: it is not under `allow` in its endpoints file"
            )

    def security_for(self, endpoint: str) -> Security:
        """Returns the credentials with which to dial an endpoint. The file's come before this process's own."""
        return self.credentials.get(endpoint) or self.own.get(endpoint, self.default)


def _read_credentials(listed: Section, endpoint: str, folder: Path) -> Security:
    """Reads one endpoint's entry under `credentials`. The paths in it are relative to `folder`."""
    entry = listed.section(endpoint, ("token", *_FILES))
    if empty := [key for key in entry.table if not entry.text(key, "").strip()]:
        raise mistake(empty[0], f"'{empty[0]}' is empty: give it a value, or leave it out")
    if not entry.table:
        raise mistake(endpoint, "its credentials are empty")
    files: dict[str, Any] = {}
    for key in _FILES:
        if text := entry.text(key, ""):
            files[key] = text if text == "system" else folder / text
    if not endpoint.startswith(DIALLED) or "*" in endpoint:
        raise mistake(endpoint, "credentials go to one exact grpc://HOST:PORT")
    with located(endpoint):
        check_endpoint(endpoint)
        security = Security(token=str(entry.text("token", "")) or None, **files)
        channel_credentials(security)  # so that a bad file is refused now, and not at the first dial
    return security
