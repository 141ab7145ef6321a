"""Starts a bridge's episodes in place."""

import operator
import secrets
from collections.abc import Callable, Sequence
from typing import Any

from trialyard import pb
from trialyard.core.events import read_uses
from trialyard.core.params import ATTACHED, check_participants, check_settings
from trialyard.core.participants import AnnouncedImplementation
from trialyard.games.adapters.base import Adapter
from trialyard.games.adapters.gymnasium import GymnasiumGame
from trialyard.games.adapters.pettingzoo import PettingZooGame
from trialyard.service.actor import Seat
from trialyard.service.encoding import wire_text
from trialyard.service.generators import redirect_global_generators
from trialyard.service.implementation import declared_by
from trialyard.spec.params import setup_to_wire, write_identity
from trialyard.spec.participants import name_of
from trialyard.spec.spec import CompiledSpec, compiled
from trialyard.training.in_place.episodes import GymnasiumEpisode, InPlaceEpisode, TurnsEpisode
from trialyard.training.in_place.game import LocalGame
from trialyard.training.logs import Logbook
from trialyard.training.setup import Setup


class InPlaceRunner:
    """Runs the episodes of a bridge that holds every seat of these adapted games, one game for each copy."""

    def __init__(self, setup: Setup, adapters: Sequence[Adapter]) -> None:
        params = setup.params
        spec = compiled(params.spec)
        endpoint = ATTACHED + secrets.token_hex(12)  # which tells a fork that the participant ran in a client
        wire = setup_to_wire(params, lambda participant: (endpoint, name_of(participant.implementation)))
        write_identity(params, wire)
        check_settings(wire)
        check_participants(wire)
        redirect_global_generators(type(adapters[0].env.unwrapped))
        game = pb.Implementation(name=wire.environment.implementation, spec=spec.wire)
        game.MergeFrom(declared_by(adapters[0]))
        uses = pb.Uses(**dict.fromkeys(setup.uses, True), shown=len(wire.actors) > 1)
        offers = [AnnouncedImplementation(game, spec.id)]
        offers += [
            AnnouncedImplementation(pb.Implementation(name=one.implementation, uses=uses), "") for one in wire.actors
        ]
        assert setup.store
        stored = pb.Spec(rules=wire_text(adapters[0].rules() or ""))
        stored.MergeFrom(spec.wire)
        self._book = Logbook(setup.store, wire, CompiledSpec(stored), offers)
        self._games = {adapter: LocalGame(adapter, spec, self._book.machine, stored.rules) for adapter in adapters}
        self._seats = [_seat_for(setup, actor.name, read_uses(uses)) for actor in wire.actors]
        self._episode_class = _episode_class(setup, adapters[0])
        self.run: Callable[..., None] = operator.call

    @property
    def is_closed(self) -> bool:
        return self._book.recording.is_closed

    def episode(self, params: pb.TrialParams, adapter: Adapter | None) -> InPlaceEpisode:
        assert adapter
        return self._episode_class(params, self._games[adapter], self._book, self._seats)

    def start(self, episodes: Sequence[Any]) -> None:
        return None  # an episode begins when it is first advanced

    def terminate(self, ids: Sequence[str]) -> None:
        return None  # closing an episode has done that

    def make_visible(self, episode: Any) -> None:
        self._book.make_visible(episode.log)

    def close(self) -> None:
        self._book.close()


def _episode_class(setup: Setup, adapter: Adapter) -> type[InPlaceEpisode]:
    """Returns the quickest kind of episode that can play a game."""
    if setup.uses != ("legal_actions",) or adapter.objectives:  # the adapter must see each reward of those
        return InPlaceEpisode
    if isinstance(adapter, GymnasiumGame):
        return GymnasiumEpisode
    return TurnsEpisode if isinstance(adapter, PettingZooGame) and not adapter.is_parallel else InPlaceEpisode


def _seat_for(setup: Setup, name: str, uses: int) -> Seat:
    """Returns a seat from which turns can be made, for all episodes. No actor is given it, so it has no sender."""
    actor_class = setup.classes[name]
    no_sender: Any = None
    return Seat(
        trial_id="",
        name=name,
        actor_class=actor_class.name,
        config=None,
        rules="",
        actors=(),
        environment_name="",
        spec=setup.params.spec,
        observation_space=actor_class.observation_space,
        action_space=actor_class.action_space,
        state=None,
        shared={},
        max_rejections=0,
        rollout=None,
        _seed=0,
        _uses=uses,
        _sandbox=None,
        _sender=no_sender,
        _options={},
        _has_unread_options=False,
    )
