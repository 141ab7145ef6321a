"""Makes the message classes of a set of descriptors."""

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
    """The message types of one spec. Each spec has a descriptor pool of its own, since two may use the same names."""

    def __init__(self, descriptors: bytes) -> None:
        self._pool: Any = descriptor_pool.DescriptorPool()
        self._settled: Any = None  # the descriptor pool whose classes the program has been handed, if any
        try:
            files = FileDescriptorSet.FromString(descriptors)
            for file in files.file:
                self._pool.Add(file)
        except (DecodeError, TypeError) as error:
            raise InputError(f"the spec's descriptors cannot be read: {error}") from None
        self.names = [name for file in files.file for name in _message_names(file.package, file.message_type)]
        self.comments = read_comments(files)

    def descriptor(self, name: str) -> Any:
        """Returns the descriptor of a message, by its full name. Raises InputError if there is none."""
        if name not in self.names:
            ours = [known for known in self.names if not known.startswith("google.protobuf.")]
            raise mistake(name, f"unknown message type '{name}'; {choose_from(name, ours)}")
        return self._pool.FindMessageTypeByName(str(name))

    def message_class(self, name: str, *, settle: bool = False, generated: bool = False) -> type[Message]:
        """Returns the class of a message, by its full name.

        That is the generated class if the program has imported the generated modules, so that its own messages compare
        equal to ours. A caller that hands the class to the program passes `settle`. Later calls then keep to the same
        choice, except those that pass `generated`, for code that is known to use the generated classes.
        """
        self.descriptor(name)  # refuses an unknown name
        if self._settled and not generated:
            pool = self._settled
        elif self._are_generated():
            pool = descriptor_pool.Default()
        else:
            pool = self._pool
        if settle:
            self._settled = pool
        return message_factory.GetMessageClass(pool.FindMessageTypeByName(str(name)))

    def _are_generated(self) -> bool:
        """Returns whether the program has imported generated classes that match all of these messages."""
        generated = descriptor_pool.Default()
        try:
            return not any(
                difference(self.descriptor(name), generated.FindMessageTypeByName(name)) for name in self.names
            )
        except KeyError:
            return False


@functools.lru_cache(maxsize=256)
def types_of(descriptors: bytes) -> Types:
    """Returns the types of a serialised FileDescriptorSet.

    They are shared, so that a spec which is loaded twice, or received back over the wire, gives the same classes.
    """
    return Types(descriptors)


def _message_names(scope: str, messages: Iterable[Any]) -> Iterator[str]:
    """Yields the full name of each message, and of those nested in it. A map's entries are left out."""
    for message in messages:
        if not message.options.map_entry:
            name = f"{scope}.{message.name}" if scope else message.name
            yield name
            yield from _message_names(name, message.nested_type)
