"""What requests cost, and when no more may be sent."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

import trialyard as ty
from trialyard.agents.llm.completion import Completion

_TOKENS = "llm tokens"


@dataclass(frozen=True)
class Billing:
    token_budget: int | None

    def check(self, seat: ty.Seat) -> None:
        """Before each request."""
        if self.token_budget and seat.shared.get(_TOKENS, 0) >= self.token_budget:
            raise ty.Unavailable(f"the token budget of {self.token_budget:,} is spent", permanent=True)

    def charge(self, seat: ty.Seat, completion: Completion) -> None:
        seat.shared[_TOKENS] = seat.shared.get(_TOKENS, 0) + completion.input_tokens + completion.output_tokens


def usage_of(completions: Iterable[Completion]) -> dict[str, float]:
    usage = defaultdict[str, float](float, input_tokens=0, output_tokens=0)
    for one in completions:
        for name in ("input_tokens", "output_tokens", "cached_tokens", "reasoning_tokens"):
            if count := getattr(one, name):
                usage[name] += count
        if one.cost is not None:
            usage["cost"] += one.cost
    return usage
