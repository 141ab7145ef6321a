"""Works out what a bridge's arguments mean: its game, who plays which seat, and where the trials run."""

import dataclasses
import os
from collections.abc import Mapping, Sequence
from typing import Any

from trialyard import pb
from trialyard.errors import InputError, choose_from
from trialyard.games.adapters.base import Adapter
from trialyard.games.adapters.factory import AdaptedFactory
from trialyard.runtime.names.resolve import ENVIRONMENT_PREFIXES, find_factory
from trialyard.runtime.names.targets import adapted_game, load, players
from trialyard.runtime.recording import store_key
from trialyard.service.declared_game import is_declared_game
from trialyard.spec.params import TrialParams, classes_of
from trialyard.spec.participants import Implementation, is_local
from trialyard.spec.pool import Pool
from trialyard.spec.spec import compiled
from trialyard.store.location import Location
from trialyard.training.episode import RENDER_AIDS, bridge_actor

Others = Sequence[Implementation | Pool] | Implementation | Pool
"""The actors for the seats that a bridge does not play, in order. A single one needs no list."""
STATE = "state"  # the actor class that a PettingZoo game with share_state shows its state to


def load_game(target: Any) -> TrialParams:
    """Returns the parameters of a bridge's target, which may also be a Gymnasium or PettingZoo environment."""
    is_ours = isinstance(target, TrialParams | str | os.PathLike) or is_declared_game(target)
    return load(target) if is_ours else adapted_game(target)


class Setup:
    """A bridge's checked arguments, and the parameters that all of its trials share.

    `seats` are the seats that the caller plays, by default every player's. `others` fill the remaining seats in order.
    With `shares_state`, the bridge also takes the observer's seat to which a served PettingZoo game shows its state.
    """

    def __init__(
        self,
        params: TrialParams,
        seats: Sequence[str] | None,
        *,
        others: Others,
        orchestrator: str | None,
        store: Location,
        inline: bool,
        label: str,
        properties: Mapping[str, str] | None,
        record: float,
        forfeit_reward: float | None,
        render_mode: str | None = None,
        shares_state: bool = False,
    ) -> None:
        if render_mode not in RENDER_AIDS:
            raise InputError(f"render_mode is 'ansi' or 'rgb_array', not '{render_mode}'")
        if not (isinstance(record, int | float) and 0 <= record <= 1):
            raise InputError(f"record is the share of episodes to keep whole, from 0 to 1, not {record!r}")
        self.orchestrator = orchestrator
        self.inline = inline
        self.record = record
        self.store = None if orchestrator and not store else store_key(store)
        self.classes = classes_of(params)  # by seat
        known = players(params)
        self.players = known if seats is None else list(seats)
        for name in self.players:
            if name not in known:
                raise InputError(f"the game has no player's seat '{name}'; {choose_from(name, known)}")
        # Only a game with Gymnasium's spaces can be one that is reset again and again.
        actor_classes = compiled(params.spec).wire.actor_classes
        self.can_keep = any(actor_class.observation_values.kind for actor_class in actor_classes)
        self.observers: list[str] = []
        if shares_state and self.can_keep:
            self.observers = [actor.name for actor in params.actors if actor.actor_class == STATE]
        self.uses = ("legal_actions", *RENDER_AIDS[render_mode])
        self.params = self._seated(params, others, label, render_mode).replace(
            id=None,
            properties={**params.properties, **(properties or {})},
            forfeit_reward=params.forfeit_reward if forfeit_reward is None else forfeit_reward,
        )
        game = params.environment.implementation
        # An environment that was given as an object cannot serve several copies.
        self.has_one_environment = isinstance(game, AdaptedFactory) and game.is_single
        self._factory = game if isinstance(game, AdaptedFactory) else None

    @classmethod
    def for_one(cls, target: Any, seat: str | None, **settings: Any) -> "Setup":
        """Returns the setup of a bridge that plays one seat, by default the first player's."""
        params = load_game(target)
        return cls(params, [seat] if seat else players(params)[:1], **settings)

    @property
    def is_inline(self) -> bool:
        """Whether the trials may run on the caller's thread, since nothing else needs to see them run."""
        return bool(self.inline and self.store and not self.orchestrator and not self.params.reconnect_timeout)

    @property
    def needs_orchestrating(self) -> bool:
        """Whether the trials have another actor or a `max_inactivity`. Playing in place has neither."""
        params = self.params
        has_others = len(self.players) + len(self.observers) < len(params.actors)
        return has_others or bool(params.max_inactivity)

    def make_adapter(self) -> Adapter | None:
        """Makes and opens the game if it is Gymnasium's or PettingZoo's and runs in this process. Else it is None."""
        environment = self.params.environment
        game = environment.implementation
        is_named = isinstance(game, str) and game.partition(":")[0] in ENVIRONMENT_PREFIXES
        if not (self.can_keep and is_local(environment) and (is_named or isinstance(game, AdaptedFactory))):
            return None
        make = find_factory(game, environment.options, is_environment=True)
        adapter = make()
        if not isinstance(adapter, Adapter):
            return None
        adapter.open_or_explain(self.uses)
        return adapter

    def name_game(self, adapters: Sequence[Adapter]) -> list[pb.ParticipantParams | None]:
        """Gives a game that came as a function or an object its registered name, if all of its copies have the same.

        Returns for each copy what its records must add to that name, since a function may make each one otherwise.
        """
        factory = self._factory
        if factory is None:
            return [None] * len(adapters)
        recipes = [factory.recipe_of(adapter.env) for adapter in adapters]
        first = recipes[0]
        if first and all(recipe and recipe.name == first.name for recipe in recipes):
            factory = factory.named(first.name)
        environment = dataclasses.replace(self.params.environment, implementation=factory)
        self.params = self.params.replace(environment=environment)
        return [recipe.to_wire() if recipe and factory.is_named_by_recipe else None for recipe in recipes]

    def _seated(self, params: TrialParams, others: Others, label: str, render_mode: str | None) -> TrialParams:
        """Returns the game with the bridge's actor in the bridge's seats, and `others` in the rest."""
        ours = [*self.players, *self.observers]
        fillers = [others] if isinstance(others, str | Pool) or callable(others) else list(others)
        free = len(params.actors) - len(ours)
        if len(fillers) > free:
            raise InputError(f"{len(fillers)} other actors were given, for {free} other seats")
        remaining = iter(fillers)
        bridge = bridge_actor(render_mode, is_alone=len(ours) == 1)
        chosen = [bridge if actor.name in ours else next(remaining, None) for actor in params.actors]
        params = params.with_actors(*chosen)
        actors = [
            dataclasses.replace(actor, label=label, optional=False, default_action=None)
            if actor.name in ours
            else actor
            for actor in params.actors
        ]
        return params.replace(actors=tuple(actors))
