"""Sets up trials for the implementations of a service that is known only by its address."""

import dataclasses
from pathlib import Path
from typing import Any

from trialyard.errors import InputError, choose_from
from trialyard.runtime.names.targets import fetch_hello, random_seats, remote_game
from trialyard.service.environment import Environment, Step, Trial
from trialyard.spec.notation import parse_who
from trialyard.spec.params import TrialParams
from trialyard.spec.participants import EnvironmentParams
from trialyard.spec.spec import Spec


class RandomObservations(Environment):
    """Stands in for an actor's game: it gives each seat random observations from its space, for ten steps."""

    def reset(self, trial: Trial) -> Step:
        self._trial = trial
        self._ticks = -1
        return self.step({})

    def step(self, actions: dict[str, Any]) -> Step:
        self._ticks += 1
        trial = self._trial
        spaces = {actor.name: trial.spec.actor_classes[actor.actor_class].observation_space for actor in trial.actors}
        return Step({name: space.sample(trial.rng) for name, space in spaces.items()}, done=self._ticks == 10)


def service_subjects(address: str, spec_file: Path) -> dict[str, TrialParams]:
    """Returns a trial to check each implementation of a service with, under words that describe that trial.

    An environment meets random actors, and an actor meets random observations. An `address` that names one
    implementation gives only that one. `spec_file` is read for an actor that does not describe its own spaces.
    """
    who = parse_who(address)
    hello = fetch_hello(who.endpoint)
    subjects = {}
    for environment in hello.environments:
        if who.implementation in ("", environment.name):
            params = remote_game(who.endpoint, environment)
            subjects[f"the environment '{environment.name}', with random actors"] = params
    for actor in hello.actors:
        if who.implementation not in ("", actor.name):
            continue
        if not (actor.spec.descriptors or spec_file.exists()):
            raise InputError(f"the actor '{actor.name}' does not describe its spaces: name its trial file with --spec")
        spec = Spec(actor.spec) if actor.spec.descriptors else Spec.load(spec_file)
        seats = list(random_seats(spec))
        classes = [entry.name for entry in actor.spec.actor_classes]
        # The actor takes the first seat of a class that it announces, or else the first seat of all.
        index = next((place for place, seat in enumerate(seats) if seat.actor_class in classes), 0)
        seats[index] = dataclasses.replace(seats[index], endpoint=who.endpoint, implementation=actor.name)
        params = TrialParams(
            spec=spec, environment=EnvironmentParams(implementation=RandomObservations), actors=tuple(seats)
        )
        subjects[f"the actor '{actor.name}', on random observations"] = params
    if not subjects:
        known = choose_from(who.implementation, (entry.name for entry in (*hello.environments, *hello.actors)))
        raise InputError(f"{who.endpoint} has no implementation '{who.implementation}'; {known}")
    return subjects
