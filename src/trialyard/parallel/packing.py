"""Pickles trials for a worker. Each class, function and model is sent once, and so stays one object there."""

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

_MOST_KEPT = 1024
_GYMNASIUM, _REGISTERED = "gymnasium", "the registration of "


@dataclass
class Packed:
    trials: bytes = b""
    objects: list[tuple[int, str, bytes]] = field(default_factory=list)
    """Those that are new to the worker, each with its number and its name."""
    attributes: list[Attribute] = field(default_factory=list)
    """Of the user's modules that are new to the worker."""
    forgets: bool = False
    """The earlier ones will not be referred to again."""


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def __init__(self, spec: Spec | None) -> None:
        super().__init__(file := io.BytesIO())
        self._file, self._spec = file, spec

    def pickled(self, value: object) -> bytes:
        self.dump(value)
        return self._file.getvalue()

    def reducer_override(self, value: Any) -> Any:
        """A message class that was made from a spec has no module to be imported from."""
        if self._spec and isinstance(value, type) and issubclass(value, Message) and not _is_importable(value):
            return Spec.message, (self._spec, value.DESCRIPTOR.full_name)
        return super().reducer_override(value)


class Packer:
    def __init__(self) -> None:
        self._sent: dict[int, object] = {}  # by id, which holding them keeps unique
        self._names: set[str] = set()  # of the implementations whose modules have been looked at
        self._modules: set[str] = set()

    def pack(self, trials: Sequence[TrialParams]) -> Packed:
        packed = Packed(forgets=len(self._sent) > _MOST_KEPT)
        if packed.forgets:
            self._sent.clear()
        for params in trials:
            for one in (params.environment, *params.actors):
                if isinstance(one.implementation, str) and is_local(one) and one.implementation not in self._names:
                    self._names.add(one.implementation)
                    packed.attributes += self._attributes_behind(one.implementation)
            for name, value in _objects_in(params):
                if id(value) not in self._sent:
                    packed.objects.append((id(value), name, _pickled(_Pickler(params.spec), name, value)))
                    packed.attributes += self._attributes_behind(value) if callable(value) else []
                    self._sent[id(value)] = value
        pickler = _TrialsPickler(trials[0].spec if trials else None, self._sent)
        packed.trials = _pickled(pickler, "the trials' parameters", list(trials))
        return packed

    def _attributes_behind(self, implementation: object) -> list[Attribute]:
        modules = [name for name in Sources(implementation).modules if name not in self._modules]
        self._modules.update(modules)
        return list(attributes_of(modules, _dump))


def _dump(value: object) -> bytes:
    return _Pickler(None).pickled(value)


class _TrialsPickler(_Pickler):
    def __init__(self, spec: Spec | None, sent: dict[int, object]) -> None:
        self._sent = sent
        super().__init__(spec)

    def persistent_id(self, value: object) -> int | None:
        return id(value) if id(value) in self._sent else None


class Unpacker:
    def __init__(self) -> None:
        self._objects: dict[int, object] = {}

    def unpack(self, packed: Packed) -> list[TrialParams]:
        if packed.forgets:
            self._objects.clear()
        apply(packed.attributes, _dump)
        for number, name, data in packed.objects:
            self._objects[number] = self._load(name, data)
            if name.startswith(_REGISTERED):
                importlib.import_module(_GYMNASIUM).registry[name.removeprefix(_REGISTERED)] = self._objects[number]
        return list(self._load("the trials' parameters", packed.trials))

    def _load(self, name: str, data: bytes) -> Any:
        objects = self._objects

        class Unpickler(pickle.Unpickler):
            def persistent_load(self, number: int) -> object:
                return objects[number]

        try:
            return Unpickler(io.BytesIO(data)).load()
        except Exception as error:
            raise InputError(f"cannot load {name}: {describe(error)}") from None


def _objects_in(params: TrialParams) -> Iterator[tuple[str, object]]:
    yield "the spec", params.spec
    # A script may have registered it, and a worker does not run the script.
    kind, _, name = str(params.environment.implementation).partition(":")
    if kind == _GYMNASIUM and (registered := getattr(sys.modules.get(kind), "registry", {}).get(name)):
        yield _REGISTERED + name, registered
    for one in (params.environment, *params.actors):
        if not isinstance(what := one.implementation, str):
            yield f"'{getattr(getattr(what, 'func', what), '__name__', type(what).__name__)}'", what
        for key, value in one.options.items():
            objects: list[object] = []
            _copy_of(value, objects)
            yield from ((f"the option {key} of '{one.name}'", found) for found in objects)


def as_now(params: TrialParams) -> TrialParams:
    """With copies of the plain data in its options, which the program may change in place before it is sent."""
    environment, *actors = (
        replace(one, options=_copy_of(dict(one.options), [])) if one.options else one
        for one in (params.environment, *params.actors)
    )
    return params.replace(environment=environment, actors=tuple(actors))


def _copy_of(value: Any, objects: list[object]) -> Any:
    """Adds what is not plain data to `objects`. An empty container is there to be filled, so it is one of those."""
    if (kind := type(value)) is dict and value:
        return {_copy_of(key, objects): _copy_of(item, objects) for key, item in value.items()}
    if kind in (tuple, frozenset) or (kind in (list, set) and value):
        return kind(_copy_of(item, objects) for item in value)
    if not (value is None or isinstance(value, str | bytes | int | float)):
        objects.append(value)
    return value


def _pickled(pickler: _Pickler, name: str, value: object) -> bytes:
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
