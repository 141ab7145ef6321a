"""Pickles trials for a worker. Each class, function and model is sent once, and so stays one object there.

The dispatcher has a `Packer` for each worker, and the worker has the matching `Unpacker`. Such objects are pickled
apart from the trials, whose pickles refer to them by number.
"""

import importlib
import io
import pickle
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import cloudpickle
from google.protobuf.message import Message

from trialyard._util.sources import Sources
from trialyard.errors import InputError, describe
from trialyard.parallel.script_changes import Attribute, apply, attributes_of
from trialyard.spec.params import TrialParams
from trialyard.spec.participants import is_local
from trialyard.spec.spec import Spec

_MOST_KEPT = 1024  # beyond so many objects, the packer and its unpacker forget them all together
_GYMNASIUM = "gymnasium"
_REGISTERED = "the registration of "  # begins the name of an object that is an entry of Gymnasium's registry


@dataclass
class Packed:
    """Pickled trials, with whatever they need that the worker has not been sent yet."""

    trials: bytes = b""
    objects: list[tuple[int, str, bytes]] = field(default_factory=list)
    """The objects that are new to the worker. Each has its number, its name for error messages, and its pickle."""
    attributes: list[Attribute] = field(default_factory=list)
    """The attributes of the user's modules that are new to the worker."""
    forgets: bool = False
    """Whether the worker should drop the objects that it was sent earlier, which will not be referred to again."""


class Packer:
    """Pickles trials for one worker, and remembers what that worker has been sent."""

    def __init__(self) -> None:
        self._sent: dict[int, object] = {}  # by id(), which no other object can take while these are held
        self._seen_names: set[str] = set()  # of the implementations whose modules have been looked at
        self._seen_modules: set[str] = set()

    def pack(self, trials: Sequence[TrialParams]) -> Packed:
        """Pickles the trials. Raises InputError, with its name, for an object that cannot be pickled."""
        packed = Packed(forgets=len(self._sent) > _MOST_KEPT)
        if packed.forgets:
            self._sent.clear()
        for params in trials:
            for participant in (params.environment, *params.actors):
                implementation = participant.implementation
                if isinstance(implementation, str) and is_local(participant) and implementation not in self._seen_names:
                    self._seen_names.add(implementation)
                    packed.attributes += self._attributes_behind(implementation)
            for name, value in _objects_in(params):
                if id(value) not in self._sent:
                    packed.objects.append((id(value), name, _pickled(_Pickler(params.spec), name, value)))
                    if callable(value):
                        packed.attributes += self._attributes_behind(value)
                    self._sent[id(value)] = value
        pickler = _TrialsPickler(trials[0].spec if trials else None, self._sent)
        packed.trials = _pickled(pickler, "the trials' parameters", list(trials))
        return packed

    def _attributes_behind(self, implementation: object) -> list[Attribute]:
        """Returns the attributes of the user's modules that an implementation uses, unless they have been sent."""
        modules = [name for name in Sources(implementation).modules if name not in self._seen_modules]
        self._seen_modules.update(modules)
        return list(attributes_of(modules, _dump))


class Unpacker:
    """Unpickles the trials that one `Packer` sends, and keeps the objects that later trials may refer to."""

    def __init__(self) -> None:
        self._objects: dict[int, object] = {}

    def unpack(self, packed: Packed) -> list[TrialParams]:
        """Returns the trials, after making the script's changes to modules and to Gymnasium's registry here too."""
        if packed.forgets:
            self._objects.clear()
        apply(packed.attributes, _dump)
        for number, name, data in packed.objects:
            self._objects[number] = self._load(name, data)
            if name.startswith(_REGISTERED):
                importlib.import_module(_GYMNASIUM).registry[name.removeprefix(_REGISTERED)] = self._objects[number]
        return list(self._load("the trials' parameters", packed.trials))

    def _load(self, name: str, data: bytes) -> Any:
        """Unpickles data that may refer to earlier objects by number. An error calls the data by `name`."""
        objects = self._objects

        class Unpickler(pickle.Unpickler):
            def persistent_load(self, number: int) -> object:
                return objects[number]

        try:
            return Unpickler(io.BytesIO(data)).load()
        except Exception as error:
            raise InputError(f"cannot load {name}: {describe(error)}") from None


