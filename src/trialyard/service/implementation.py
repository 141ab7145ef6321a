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
from trialyard.service.tools.sandbox.sandbox import require_sandbox
from trialyard.spec.spec import CompiledSpec

Factory = Callable[[], Any]
_DECLARED = ("competitive", "cooperative", "deals_teams", "max_rejections", "forfeit_reward", "win_reward")


class Implementation:
    """An environment or actor that a service offers under a name.

    Its factory is a class, or anything else that makes an instance when called.
    """

    def __init__(self, name: str, factory: Factory, spec: CompiledSpec | None, *, is_environment: bool) -> None:
        check_name(name)
        self.name = name
        self.spec = spec
        self.is_environment = is_environment
        self.factory = factory
        self.options = MappingProxyType(factory.keywords if isinstance(factory, functools.partial) else {})
        self._spare: Any = None  # an instance that `announce` had to make, which the first trial takes
        self._imports_generated = False
        self.kept = KeptEnvironments()
        self.shared: BatchActor | None = None
        """The instance that plays all of its seats, if it is a `BatchActor`."""
        self.state: dict[Any, Any] = {}
        """The dictionary that its seats have as `seat.shared`."""
        self.uses = 0
        self.is_replayable = True
        self.errors_are_outages = False

    def make(self) -> Any:
        """Returns an instance that has not played yet."""
        spare = self._spare
        self._spare = None
        return self.factory() if spare is None else spare

    def spec_in(self, game: CompiledSpec | None) -> CompiledSpec:
        """Returns its own spec or else the game's, with the kind of message classes that its module imports."""
        spec = self.spec or game
        assert spec
        return spec.with_generated_classes if self._imports_generated else spec

    def announce(self) -> pb.Implementation:
        """Checks the implementation, and returns what the service's `Hello` says of it.

        This runs the user's code, so it belongs on the executor.
        """
        model = self._model_of_game() if self.is_environment else self._model()
        module = sys.modules.get(model.__module__)
        self._imports_generated = module is not None and any(map(_is_generated, vars(module).values()))
        announced = pb.Implementation(name=self.name, spec=self.spec.wire if self.spec else None)
        if model.response_timeout is not None:
            check_seconds("response_timeout", model.response_timeout)
            announced.response_timeout = model.response_timeout
        if self.is_environment:
            self._announce_environment(announced, model)
        else:
            self._announce_actor(announced, model)
        return announced

    def _announce_environment(self, announced: pb.Implementation, model: Any) -> None:
        announced.takes_reset = True
        announced.takes_reseed = True
        announced.MergeFrom(declared_by(model))
        check_rewards(announced)
        self.is_replayable = not announced.unreplayable
        if getattr(model, "uses_sandbox", False) is True:
            require_sandbox()

    def _announce_actor(self, announced: pb.Implementation, model: Any) -> None:
        announced.holds_cost_limit = True
        announced.reports_progress = True
        self.errors_are_outages = model.errors_are_outages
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

    def _model_of_game(self) -> Any:
        """Returns an environment's `_model`, after redirecting the global generators for a game that may use them."""
        module = getattr(self.factory, "__module__", "")
        is_bundled = module.startswith("trialyard.games.") and not module.startswith("trialyard.games.adapters.")
        if not is_bundled:
            redirect_global_generators(getattr(self.factory, "func", self.factory))
        generators = Generators(0)
        model = generators.call(self._model)
        if generators.were_used:  # the spare has drawn from the wrong seed, so each trial must make its own
            self._spare = None
        return model

    def _model(self) -> Any:
        """Returns the object to read the declared settings from, and checks that it is of the right kind.

        That is the class, or a first instance where the class is unknown, has arguments to check or is a `BatchActor`.
        """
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
                model = self.factory()
            except Exception as error:
                raise InputError(f"cannot make '{self.name}': {describe(error)}") from error
            self._spare = model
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
        value = getattr(game, name)
        # A property of a class has a value only in its instances.
        if value is not None and not hasattr(value, "__get__"):
            try:
                setattr(declared, name, value)
            except (TypeError, ValueError):
                raise InputError(f"an environment's {name} cannot be {value!r}") from None
    # Here a property is refused too, since a wrong guess could run the game's effects again.
    if not isinstance(game.replayable, bool):
        raise InputError(f"an environment's replayable is True or False, not {game.replayable!r}")
    if not game.replayable:
        declared.unreplayable = True
    return declared


def is_users(actor: object) -> bool:
    """Returns whether an actor, or its class, is a user's. Bundled actors read no weights or options from seats."""
    return not actor.__module__.startswith("trialyard.")


def _is_generated(value: object) -> bool:
    """Returns whether a value is a user's generated `_pb2` module, or a class from one."""
    if isinstance(value, ModuleType):
        module_name = value.__name__
    elif isinstance(value, type):
        module_name = str(value.__module__)
    else:
        return False
    return module_name.endswith("_pb2") and not module_name.startswith(("google.", "grpc", "trialyard."))
