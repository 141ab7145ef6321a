"""Lets a model in a worker ask the run's own process before each request, so that limits hold for the whole run."""

from dataclasses import dataclass
from typing import Protocol

from trialyard.cost.budgets import Bill, Refusal


@dataclass(frozen=True)
class Claim:
    """A model's wish to send one request, with the limits that apply to it."""

    trial_id: str
    server: str
    concurrency: int | None
    agent: str
    """A key for the seats that share a token budget, which is the same in every worker."""
    token_budget: int | None


class RunLimits(Protocol):
    """A worker's way to the limits that the run's own process keeps. It is safe on any thread."""

    async def acquire(self, ticket: int, claim: Claim) -> Refusal | None:
        """Waits for a place at the claim's server, and returns None or the reason why the request may not be sent.

        The caller must release the ticket whatever happens.
        """

    def release(self, ticket: int, bill: Bill | None) -> None:
        """Gives a ticket's place up, and counts its request's bill if there is one."""

    def close_for(self, server: str, seconds: float) -> None:
        """Keeps every worker's new requests from a server for so many seconds."""


shared: RunLimits | None = None
"""The run's limits in a worker, and None in any other process."""