def with_copied_options(params: TrialParams) -> TrialParams:
    """Returns the parameters with copies of the plain data in their options.

    A trial may wait before it is sent, and the program may change that data in place meanwhile.
    """
    environment, *actors = (
        replace(participant, options=_copy_of(dict(participant.options), [])) if participant.options else participant
        for participant in (params.environment, *params.actors)
    )
    return params.replace(environment=environment, actors=tuple(actors))


def _objects_in(params: TrialParams) -> Iterator[tuple[str, object]]:
    """Yields the objects of a trial that are sent only once, each after its name for error messages."""
    yield "the spec", params.spec
    # A script may have registered its game with Gymnasium, and a worker does not run the script.
    prefix, _, game = str(params.environment.implementation).partition(":")
    if prefix == _GYMNASIUM:
        registry = getattr(sys.modules.get(prefix), "registry", {})
        if registration := registry.get(game):
            yield _REGISTERED + game, registration
    for participant in (params.environment, *params.actors):
        implementation = participant.implementation
        if not isinstance(implementation, str):
            unwrapped = getattr(implementation, "func", implementation)  # a partial's function
            name = getattr(unwrapped, "__name__", type(implementation).__name__)
            yield f"'{name}'", implementation
        for key, value in participant.options.items():
            objects: list[object] = []
            _copy_of(value, objects)
            for option_object in objects:
                yield f"the option {key} of '{participant.name}'", option_object


def _copy_of(value: Any, objects: list[object]) -> Any:
    """Returns a deep copy of the plain data in a value. Any other object is not copied, and is added to `objects`.

    An empty list, set or dictionary counts as such an object, since a program passes one to have it filled.
    """
    kind = type(value)
    if kind is dict and value:
        return {_copy_of(key, objects): _copy_of(item, objects) for key, item in value.items()}
    if kind in (tuple, frozenset) or (kind in (list, set) and value):
        return kind(_copy_of(item, objects) for item in value)
    if not (value is None or isinstance(value, str | bytes | int | float)):
        objects.append(value)
    return value


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    """Pickles one value. Beyond what cloudpickle can, it pickles the message classes of a spec."""

    def __init__(self, spec: Spec | None) -> None:
        file = io.BytesIO()
        super().__init__(file)
        self._file = file
        self._spec = spec

    def pickled(self, value: object) -> bytes:
        self.dump(value)
        return self._file.getvalue()

    def reducer_override(self, value: Any) -> Any:
        """Pickles a message class that was made from a spec as a call of `Spec.message`, since it has no module."""
        if self._spec and isinstance(value, type) and issubclass(value, Message) and not _is_importable(value):
            return Spec.message, (self._spec, value.DESCRIPTOR.full_name)
        return super().reducer_override(value)


class _TrialsPickler(_Pickler):
    """Pickles trials, with a number in place of each object that the worker has been sent."""

    def __init__(self, spec: Spec | None, sent: dict[int, object]) -> None:
        self._sent = sent
        super().__init__(spec)

    def persistent_id(self, value: object) -> int | None:
        return id(value) if id(value) in self._sent else None


def _dump(value: object) -> bytes:
    return _Pickler(None).pickled(value)


def _pickled(pickler: _Pickler, name: str, value: object) -> bytes:
    """Returns the pickle of a value, or raises an InputError that calls it by `name`."""
    try:
        return pickler.pickled(value)
    except Exception as error:
        remedy = "Name it as module:Class, and each worker imports it"
        raise InputError(f"cannot send {name} to a worker: {describe(error)}. {remedy}") from None


def _is_importable(kind: type) -> bool:
    try:
        return hasattr(importlib.import_module(kind.__module__), kind.__qualname__.partition(".")[0])
    except (ImportError, AttributeError, TypeError, ValueError):
        return False
