"""Works out what requests cost, and sends no more of them once a budget is spent."""

from dataclasses import asdict, dataclass

import trialyard as ty
from trialyard.agents.backends.base import Backend, Request, RequestError, Wrapper
from trialyard.agents.backends.completion import Completion
from trialyard.agents.backends.providers.credentials import Provider
from trialyard.agents.options import check_number
from trialyard.cost import budgets
from trialyard.cost.budgets import Bill, Refusal

_TOKENS = "llm tokens"  # the key in `seat.shared` of the tokens that all of an actor's seats have spent
_CACHE_WRITE_RATE = 1.25  # times the input price, as OpenAI and Anthropic charge


@dataclass(frozen=True)
class Prices:
    """A model's prices, each for a million tokens. A price that the user has not given is None."""

    input_price: float | None
    output_price: float | None
    cached_price: float | None
    cache_write_price: float | None

    def __post_init__(self) -> None:
        stated = {name: price for name, price in asdict(self).items() if price is not None}
        for name, price in stated.items():
            check_number(name, price, float, 0)
        if stated and None in (self.input_price, self.output_price):
            raise ty.InputError("give both input_price and output_price, each for a million tokens")

    def cost_of(self, completion: Completion, provider: Provider) -> float | None:
        """Returns what a request costs at these prices, or None if there are no prices."""
        if self.input_price is None or self.output_price is None:
            return None
        read_price = self.input_price * provider.cached_rate if self.cached_price is None else self.cached_price
        write_price = self.input_price * _CACHE_WRITE_RATE if self.cache_write_price is None else self.cache_write_price
        long_price = max(write_price, self.input_price * provider.long_write_rate)
        long_tokens = min(completion.long_cache_write_tokens, completion.cache_write_tokens)
        fresh_tokens = max(completion.input_tokens - completion.cached_tokens - completion.cache_write_tokens, 0)
        prompt_cost = (
            fresh_tokens * self.input_price
            + completion.cached_tokens * read_price
            + (completion.cache_write_tokens - long_tokens) * write_price
            + long_tokens * long_price
        )
        return (prompt_cost + completion.output_tokens * self.output_price) / 1e6


class Billed(Wrapper):
    """Sends no request beyond the run's budget or the actor's, and charges each reply to both."""

    def __init__(self, inner: Backend, prices: Prices, provider: Provider, token_budget: int | None) -> None:
        super().__init__(inner)
        self._prices = prices
        self._provider = provider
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
        """Charges a reply to both budgets. The user's prices apply only if the server has stated no cost."""
        if completion.cost is None and completion.input_tokens:
            completion.cost = self._prices.cost_of(completion, self._provider)
        if bill := bill_for(self.name, completion):
            seat.shared[_TOKENS] = seat.shared.get(_TOKENS, 0) + bill.tokens
            budgets.charge(seat.trial_id, bill)


def bill_for(model: str, completion: Completion) -> Bill | None:
    """Returns the bill for a request, or None if it has no tokens and so nothing says that it was billed."""
    tokens = completion.input_tokens + completion.output_tokens
    return Bill(model, tokens, completion.cost, bool(completion.error)) if tokens else None


def refuse(refusal: Refusal | None) -> None:
    """Raises a budget's refusal as ty.Unavailable. Does nothing if there is no refusal."""
    if refusal:
        raise ty.Unavailable(refusal.detail, permanent=refusal.permanent, cause=refusal.cause)
