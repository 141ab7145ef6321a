"""Keeps a client and an orchestrator of different versions apart, since one would ignore what the other asks for."""

from importlib.metadata import version
from typing import Any

from trialyard import pb
from trialyard.errors import InputError, UnreachableError

API_VERSION = 2
"""The version of orchestrator.proto and trial.proto. It is raised once in each release that changes them."""
HEADER = ("trialyard-api", str(API_VERSION))
_REMEDY = "install the same Trialyard for both"


def check_orchestrator(address: str, reply: pb.ServiceList) -> None:
    """Raises InputError unless the orchestrator that sent this reply speaks this client's version."""
    theirs = reply.api_version or 1  # version 1 did not have the field
    if theirs != API_VERSION:
        raise InputError(
            f"the orchestrator at {address} speaks version {theirs} of Trialyard's API, and this client, of Trialyard "
            f"{version('trialyard')}, speaks version {API_VERSION}: {_REMEDY}"
        )


def check_client(context: Any) -> None:
    """Refuses the first call of a client of version 1, which makes no check of its own.

    Such a client is known by its gRPC library and the lack of `HEADER`. A service of that version makes the same call,
    and goes on after an UnreachableError, which is why that is the error raised.
    """
    metadata = dict(tuple(context.invocation_metadata() or ()))
    if HEADER[0] not in metadata and str(metadata.get("user-agent")).startswith("grpc-python-asyncio"):
        raise UnreachableError(
            f"this orchestrator speaks version {API_VERSION} of Trialyard's API, and the client version 1: {_REMEDY}. "
            f"A client of your own sends the metadata `{HEADER[0]}: {HEADER[1]}`"
        )
