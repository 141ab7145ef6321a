"""An implementation that a service offers, and how it is announced."""

import functools
import sys
from collections.abc import Callable
from types import MappingProxyType, ModuleType
from typing import Any

from trialyard import pb
from trialyard.core.events import AIDS, read_uses
from trialyard.core.params import check_name, check_rewards, check_seconds
from trialyard.errors import InputError, choose_from, describe
from trialyard.service.actor import Actor, BatchActor, ExternalActor, overrides
from trialyard.service.environment import Environment
from trialyard.service.generators import Generators, redirect_global_generators
from trialyard.service.kept import KeptEnvironments
from trialyard.spec.spec import CompiledSpec

Factory = Callable[[], Any]
_DECLARED = ("competitive", "cooperative", "deals_teams", "max_rejections", "forfeit_reward", "win_reward")


class Implementation:
    """Its factory is a class, or anything else that makes an instance when called."""

    def __init__(self, name: str, factory: Factory, spec: CompiledSpec | None, *, is_environment: bool) -> None:
        check_name(name)
        self.name = name
        self.spec = spec
        self.is_environment = is_environment
        self.factory = factory
        self.options = MappingProxyType(factory.keywords if isinstance(factory, functools.partial) else {})
        self._spare: Any = None
        self._imports_generated = False
        self.kept = KeptEnvironments()
        self.shared: BatchActor | None = None
        self.state: dict[Any, Any] = {}
        self.uses = 0
        self.is_replayable = True
        self.errors_are_outages = False

    def make(self) -> Any:
        spare, self._spare = self._spare, None
        return self.factory() if spare is None else spare

    def spec_in(self, game: CompiledSpec | None) -> CompiledSpec:
        """Its own spec or else the game's, with the kind of message classes that its module imports."""
        spec = self.spec or game
        assert spec
        return spec.with_generated_classes if self._imports_generated else spec

    def announce(self) -> pb.Implementation:
        """Runs the user's code, so it belongs on the executor."""
        model = self._model_of_game() if self.is_environment else self._model()
        module = sys.modules.get(model.__module__)
        self._imports_generated = any(_is_generated(value) for value in vars(module).values()) if module else False
        announced = pb.Implementation(name=self.name, spec=self.spec.wire if self.spec else None)
        if model.response_timeout is not None:
            check_seconds("response_timeout", model.response_timeout)
            announced.response_timeout = model.response_timeout
        if self.is_environment:
            announced.takes_reset = True
            announced.takes_reseed = True
            announced.MergeFrom(declared_by(model))
            check_rewards(announced)
            self.is_replayable = not announced.unreplayable
            return announced
        announced.holds_cost_limit = True
        announced.reports_progress, self.errors_are_outages = True, model.errors_are_outages
        announced.takes_weights = is_users(model)
        if model.uses is None:
            announced.uses.legal_actions = True
            announced.uses.text = True  # but no image, which can cost forty times a step
            announced.uses.only_when_asked = not (overrides(model, "on_observation") or overrides(model, "restore"))
        for aid in model.uses or ():
            if aid not in AIDS:
                raise InputError(f"'{self.name}' uses the unknown '{aid}'; {choose_from(aid, sorted(AIDS))}")
            setattr(announced.uses, aid, True)
        self.uses = read_uses(announced.uses)
        if isinstance(model, type) and issubclass(model, ExternalActor):
            announced.uses.shown = model.wants_shown
            announced.uses.no_past_views = not model.wants_past_views
        return announced

    def _model_of_game(self) -> Any:
        module = getattr(self.factory, "__module__", "")
        is_bundled = module.startswith("trialyard.games.") and not module.startswith("trialyard.games.adapters.")
        if not is_bundled:
            redirect_global_generators(getattr(self.factory, "func", self.factory))
        generators = Generators(0)
        model = generators.call(self._model)
        if generators.were_used:  # its trial's own generators must make it
            self._spare = None
        return model

    def _model(self) -> Any:
        """The class, or a first instance where the class is unknown, has arguments to check or is shared."""
        model: Any = self.factory
        bases = (Environment,) if self.is_environment else (Actor, BatchActor, ExternalActor)
        wanted = "ty.Environment" if self.is_environment else "ty.Actor or ty.BatchActor"
        if isinstance(model, BatchActor) and not self.is_environment:
            self.shared = model
            return model
        if isinstance(model, bases) or not callable(model):
            raise InputError(f"'{self.name}' must be a subclass of {wanted}, not an instance of {type(model).__name__}")
        if not isinstance(model, type) or issubclass(model, BatchActor):
            try:
                model = self._spare = self.factory()
            except Exception as error:
                raise InputError(f"cannot make '{self.name}': {describe(error)}") from error
        kind = model if isinstance(model, type) else type(model)
        if not issubclass(kind, bases):
            raise InputError(f"'{self.name}' must be a subclass of {wanted}, and {kind.__name__} is not")
        if isinstance(model, BatchActor):
            self.shared = model
        return model


def declared_by(game: Any) -> pb.Implementation:
    """Returns what an environment, or its class, says of itself."""
    declared = pb.Implementation()
    for name in _DECLARED:
        # A property of a class has a value only in its instances.
        if (value := getattr(game, name)) is not None and not hasattr(value, "__get__"):
            try:
                setattr(declared, name, value)
            except (TypeError, ValueError):
                raise InputError(f"an environment's {name} cannot be {value!r}") from None
    if not isinstance(game.replayable, bool):  # a property too, since a guess could run the game's effects again
        raise InputError(f"an environment's replayable is True or False, not {game.replayable!r}")
    if not game.replayable:
        declared.unreplayable = True
    return declared


def is_users(actor: object) -> bool:
    """The bundled ones read no weights or options from their seats."""
    return not actor.__module__.startswith("trialyard.")


def _is_generated(value: object) -> bool:
    home = value.__name__ if isinstance(value, ModuleType) else value.__module__ if isinstance(value, type) else None
    return str(home).endswith("_pb2") and not str(home).startswith(("google.", "grpc", "trialyard."))
