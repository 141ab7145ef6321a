"""What requests cost, and when no more may be sent."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

import trialyard as ty
from trialyard import budgets
from trialyard.agents.completion import Completion
from trialyard.agents.options import check_number
from trialyard.budgets import COST, Bill, Refusal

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
        refuse(budgets.refusal_for(seat.trial_id, self.token_budget, seat.shared.get(_TOKENS, 0)))

    def charge(self, seat: ty.Seat, completion: Completion) -> Bill:
        """Sets its cost from the prices, unless the server gave one."""
        if completion.cost is None and self.input_price is not None and self.output_price is not None:
            cached_price = self.input_price if self.cached_price is None else self.cached_price
            fresh, cached = completion.input_tokens - completion.cached_tokens, completion.cached_tokens
            total = fresh * self.input_price + cached * cached_price + completion.output_tokens * self.output_price
            completion.cost = total / 1e6
        tokens = completion.input_tokens + completion.output_tokens
        seat.shared[_TOKENS] = seat.shared.get(_TOKENS, 0) + tokens
        budgets.charge(seat.trial_id, bill := Bill(self.model, tokens, completion.cost, bool(completion.error)))
        return bill


def refuse(refusal: Refusal | None) -> None:
    if refusal:
        raise ty.Unavailable(refusal.detail, permanent=refusal.permanent, cause=refusal.cause)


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
