"""Which trials an evaluation consists of. The same settings always give the same plan."""

import dataclasses
import hashlib
import itertools
import json
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from trialyard.core.seeds import trial_seed
from trialyard.errors import InputError, choose_from
from trialyard.launch.resolve import name_of
from trialyard.launch.targets import players
from trialyard.spec.notation import without_secrets
from trialyard.spec.params import TrialParams, params_to_wire, portable
from trialyard.spec.participants import Implementation
from trialyard.spec.spec import compiled

Pairing = tuple[int, int]
RUN, SETTINGS, PLAYERS = "run", "run_settings", "players"  # the properties of its trials


@dataclass(frozen=True, slots=True)
class Slot:
    """One game that must be played, however many tries it takes."""

    number: int
    block: int
    lineup: tuple[int, ...]
    """The agent in each player's seat."""
    pairing: Pairing | None
    """None where an agent plays alone, and the game serves all its pairings."""


@dataclass(frozen=True, kw_only=True)
class Schedule(ABC):
    name: str
    trials: int
    seed: int
    versus: bool
    """The agents meet in one game. Otherwise each fills every seat, on the same seeds."""
    baseline: str | None
    stop_early: bool
    gate: float | None
    by_return: bool
    """Games that the agents meet in are decided by their returns, whatever their outcomes."""

    @cached_property
    @abstractmethod
    def seats(self) -> list[str]:
        """The players'."""

    @cached_property
    @abstractmethod
    def labels(self) -> list[str]: ...

    @cached_property
    def anchor(self) -> int | None:
        if self.baseline is not None and self.baseline not in self.labels:
            raise InputError(
                f"the baseline '{self.baseline}' is not among the actors; {choose_from(self.baseline, self.labels)}"
            )
        return None if self.baseline is None else self.labels.index(self.baseline)

    @cached_property
    def pairings(self) -> list[Pairing]:
        everyone = range(len(self.labels))
        if self.anchor is None:
            return list(itertools.combinations(everyone, 2))
        return [(agent, self.anchor) for agent in everyone if agent != self.anchor]

    @cached_property
    def patterns(self) -> list[tuple[int, ...]]:
        """The seatings of one block: the two agents alternate, and each takes every seat by rotation."""
        count = len(self.seats)
        turned = (
            tuple(((seat - turn) % count + side) % 2 for seat in range(count))
            for turn in range(count)
            for side in (0, 1)
        )
        return list(dict.fromkeys(turned))

    @cached_property
    def slots(self) -> list[Slot]:
        """Seed by seed, so that every pairing advances together."""
        numbers = itertools.count()
        if not self.versus:
            alone = itertools.product(range(self.trials), range(len(self.labels)))
            return [Slot(next(numbers), block, (agent,) * len(self.seats), None) for block, agent in alone]
        size = len(self.patterns)
        return [
            Slot(next(numbers), start // size, tuple(pairing[side] for side in pattern), pairing)
            for start in range(0, self.trials, size)
            for pairing in self.pairings
            for pattern in self.patterns[: self.trials - start]
        ]

    def place_of(self, trial_id: str) -> tuple[int, int]:
        """The slot's number and the attempt, from a trial's id."""
        number, attempt = trial_id.rsplit("-", 2)[1:]
        return int(number), int(attempt)


@dataclass(frozen=True, kw_only=True)
class Plan(Schedule):
    params: TrialParams
    agents: Sequence[Implementation]

    @cached_property
    def seats(self) -> list[str]:
        return players(self.params)

    @cached_property
    def labels(self) -> list[str]:
        labels, seen = [], Counter[str]()
        for actor in (next(a for a in params.actors if a.name == self.seats[0]) for params in self._everywhere):
            label = actor.label or name_of(actor.implementation) or actor.endpoint
            seen[label] += 1
            labels.append(label if seen[label] == 1 else f"{label}#{seen[label]}")
        return labels

    @cached_property
    def settings(self) -> dict[str, Any]:
        """All that decides the results. It is stored with each trial, so that a resumed run can be held to it."""
        wire = params_to_wire(self._everywhere[0], lambda participant: ("", name_of(participant.implementation)))
        for actor in wire.actors:
            if actor.name in self.seats:
                actor.Clear()
        for name in ("id", "seed", "max_steps", "reconnect_timeout", "properties"):
            wire.ClearField(name)
        return {
            "game": _digest([compiled(self.params.spec).id, wire.SerializeToString(deterministic=True).hex()]),
            "actors": [
                f"{label} {_digest([_identity(a) for a in params.actors if a.name in self.seats])}"
                for label, params in zip(self.labels, self._everywhere, strict=True)
            ],
            "max_steps": self.params.max_steps,
            **{
                name: getattr(self, name)
                for name in ("trials", "seed", "versus", "baseline", "stop_early", "by_return")
            },
            # The margin decides where a sequential run stops; otherwise it is only applied to the results.
            "gate": self.gate if self.stop_early else None,
        }

    def trials_for(self, tries: Sequence[tuple[Slot, int]]) -> Iterator[TrialParams]:
        settings = json.dumps(self.settings)
        for slot, attempt in tries:
            chosen = dict(zip(self.seats, slot.lineup, strict=True))
            actors = [
                dataclasses.replace(
                    self._everywhere[chosen[actor.name]].actors[index], label=self.labels[chosen[actor.name]]
                )
                if actor.name in chosen
                else actor
                for index, actor in enumerate(self.params.actors)
            ]
            who = " vs ".join(self.labels[agent] for agent in slot.pairing or slot.lineup[:1])
            yield self.params.replace(
                id=f"{self.name}-{slot.number}-{attempt}",
                seed=trial_seed(self.seed, slot.block),
                actors=tuple(actors),
                properties={**self.params.properties, RUN: self.name, SETTINGS: settings, PLAYERS: who},
            )

    @cached_property
    def _everywhere(self) -> list[TrialParams]:
        """For each agent, the parameters with it in every player's seat."""
        return [
            self.params.with_actors(*(agent if a.name in self.seats else None for a in self.params.actors))
            for agent in self.agents
        ]


def _identity(actor: Any) -> list[Any]:
    plain = portable(actor)
    return [
        name_of(plain.implementation),
        plain.endpoint,
        without_secrets(plain.options),
        plain.options.get("base_url"),  # kept out of records, but another server is another agent
        plain.config,
        plain.response_timeout,
        plain.optional,
    ]


def _digest(value: Any) -> str:
    return hashlib.sha256(
        json.dumps(value, sort_keys=True, default=lambda other: type(other).__name__).encode()
    ).hexdigest()[:8]
