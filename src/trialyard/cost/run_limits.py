"""In a worker, a model asks the run's own process before each request, so that limits hold for the whole run."""

from dataclasses import dataclass
from typing import Protocol

from trialyard.cost.budgets import Bill, Refusal


@dataclass(frozen=True)
class Claim:
    """To send one request."""

    trial_id: str
    server: str
    concurrency: int | None
    agent: str
    """The same in every worker, for the seats that share a token budget."""
    token_budget: int | None


class RunLimits(Protocol):
    """Safe on any thread."""

    async def acquire(self, ticket: int, claim: Claim) -> Refusal | None:
        """Waits for a place. Release the ticket whatever happens."""

    def release(self, ticket: int, bill: Bill | None) -> None: ...
    def close_for(self, server: str, seconds: float) -> None: ...


shared: RunLimits | None = None
"""Set in a worker."""
