"""The rules of rock-paper-scissors."""

import os
from pathlib import Path
from typing import Any

import trialyard as ty

spec = ty.Spec.load(Path(__file__).parent.parent / "trial.yaml")
Observation = spec.message("rps.Observation")
PlayerAction = spec.message("rps.PlayerAction")
PlayerState = spec.message("rps.PlayerState")

MOVES = ROCK, PAPER, SCISSORS = 0, 1, 2
NAMES = ["ROCK", "PAPER", "SCISSORS"]
BEATS = {ROCK: SCISSORS, PAPER: ROCK, SCISSORS: PAPER}


class RockPaperScissors(ty.Environment):
    competitive = True  # the higher return wins
    forfeit_reward = -1  # as for a loss

    def reset(self, trial: ty.Trial) -> ty.Step:
        self.first, self.second = (actor.name for actor in trial.actors)
        self.opponent = {self.first: self.second, self.second: self.first}
        self.target_score = trial.config.target_score
        self.score = {self.first: 0, self.second: 0}
        self.moves: dict[str, int] = {}
        return ty.Step(observations={self.first: Observation(), self.second: Observation()})

    def step(self, actions: dict[str, Any]) -> ty.Step:
        first, second = self.first, self.second
        move, answer = self.moves[first], self.moves[second] = actions[first].move, actions[second].move
        one = PlayerState(last_move=move, won_last=BEATS[move] == answer)
        other = PlayerState(last_move=answer, won_last=BEATS[answer] == move)
        observations = {first: Observation(me=one, them=other), second: Observation(me=other, them=one)}
        if move != answer:
            winner = first if BEATS[move] == answer else second
            self.score[winner] += 1
            if self.score[winner] == self.target_score:
                rewards = {winner: 1, self.opponent[winner]: -1}
                return ty.Step(observations, rewards=rewards, done=True, info={"score": self.score})
        return ty.Step(observations)

    # The rest is optional. It lets people, language models and the bundled random actor play.

    def rules(self) -> str:
        goal = (
            f"The first to win {self.target_score} rounds wins."
            if self.target_score
            else "Win as many rounds as you can."
        )
        return f"Both players choose at once. ROCK beats SCISSORS, SCISSORS beats PAPER, PAPER beats ROCK. {goal}"

    def legal_actions(self, name: str) -> list[Any]:
        return [PlayerAction(move=move) for move in MOVES]

    def text(self, name: str) -> str:
        if not self.moves:
            return "No round has been played yet."
        them = self.opponent[name]
        last = f"You played {NAMES[self.moves[name]]} and they played {NAMES[self.moves[them]]}."
        return f"{last} You have won {self.score[name]} rounds and they have won {self.score[them]}."


if __name__ == "__main__":
    host, port = os.environ.get("LISTEN_HOST") or "127.0.0.1", int(os.environ.get("ENVIRONMENT_PORT") or 9001)
    ty.serve(spec, environments={"rps": RockPaperScissors}, host=host, port=port)
