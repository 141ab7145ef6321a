"""A seller and a buyer name prices in turn, and talk. From this folder, with three models:

trialyard run . --actor 'llm:MODEL?talk=true&history=true' --actor 'react:MODEL?talk=true' \\
    --judge 'referee=llm:MODEL?rubric=Is it courteous, and does it bring a deal closer?'
"""

from typing import Any

import trialyard as ty

OFFERS = 8
RULES = f"""A seller and a buyer bargain over a bicycle. They name prices from 0 to 100 in turn, {OFFERS} in all.
Each has a secret limit. A price that meets the other side's last one strikes the deal at that last price.
The seller then earns the price less its limit, and the buyer its limit less the price. With no deal, both earn 0."""


class Bargain(ty.Environment):
    def reset(self, trial: ty.Trial) -> ty.Step:
        self.observation = trial.spec.message("bargain.Observation")
        self.names = [actor.name for actor in trial.actors]
        self.limits = {"seller": trial.rng.randint(10, 45), "buyer": trial.rng.randint(55, 90)}
        self.moves: list[tuple[str, int]] = []
        self.deal: int | None = None
        return ty.Step(self.observe(), to_act=["seller"])

    def step(self, actions: dict[str, Any]) -> ty.Step:
        ((name, offer),) = actions.items()
        standing = self.moves[-1][1] if self.moves else None
        self.moves.append((name, offer.price))
        if standing is not None and (offer.price >= standing if name == "buyer" else offer.price <= standing):
            self.deal = standing
            rewards = {"seller": standing - self.limits["seller"], "buyer": self.limits["buyer"] - standing}
            return ty.Step(self.observe(), rewards=rewards, done=True, info={"deal": standing})
        if len(self.moves) == OFFERS:
            return ty.Step(self.observe(), done=True, info={"deal": None})
        return ty.Step(self.observe(), to_act=["buyer" if name == "seller" else "seller"])

    def rules(self) -> str:
        return RULES

    def text(self, name: str) -> str:
        lines = [f"Your limit is {self.limits[name]}."] if name in self.limits else []
        lines += [f"The {by} named {price}." for by, price in self.moves] or ["No price has been named yet."]
        left = OFFERS - len(self.moves)
        return "\n".join([*lines, f"{left} offers are left." if self.deal is None else f"It is a deal at {self.deal}."])

    def observe(self) -> dict[str, Any]:
        moves = [{"by": by, "price": price} for by, price in self.moves]
        return {name: self.observation(limit=self.limits.get(name), moves=moves, deal=self.deal) for name in self.names}
