"""Answers Trialyard's requests, until Trialyard closes the connection or dies."""

import marshal
import os

from trialyard.service.tools.sandbox.inside import protocol
from trialyard.service.tools.sandbox.inside.commands import CONTROL, run
from trialyard.service.tools.sandbox.inside.folder import Folder
from trialyard.service.tools.sandbox.inside.places import Confined, Place, Unconfined


def main() -> None:
    """Sets the sandbox up as the first request says, and serves the others."""
    request = _receive()
    if not request:
        return
    _, is_confined, is_root, limits = marshal.loads(request)
    os.umask(0o022)
    place = Confined(limits, is_root=is_root) if is_confined else Unconfined()
    try:
        _send(protocol.DONE, 0, b"")
        _serve(place, limits)
    finally:
        place.close()


def _serve(place: Place, limits: dict[str, int]) -> None:
    folder = Folder(place.owner)
    while request := _receive():
        kind, *arguments = marshal.loads(request)
        if kind == protocol.STOP:
            continue
        folder.mend()
        if kind == protocol.RUN:
            command, seconds = arguments
            _send(*run(place, command, seconds, limits))
        elif kind == protocol.ADD:
            place.make_room(*folder.room_for(*arguments))
            folder.add(*arguments)
            _send(protocol.DONE, 0, b"")
        else:
            try:
                content = b""
                if kind == protocol.READ:
                    content = folder.read(*arguments)
                else:
                    folder.write(*arguments)
            except OSError as error:
                _send(protocol.REFUSED, 0, str(error.strerror).encode())
            else:
                _send(protocol.DONE, 0, content)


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
