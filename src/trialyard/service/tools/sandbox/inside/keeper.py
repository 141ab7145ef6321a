"""Answers Trialyard's requests, until Trialyard closes the connection or dies."""

import marshal
import os

from trialyard.service.tools.sandbox.inside import descriptors, protocol
from trialyard.service.tools.sandbox.inside.commands import CONTROL, run, run_program
from trialyard.service.tools.sandbox.inside.folder import Folder
from trialyard.service.tools.sandbox.inside.places import Confined, Place, Unconfined

TYPE_CHECKING = False  # `typing` is slow to import
if TYPE_CHECKING:
    from typing import Any


def main() -> None:
    """Sets the sandbox up as the first request says, and serves the others."""
    request = _receive()
    if not request:
        return
    _, is_confined, is_root, limits, is_for_program = marshal.loads(request)
    os.umask(0o022)
    shared = descriptors.receive()[0] if is_for_program else None
    place = Confined(limits, shared, is_root=is_root) if is_confined else Unconfined(shared)
    folder = Folder(place.owner)
    try:
        _send(protocol.DONE, 0, b"")
        _serve(place, folder, limits)
    finally:
        folder.remove_links()
        place.close()


def _serve(place: Place, folder: Folder, limits: dict[str, int]) -> None:
    while request := _receive():
        kind, *arguments = marshal.loads(request)
        if kind == protocol.STOP:
            continue
        folder.mend()
        if kind == protocol.RUN:
            command, seconds = arguments
            _send(*run(place, command, seconds, limits))
        elif kind == protocol.PROGRAM:
            command, variables = arguments
            _send(*run_program(place, command, variables, descriptors.receive()))
        else:
            try:
                content = _do(place, folder, kind, arguments)
            except OSError as error:
                _send(protocol.REFUSED, 0, str(error.strerror or error).encode())
            else:
                _send(protocol.DONE, 0, content)


def _do(place: Place, folder: Folder, kind: str, arguments: "list[Any]") -> bytes:
    """Carries out a request that runs nothing, and returns the content of its reply. Raises OSError to refuse it."""
    if kind == protocol.READ:
        return folder.read(*arguments)
    if kind == protocol.WRITE:
        folder.write(*arguments)
    elif kind == protocol.ADD:
        place.make_room(*folder.room_for(*arguments))
        folder.add(*arguments)
    elif kind == protocol.LINK:
        folder.link(*arguments)
    elif kind == protocol.SHARE:
        descriptors.send(place.share())
    elif kind == protocol.LISTEN:
        descriptors.send(descriptors.listening_on(*arguments))
    return b""


def _receive() -> bytes:
    """Returns the next request, which is empty once Trialyard has gone."""
    return _read(int.from_bytes(_read(protocol.LENGTH_BYTES)))


def _read(count: int) -> bytes:
    """Reads so many bytes, or none at the end. It has no buffer, since a running command is stopped by what is left."""
    received = bytearray()
    while len(received) < count:
        chunk = os.read(CONTROL, min(count - len(received), 2**20))
        if not chunk:
            return b""
        received += chunk
    return bytes(received)


def _send(kind: str, status: int, content: bytes) -> None:
    with open(CONTROL, "wb", closefd=False) as connection:
        connection.write(f"{kind} {status} {len(content)}\n".encode() + content)
