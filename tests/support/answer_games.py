"""A game of one question, and an actor that says what it is told to."""

from typing import ClassVar

import trialyard as ty


class Says(ty.TextGame):
    """Ends as the player says: how, with which reward, and with which outcome."""

    settings: ClassVar = {"say": "", "level": ""}

    def reset(self, trial):
        return ty.Step({"player": trial.config.say})

    def step(self, actions):
        how, reward, *outcome = actions["player"].split()
        ends = {"done": how == "done", "truncated": how == "truncated"}
        return ty.Step(
            {"player": "on 0"},
            rewards={"player": float(reward)},
            outcomes=dict(zip(["player"], outcome, strict=False)),
            **ends,
        )


class Echo(ty.Actor):
    def __init__(self, always=""):
        self.always = always

    def act(self, turn):
        if turn.observation.startswith("cause"):
            raise ty.Unavailable("no words", cause=turn.observation.split()[1])
        return self.always or turn.observation


def evaluate(*says, others=(), **options):
    tasks = [{"id": f"t{number}", "say": say} for number, say in enumerate(says)]
    return ty.evaluate(ty.game(Says).replace(max_steps=3), [Echo, *others], tasks=tasks, **options)
