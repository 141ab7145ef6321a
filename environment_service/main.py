"""The rules of rock-paper-scissors."""

import os
from pathlib import Path
from typing import Any

import trialyard as ty

spec = ty.Spec.load(Path(__file__).parent.parent / "trial.yaml")
Observation = spec.message("rps.Observation")
PlayerAction = spec.message("rps.PlayerAction")
PlayerState = spec.message("rps.PlayerState")

ROCK = 0
PAPER = 1
SCISSORS = 2
MOVES = (ROCK, PAPER, SCISSORS)
NAMES = ["ROCK", "PAPER", "SCISSORS"]
BEATS = {ROCK: SCISSORS, PAPER: ROCK, SCISSORS: PAPER}


class RockPaperScissors(ty.Environment):
    """Plays rounds until one player has won `target_score` of them. With a target of 0, it never ends by itself."""

    competitive = True  # the player with the higher return wins
    forfeit_reward = -1  # a player that gives up, crashes or is too late earns the same as for a loss

    def reset(self, trial: ty.Trial) -> ty.Step:
        """Begins a trial, and returns the players' first observations."""
        self.first, self.second = (actor.name for actor in trial.actors)
        self.opponent = {self.first: self.second, self.second: self.first}
        self.target_score = trial.config.target_score
        self.score = {self.first: 0, self.second: 0}
        self.moves: dict[str, int] = {}
        return ty.Step(observations={self.first: Observation(), self.second: Observation()})

    def step(self, actions: dict[str, Any]) -> ty.Step:
        """Plays one round with both players' actions, which come by name."""
        first = self.first
        second = self.second
        first_move = actions[first].move
        second_move = actions[second].move
        self.moves[first] = first_move
        self.moves[second] = second_move
        one = PlayerState(last_move=first_move, won_last=BEATS[first_move] == second_move)
        other = PlayerState(last_move=second_move, won_last=BEATS[second_move] == first_move)
        observations = {first: Observation(me=one, them=other), second: Observation(me=other, them=one)}
        if first_move != second_move:
            winner = first if BEATS[first_move] == second_move else second
            self.score[winner] += 1
            if self.score[winner] == self.target_score:
                rewards = {winner: 1, self.opponent[winner]: -1}
                return ty.Step(observations, rewards=rewards, done=True, info={"score": self.score})
        return ty.Step(observations)

    # The rest is optional. It lets people, language models and the bundled random actor play.

    def rules(self) -> str:
        """Returns the rules in words."""
        if self.target_score:
            goal = f"The first to win {self.target_score} rounds wins."
        else:
            goal = "Win as many rounds as you can."
        return f"Both players choose at once. ROCK beats SCISSORS, SCISSORS beats PAPER, PAPER beats ROCK. {goal}"

    def legal_actions(self, name: str) -> list[Any]:
        """Returns the actions that the player of this name may take now."""
        return [PlayerAction(move=move) for move in MOVES]

    def text(self, name: str) -> str:
        """Returns the state of the game in words, as the player of this name sees it."""
        if not self.moves:
            return "No round has been played yet."
        them = self.opponent[name]
        last = f"You played {NAMES[self.moves[name]]} and they played {NAMES[self.moves[them]]}."
        return f"{last} You have won {self.score[name]} rounds and they have won {self.score[them]}."


if __name__ == "__main__":
    host = os.environ.get("LISTEN_HOST") or "127.0.0.1"
    port = int(os.environ.get("ENVIRONMENT_PORT") or 9001)
    ty.serve(spec, environments={"rps": RockPaperScissors}, host=host, port=port)
