"""Holds what an actor needs of the gateway before it uses it, and so without the extra `harness`."""

from dataclasses import dataclass

import trialyard as ty
from trialyard._util.imports import require
from trialyard.agents.backends.providers.model import ModelOptions


class NotRecordedError(Exception):
    """An agent that is being run through its past has made a call that the record has no reply to."""


@dataclass(frozen=True)
class GatewayOptions:
    """The options of an actor that hold for the calls of its agent."""

    agent: str
    """The actor's name."""
    model: ModelOptions
    retries: int
    timeout: float


def require_gateway() -> None:
    """Raises InputError unless the libraries of the gateway are installed."""
    for module in ("httpx2", "uvicorn", "mcp", "pydantic"):
        require(module, "harness")


def require_gateway_in_trial() -> None:
    """Raises Unavailable, which stops the run, unless the libraries of the gateway are installed."""
    try:
        require_gateway()
    except ty.InputError as error:
        raise ty.Unavailable(str(error), permanent=True) from None
