"""Keeps a client and an orchestrator of different versions apart. One would ignore what the other asks for."""

from importlib.metadata import version
from typing import Any

from trialyard import pb
from trialyard.errors import InputError, UnreachableError

API_VERSION = 2
"""Of orchestrator.proto and trial.proto. It is raised once in each release that changes them."""
HEADER = ("trialyard-api", str(API_VERSION))
_REMEDY = "install the same Trialyard for both"


def check_orchestrator(address: str, reply: pb.ServiceList) -> None:
    """Raises InputError unless the orchestrator that sent this speaks our version."""
    if (theirs := reply.api_version or 1) != API_VERSION:
        raise InputError(
            f"the orchestrator at {address} speaks version {theirs} of Trialyard's API, and this client, of Trialyard "
            f"{version('trialyard')}, speaks version {API_VERSION}: {_REMEDY}"
        )


def check_client(context: Any) -> None:
    """Refuses the first call of a client of version 1, which makes no check of its own.

    It is known by its library and the lack of our header. A service of that version makes the same call, and goes on
    after this kind of error.
    """
    given = dict(tuple(context.invocation_metadata() or ()))
    if HEADER[0] not in given and str(given.get("user-agent")).startswith("grpc-python-asyncio"):
        raise UnreachableError(
            f"this orchestrator speaks version {API_VERSION} of Trialyard's API, and the client version 1: {_REMEDY}. "
            f"A client of your own sends the metadata `{HEADER[0]}: {HEADER[1]}`"
        )
