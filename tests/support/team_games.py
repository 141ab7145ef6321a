"""Games of teams, and actors for them."""

from collections import Counter

from helpers import TABLE, Action, Observation, One

import trialyard as ty

NAMES = ["n1", "n2", "s1", "s2"]
TEAMS = {"north": ["n1", "n2"], "south": ["s1", "s2"]}


def fixed(number):
    return type(f"Plays{number}", (ty.Actor,), {"act": lambda self, turn: Action(number=number)})


class Tug(ty.Environment):
    """Seats with the same first letter add up their numbers, and share 1 for the greatest sum and -1 otherwise."""

    competitive = True

    def reset(self, trial):
        self.teams = {actor.name: actor.name[0] for actor in trial.actors}
        return ty.Step(dict.fromkeys(self.teams, Observation()))

    def step(self, actions):
        sums = Counter()
        for name, team in self.teams.items():
            sums[team] += actions[name].number if name in actions else 0
        best = [team for team in sums if sums[team] == max(sums.values())]
        rewards = {name: -1 if team not in best else int(len(best) == 1) for name, team in self.teams.items()}
        return ty.Step(rewards=rewards, done=True)


class Dealt(Tug):
    def reset(self, trial):
        step = super().reset(trial)
        self.teams = dict(zip(self.teams, self.deal(trial), strict=True))
        step.teams, step.roles = self.teams, {name: f"{team} player" for name, team in self.teams.items()}
        return step

    def deal(self, trial):
        return trial.rng.sample(["red", "red", "blue", "blue"], 4)


Strong = fixed(2)


def table(environment=Tug, names=NAMES):
    seats = tuple(ty.ActorParams(name=name, actor_class="player", implementation=One) for name in names)
    return TABLE.with_environment(environment).replace(actors=seats)


def stored(run):
    with ty.embedded() as client:
        return client.list(properties={"run": run})
