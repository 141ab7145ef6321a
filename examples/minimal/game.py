"""Guess the number: one environment and one actor. Play it with `trialyard run .` in this folder."""

from pathlib import Path
from typing import Any

import trialyard as ty

spec = ty.Spec.load(Path(__file__).with_name("trial.yaml"))
Observation, Action = spec.message("game.Observation"), spec.message("game.Action")


class GuessTheNumber(ty.Environment):
    def reset(self, trial: ty.Trial) -> ty.Step:
        self.number, self.low, self.high = trial.rng.randint(1, 100), 1, 100
        return ty.Step({"player": Observation(low=self.low, high=self.high)})

    def step(self, actions: dict[str, Any]) -> ty.Step:
        guess = actions["player"].guess
        if guess <= self.number:
            self.low = max(self.low, min(guess + 1, self.number))
        if guess >= self.number:
            self.high = min(self.high, max(guess - 1, self.number))
        observation = Observation(low=self.low, high=self.high)
        return ty.Step({"player": observation}, rewards={"player": -1}, done=guess == self.number)

    def legal_actions(self, name: str) -> list[Any]:
        return [Action(guess=guess) for guess in range(self.low, self.high + 1)]


class Bisect(ty.Actor):
    def act(self, turn: ty.Turn) -> Any:
        return Action(guess=(turn.observation.low + turn.observation.high) // 2)
