"""What requests cost, and when no more may be sent."""

from dataclasses import asdict, dataclass

import trialyard as ty
from trialyard.agents.backends.base import Backend, Request, RequestError, Wrapper
from trialyard.agents.backends.completion import Completion
from trialyard.agents.options import check_number
from trialyard.cost import budgets
from trialyard.cost.budgets import Bill, Refusal

_TOKENS = "llm tokens"
_CACHE_WRITE_RATE = 1.25  # times the input price, as OpenAI and Anthropic charge


@dataclass(frozen=True)
class Prices:
    """Each is for a million tokens."""

    input_price: float | None
    output_price: float | None
    cached_price: float | None
    cache_write_price: float | None

    def __post_init__(self) -> None:
        given = {name: price for name, price in asdict(self).items() if price is not None}
        for name, price in given.items():
            check_number(name, price, float, 0)
        if given and None in (self.input_price, self.output_price):
            raise ty.InputError("give both input_price and output_price, each for a million tokens")

    def cost_of(self, one: Completion) -> float | None:
        if self.input_price is None or self.output_price is None:
            return None
        read = self.input_price if self.cached_price is None else self.cached_price
        write = self.input_price * _CACHE_WRITE_RATE if self.cache_write_price is None else self.cache_write_price
        fresh = max(one.input_tokens - one.cached_tokens - one.cache_write_tokens, 0)
        prompt = fresh * self.input_price + one.cached_tokens * read + one.cache_write_tokens * write
        return (prompt + one.output_tokens * self.output_price) / 1e6


class Billed(Wrapper):
    """Sends no request beyond the run's budget or the actor's, and charges each reply to both."""

    def __init__(self, inner: Backend, prices: Prices, token_budget: int | None) -> None:
        super().__init__(inner)
        self._prices = prices
        self._token_budget = token_budget

    async def complete(self, request: Request) -> Completion:
        seat = request.turn.seat
        refuse(budgets.refusal_for(seat.trial_id, self._token_budget, seat.shared.get(_TOKENS, 0)))
        try:
            completion = await self._inner.complete(request)
        except RequestError as error:
            self._charge(seat, error.completion)
            raise
        self._charge(seat, completion)
        return completion

    def _charge(self, seat: ty.Seat, completion: Completion) -> None:
        if completion.cost is None and completion.input_tokens:
            completion.cost = self._prices.cost_of(completion)
        if bill := bill_for(self.name, completion):
            seat.shared[_TOKENS] = seat.shared.get(_TOKENS, 0) + bill.tokens
            budgets.charge(seat.trial_id, bill)


def bill_for(model: str, completion: Completion) -> Bill | None:
    """Returns None for a request that nothing says was billed."""
    tokens = completion.input_tokens + completion.output_tokens
    return Bill(model, tokens, completion.cost, bool(completion.error)) if tokens else None


def refuse(refusal: Refusal | None) -> None:
    if refusal:
        raise ty.Unavailable(refusal.detail, permanent=refusal.permanent, cause=refusal.cause)
