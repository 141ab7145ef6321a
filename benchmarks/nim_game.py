"""Nim, as a game that uses all that real ones do: turns, legal actions, text, info and notes. About 14 ticks."""

from pathlib import Path

import trialyard as ty

NIM = ty.TrialParams.load(Path(__file__).with_name("nim") / "trial.yaml")
Observation, Take = NIM.spec.message("nim.Observation"), NIM.spec.message("nim.Take")


class Nim(ty.Environment):
    competitive = True

    def reset(self, trial):
        self.heaps, (self.mover, self.other) = [6, 8, 10], (actor.name for actor in trial.actors)
        return ty.Step(self.observe(), to_act=[self.mover])

    def step(self, actions):
        take = actions[self.mover]
        self.heaps[take.heap] -= take.count
        self.mover, self.other = self.other, self.mover
        info = {"left": sum(self.heaps)}
        if not info["left"]:
            return ty.Step(self.observe(), rewards={self.other: 1, self.mover: -1}, done=True, info=info)
        return ty.Step(self.observe(), to_act=[self.mover], info=info)

    def observe(self):
        return dict.fromkeys((self.mover, self.other), Observation(heaps=self.heaps))

    def rules(self):
        return "Take one to three stones from one heap. Whoever takes the last stone wins."

    def legal_actions(self, name):
        return [Take(heap=heap, count=n) for heap, size in enumerate(self.heaps) for n in range(1, min(size, 3) + 1)]

    def text(self, name):
        return f"The heaps hold {self.heaps} stones."


class Noting(ty.Actor):
    uses = ("legal_actions", "text")

    def act(self, turn):
        return ty.Reply(
            turn.rng.choice(turn.legal_actions), note={"read": len(turn.text), "of": len(turn.legal_actions)}
        )
