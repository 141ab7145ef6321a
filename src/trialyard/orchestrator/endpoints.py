"""Which endpoints may be dialled, and which credentials go to which."""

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
    allowed: list[str] | None = None
    credentials: dict[str, Security] = field(default_factory=dict)
    default: Security = field(default_factory=Security)
    own: Mapping[str, Security] = field(default_factory=dict)
    """Those that are given this process's own credentials."""

    @classmethod
    def load(cls, given: File = None, security: Security | None = None) -> Self:
        named = os.environ.get(OWN_ENDPOINTS, "").replace(",", " ").split()
        for endpoint in named:
            if not endpoint.startswith(DIALLED) or "*" in endpoint:
                raise InputError(f"{OWN_ENDPOINTS} lists exact endpoints, as grpc://HOST:PORT, and not '{endpoint}'")
            check_endpoint(endpoint)
        own = dict.fromkeys(named, security or Security.from_environment()) if named else {}
        return replace(cls._read(given), own=own)

    @classmethod
    def _read(cls, given: File) -> Self:
        if (name := os.environ.get("TRIALYARD_ENDPOINTS") if given is None else given) is None:
            return cls()
        if not str(name).strip():
            raise InputError("the name of the endpoints file is empty: give one, or leave the setting out")
        path = Path(name)
        with in_file(path):
            file = Section(parse(read_text(path)), "an endpoints file", ("allow", "credentials"), line=1)
            listed, credentials = file.section("credentials", None), {}
            if not (listed.table or "allow" in file.table):
                raise InputError("it has neither `allow` nor `credentials`. To allow no endpoint, write `allow: []`")
            for endpoint in listed.table:
                entry = listed.section(endpoint, ("token", *_FILES))
                if empty := [key for key in entry.table if not entry.text(key, "").strip()]:
                    raise mistake(empty[0], f"'{empty[0]}' is empty: give it a value, or leave it out")
                if not entry.table:
                    raise mistake(endpoint, "its credentials are empty")
                files: Any = {
                    key: text if text == "system" else path.parent / text
                    for key in _FILES
                    if (text := entry.text(key, ""))
                }
                if not endpoint.startswith(DIALLED) or "*" in endpoint:
                    raise mistake(endpoint, "credentials go to one exact grpc://HOST:PORT")
                with located(endpoint):
                    check_endpoint(endpoint)
                    credentials[str(endpoint)] = Security(token=str(entry.text("token", "")) or None, **files)
                    channel_credentials(credentials[endpoint])
            return cls(list(map(str, file.items("allow"))) if "allow" in file.table else None, credentials)

    def check(self, endpoint: str) -> None:
        if self.allowed is None or not endpoint.startswith(DIALLED) or endpoint in self.credentials:
            return
        # A star stops at dots, so that 10.0.0.* cannot match a name such as 10.0.0.example.com.
        if not any(re.fullmatch(re.escape(pattern).replace(r"\*", "[^.:]*"), endpoint) for pattern in self.allowed):
            raise InputError(
                f"this orchestrator may not dial {endpoint}: it is not under `allow` in its endpoints file"
            )

    def security_for(self, endpoint: str) -> Security:
        return self.credentials.get(endpoint) or self.own.get(endpoint, self.default)
