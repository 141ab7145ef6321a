"""Gives each game its own copies of Python's and NumPy's global random generators.

Trials share a process, so a game that draws from a global generator would draw from the others' streams. Saving and
restoring the global state around each call would race with any other thread that draws from it. So the global
functions are redirected instead: while a game's code runs they reach its own generators, and at any other time the
usual ones.
"""

import functools
import importlib.util
import inspect
import linecache
import random
import sys
import threading
from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from types import CoroutineType, FunctionType, ModuleType
from typing import Any

from trialyard._util.imports import is_users_module
from trialyard.core.seeds import seed_of_name

_NUMPY_ALIASES = {"ranf": "random_sample", "sample": "random_sample"}


class Generators:
    """The random generators of one game, each made when it is first drawn from.

    They take the place of the global ones during `call`, or in a `with` block.
    """

    def __init__(self, seed: int, stream: str = "") -> None:
        """Takes their seed. With the name of a `stream`, they draw otherwise than a generator seeded with `seed`."""
        self._seed = seed
        self._stream = stream

    @functools.cached_property
    def python(self) -> random.Random:
        return random.Random(self._own_seed())

    @functools.cached_property
    def numpy(self) -> Any:
        return sys.modules["numpy.random"].RandomState(self._own_seed() % 2**32)

    @property
    def were_used(self) -> bool:
        return "python" in vars(self) or "numpy" in vars(self)

    def reseed(self, seed: int) -> None:
        """Drops the generators, so that the next draw makes them from a new seed."""
        self._seed = seed
        vars(self).pop("python", None)
        vars(self).pop("numpy", None)

    def __enter__(self) -> None:
        self._token = current_generators.set(self)

    def __exit__(self, *_: object) -> None:
        current_generators.reset(self._token)

    def call(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """Calls a game's code with these generators. If it returns a coroutine, that is awaited with them too."""
        token = current_generators.set(self)
        try:
            result = function(*arguments)
        finally:
            current_generators.reset(token)
        return self._awaited(result) if type(result) is CoroutineType else result

    async def _awaited(self, work: Awaitable[Any]) -> Any:
        before = current_generators.get()
        current_generators.set(self)
        try:
            return await work
        finally:
            current_generators.set(before)  # a token would be refused if the coroutine is closed from another task

    def _own_seed(self) -> int:
        return seed_of_name(f"{self._stream} {self._seed}") if self._stream else self._seed


current_generators = ContextVar[Generators | None]("generators", default=None)
"""The generators of the game whose code is running, if any is."""


class _StandIn:
    """Takes the place of one global function, such as `random.choice`."""

    def __init__(self, module: ModuleType, name: str, generator: str) -> None:
        self.original = vars(module)[name]
        self.__name__ = name
        self._module = module
        self._generator = generator
        self._method = _NUMPY_ALIASES.get(name, name) if generator == "numpy" else name

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        if (generators := current_generators.get()) is None:
            return self.original(*arguments, **keywords)
        generator = getattr(generators, self._generator)
        return getattr(generator, self._method)(*arguments, **keywords)

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickles the stand-in as a look-up of the global function."""
        return getattr, (self._module, self.__name__)


class _Redirected:
    """A descriptor for an attribute of a module. It gives games the stand-in, and everyone else the very original."""

    def __init__(self, name: str, original: object, stand_in: object) -> None:
        self._name = name
        self._original = original
        self._stand_in = stand_in

    def __get__(self, module: ModuleType | None, kind: type) -> Any:
        if module is None:
            return self
        value = vars(module)[self._name]
        if value is not self._original or current_generators.get() is None:
            return value
        frame: Any = inspect.currentframe()
        return value if _is_compiler(frame.f_back.f_globals.get("__name__")) else self._stand_in

    def __set__(self, module: ModuleType, value: object) -> None:
        vars(module)[self._name] = value


def _is_compiler(module_name: object) -> bool:
    """Returns whether a module is Numba's.

    Numba knows the global functions by their identity, and gives compiled code generators of its own.
    """
    return str(module_name).partition(".")[0] == "numba"


class _Redirection:
    """Keeps track of what has been redirected in this process."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._stand_ins: dict[int, object] = {}  # by the id of the original
        self._redirected: set[str] = set()  # the modules that define global generators
        self._searched: set[str] = set()  # the libraries' modules that have been rebound; users' may change again

    def update(self) -> None:
        """Redirects the global generators that have been imported, and rebinds the modules that took from them."""
        with self._lock:
            if "random" not in self._redirected:
                names = [name for name in random.__all__ if callable(getattr(random.Random, name, None))]
                self._redirect(random, {name: _StandIn(random, name, "python") for name in names})
            if "numpy" in sys.modules and "numpy.random" not in self._redirected:
                self._redirect_numpy()
                self._searched.clear()
            for name, module in list(sys.modules.items()):
                if name in self._searched or type(module) is not ModuleType:
                    continue
                if not is_users_module(module):
                    self._searched.add(name)
                if name.partition(".")[0] != "numpy":
                    self._rebind(module)

    def _redirect_numpy(self) -> None:
        module: Any = importlib.import_module("numpy.random")
        kind = module.RandomState
        names = [name for name in module.mtrand.__all__ if hasattr(kind, name) or name in _NUMPY_ALIASES]
        self._redirect(module, {name: _StandIn(module, name, "numpy") for name in names})
        # SciPy and scikit-learn take the global RandomState itself, so that needs a stand-in of the same class.
        usual = vars(module.mtrand)["_rand"]

        def look_up(_: object, name: str) -> Any:
            generators = current_generators.get()
            return getattr(generators.numpy if generators else usual, name)

        forwarding_class = type(kind.__name__, (kind,), {"__getattribute__": look_up})
        self._redirect(module.mtrand, {"_rand": forwarding_class()})

    def _redirect(self, module: ModuleType, stand_ins: dict[str, Any]) -> None:
        """Gives a module a class of its own, whose descriptors redirect these attributes."""
        members: dict[str, Any] = {"__reduce__": lambda _: (importlib.import_module, (module.__name__,))}
        for name, stand_in in stand_ins.items():
            original = vars(module)[name]
            members[name] = _Redirected(name, original, stand_in)
            self._stand_ins[id(original)] = stand_in
        module.__class__ = type("module", (type(module),), members)
        self._redirected.add(module.__name__)

    def _rebind(self, module: ModuleType) -> None:
        """Replaces what a module has taken from the generators already, as by `from random import choice`."""
        names = dict(vars(module))
        taken = {name: self._stand_ins[id(value)] for name, value in names.items() if id(value) in self._stand_ins}
        if taken and not any(_is_compiler(_module_name_of(value)) for value in names.values()):
            vars(module).update(taken)
        if is_users_module(module):
            for value in names.values():
                if isinstance(value, type | FunctionType) and value.__module__ == module.__name__:
                    self._rebind_within(value)
        if module.__name__ == "scipy.stats":  # each of its distributions holds the global RandomState
            for value in names.values():
                if stand_in := self._stand_ins.get(id(getattr(value, "random_state", None))):
                    value.random_state = stand_in

    def _rebind_within(self, holder: type | FunctionType) -> None:
        """Replaces what a class has taken as an attribute, or a function as a default argument."""
        if isinstance(holder, type):
            for name, value in list(vars(holder).items()):
                inner = value.__func__ if isinstance(value, staticmethod) else value
                if id(inner) in self._stand_ins:
                    setattr(holder, name, self._stand_ins[id(inner)])
                elif isinstance(inner, FunctionType):
                    self._rebind_within(inner)
            return
        if holder.__defaults__:
            holder.__defaults__ = tuple(self._stand_ins.get(id(default), default) for default in holder.__defaults__)
        if holder.__kwdefaults__:
            for name, default in holder.__kwdefaults__.items():
                holder.__kwdefaults__[name] = self._stand_ins.get(id(default), default)


def _module_name_of(value: object) -> str:
    return value.__name__ if type(value) is ModuleType else type(value).__module__


_redirection = _Redirection()


def redirect_global_generators(game: object = None) -> None:
    """Makes `Generators.call` take effect, also for all that has been imported. It may be called again after imports.

    `game` is the class of an environment, which may import NumPy only as it plays.
    """
    lines = linecache.getlines(getattr(inspect.getmodule(game), "__file__", None) or "")
    if any("import numpy" in line for line in lines) and importlib.util.find_spec("numpy"):
        importlib.import_module("numpy")
    _redirection.update()
