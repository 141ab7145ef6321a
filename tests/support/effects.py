"""Games whose steps have an effect: each appends a line to the file that RAN names."""

import os

import gymnasium

import trialyard as ty


def leave_trace(what):
    with open(os.environ["RAN"], "a") as file:
        print(what, file=file)


class Shell(ty.TextGame):
    """Run two commands."""

    players = ("player",)

    def reset(self, trial):
        self.done = 0
        return ty.Step(dict.fromkeys(self.players, "$"))

    def step(self, actions):
        leave_trace(actions)
        self.done += 1
        return ty.Step(dict.fromkeys(self.players, f"{self.done} done"), done=self.done == 2)


class Refunds(Shell):
    replayable = False


class Haggling(Refunds):
    players = ("buyer", "seller")


class Asker(ty.Actor):
    uses = frozenset()

    def act(self, turn):
        return "refund"


class Walk(gymnasium.Env):
    observation_space = gymnasium.spaces.Discrete(9)
    action_space = gymnasium.spaces.Discrete(2)

    def __init__(self, pay=1, api_key=None, prices=None):
        self.pay = pay if prices is None else sum(prices.values())

    def reset(self, seed=None, options=None):
        self.steps = 0
        return 0, {}

    def step(self, action):
        self.steps += 1
        return self.steps, float(self.pay), self.steps == 4, False, {}


class Robot(Walk):
    replayable = False


class Motors(gymnasium.Wrapper):
    replayable = False


class LateToSay(Shell):
    def __init__(self):
        self.replayable = False


gymnasium.register("Walk-v0", entry_point=Walk)
gymnasium.register("Robot-v0", entry_point=Robot)
