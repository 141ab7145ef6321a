"""The message classes of a set of descriptors."""

import functools
from collections.abc import Iterable, Iterator
from typing import Any

from google.protobuf import descriptor_pool, message_factory
from google.protobuf.descriptor_pb2 import FileDescriptorSet
from google.protobuf.message import DecodeError, Message

from trialyard.errors import InputError, choose_from
from trialyard.spec.document import mistake
from trialyard.spec.protos.compatibility import difference
from trialyard.spec.protos.schema import read_comments


class Types:
    """Each set has a pool of its own, since two specs may use the same names."""

    def __init__(self, descriptors: bytes) -> None:
        self._pool: Any = descriptor_pool.DescriptorPool()
        self._settled: Any = None
        try:
            files = FileDescriptorSet.FromString(descriptors)
            for file in files.file:
                self._pool.Add(file)
        except (DecodeError, TypeError) as error:
            raise InputError(f"the spec's descriptors cannot be read: {error}") from None
        self.names = [name for file in files.file for name in _message_names(file.package, file.message_type)]
        self.comments = read_comments(files)

    def descriptor(self, name: str) -> Any:
        if name not in self.names:
            ours = [known for known in self.names if not known.startswith("google.protobuf.")]
            raise mistake(name, f"unknown message type '{name}'; {choose_from(name, ours)}")
        return self._pool.FindMessageTypeByName(str(name))

    def message_class(self, name: str, *, settle: bool = False, generated: bool = False) -> type[Message]:
        """Generated classes if the program has imported them, so that its own messages compare equal to ours.

        Once a class has been handed to the program, `settle` keeps the choice for all but the code that is
        known to use `generated` ones.
        """
        self.descriptor(name)
        pool = (not generated and self._settled) or (descriptor_pool.Default() if self._are_generated() else self._pool)
        if settle:
            self._settled = pool
        return message_factory.GetMessageClass(pool.FindMessageTypeByName(str(name)))

    def _are_generated(self) -> bool:
        generated = descriptor_pool.Default()
        try:
            return not any(difference(self.descriptor(n), generated.FindMessageTypeByName(n)) for n in self.names)
        except KeyError:
            return False


@functools.lru_cache(maxsize=256)
def types_of(descriptors: bytes) -> Types:
    """Shared, so that a spec loaded twice, or received back over the wire, gives the same classes."""
    return Types(descriptors)


def _message_names(scope: str, messages: Iterable[Any]) -> Iterator[str]:
    for message in messages:
        if not message.options.map_entry:
            name = f"{scope}.{message.name}" if scope else message.name
            yield name
            yield from _message_names(name, message.nested_type)
