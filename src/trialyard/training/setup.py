"""What a bridge's arguments mean: its game, who plays which seat, and where the trials run."""

import dataclasses
import os
from collections.abc import Mapping, Sequence
from typing import Any

from trialyard.errors import InputError, choose_from
from trialyard.games.adapters.base import Adapter
from trialyard.games.adapters.factory import AdaptedFactory
from trialyard.runtime.names.resolve import ENVIRONMENT_PREFIXES, find_factory
from trialyard.runtime.names.targets import adapted_game, load, players
from trialyard.runtime.shared_engine import store_key
from trialyard.spec.params import TrialParams, classes_of
from trialyard.spec.participants import Implementation, is_local
from trialyard.spec.pool import Pool
from trialyard.spec.spec import compiled
from trialyard.store.location import Location
from trialyard.training.episode import RENDER_AIDS, bridge_actor

Others = Sequence[Implementation | Pool] | Implementation | Pool
STATE = "state"  # the actor class that a PettingZoo game with share_state shows its state to


def load_game(target: Any) -> TrialParams:
    """A bridge also takes an environment object."""
    return load(target) if isinstance(target, TrialParams | str | os.PathLike) else adapted_game(target)


class Setup:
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
        """`seats` are the caller's, by default every player's. `others` fill the remaining ones in order."""
        if render_mode not in RENDER_AIDS:
            raise InputError(f"render_mode is 'ansi' or 'rgb_array', not '{render_mode}'")
        if not (isinstance(record, int | float) and 0 <= record <= 1):
            raise InputError(f"record is the share of episodes to keep whole, from 0 to 1, not {record!r}")
        self.orchestrator, self.inline, self.record = orchestrator, inline, record
        self.store = None if orchestrator and not store else store_key(store)
        self.classes, known = classes_of(params), players(params)
        self.players = known if seats is None else list(seats)
        for name in self.players:
            if name not in known:
                raise InputError(f"the game has no player's seat '{name}'; {choose_from(name, known)}")
        # Only a game with Gymnasium's spaces can be one that is reset again and again.
        self.can_keep = any(one.observation_values.kind for one in compiled(params.spec).wire.actor_classes)
        self.observers = [a.name for a in params.actors if a.actor_class == STATE and shares_state and self.can_keep]
        self._uses = RENDER_AIDS[render_mode]
        self.params = self._seated(params, others, label, render_mode).replace(
            id=None,
            properties={**params.properties, **(properties or {})},
            forfeit_reward=params.forfeit_reward if forfeit_reward is None else forfeit_reward,
        )
        game = params.environment.implementation
        self.has_one_environment = isinstance(game, AdaptedFactory) and game.is_single

    @classmethod
    def for_one(cls, target: Any, seat: str | None, **settings: Any) -> "Setup":
        params = load_game(target)
        return cls(params, [seat] if seat else players(params)[:1], **settings)

    def make_adapter(self) -> Adapter | None:
        """None unless the game is Gymnasium's or PettingZoo's, and runs in this process."""
        environment = self.params.environment
        game = environment.implementation
        is_named = isinstance(game, str) and game.partition(":")[0] in ENVIRONMENT_PREFIXES
        if not (self.can_keep and is_local(environment) and (is_named or isinstance(game, AdaptedFactory))):
            return None
        if not isinstance(adapter := find_factory(game, environment.options, is_environment=True)(), Adapter):
            return None
        adapter.open_or_explain(self._uses)
        return adapter

    def _seated(self, params: TrialParams, others: Others, label: str, render_mode: str | None) -> TrialParams:
        ours = [*self.players, *self.observers]
        fillers = [others] if isinstance(others, str | Pool) or callable(others) else list(others)
        if len(fillers) > (free := len(params.actors) - len(ours)):
            raise InputError(f"{len(fillers)} other actors were given, for {free} other seats")
        rest, actor = iter(fillers), bridge_actor(render_mode, is_alone=len(ours) == 1)
        params = params.with_actors(*(actor if a.name in ours else next(rest, None) for a in params.actors))
        actors = [
            dataclasses.replace(a, label=label, optional=False, default_action=None) if a.name in ours else a
            for a in params.actors
        ]
        return params.replace(actors=tuple(actors))
