"""What requests cost, and when no more may be sent."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

import trialyard as ty
from trialyard.agents.completion import Completion
from trialyard.agents.options import check_number
from trialyard.budgets import COST, MAX_COST, budget_of

_TOKENS = "llm tokens"


@dataclass(frozen=True)
class Billing:
    """Prices are for a million tokens."""

    model: str
    token_budget: int | None
    input_price: float | None
    output_price: float | None
    cached_price: float | None

    def __post_init__(self) -> None:
        prices = {name: getattr(self, name) for name in ("input_price", "output_price", "cached_price")}
        given = {name: price for name, price in prices.items() if price is not None}
        for name, price in given.items():
            check_number(name, price, float, 0)
        if given and None in (self.input_price, self.output_price):
            raise ty.InputError("give both input_price and output_price, each for a million tokens")

    def check(self, seat: ty.Seat) -> None:
        """Before each request."""
        if self.token_budget and seat.shared.get(_TOKENS, 0) >= self.token_budget:
            raise ty.Unavailable(f"the token budget of {self.token_budget:,} is spent", permanent=True)
        # Not permanent, which would terminate the other trials and lose the cost of their requests in flight.
        if (budget := budget_of(seat.trial_id)) and (refusal := budget.refusal()):
            raise ty.Unavailable(f"the run was stopped: {refusal}", cause=MAX_COST)

    def charge(self, seat: ty.Seat, completion: Completion) -> None:
        """Sets its cost from the prices, unless the server gave one."""
        seat.shared[_TOKENS] = seat.shared.get(_TOKENS, 0) + completion.input_tokens + completion.output_tokens
        if completion.cost is None and self.input_price is not None and self.output_price is not None:
            cached_price = self.input_price if self.cached_price is None else self.cached_price
            fresh, cached = completion.input_tokens - completion.cached_tokens, completion.cached_tokens
            total = fresh * self.input_price + cached * cached_price + completion.output_tokens * self.output_price
            completion.cost = total / 1e6
        if budget := budget_of(seat.trial_id):
            if completion.cost is not None:
                budget.charge(seat.trial_id, completion.cost)
            elif not completion.error:
                budget.note_unpriced(self.model)


def usage_of(completions: Iterable[Completion]) -> dict[str, float]:
    usage = defaultdict[str, float](float, input_tokens=0, output_tokens=0)
    for one in completions:
        if one.cache_hit:
            usage["cache_hits"] += 1
        for name in ("input_tokens", "output_tokens", "cached_tokens", "reasoning_tokens"):
            if (count := getattr(one, name)) and not one.cache_hit:
                usage[name] += count
        if one.cost is not None:
            usage[COST] += one.cost
    return usage
