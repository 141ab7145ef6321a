"""Passes descriptors between the keeper and Trialyard. Only a sandbox with a program imports `socket` for that."""

import os

_CHANNEL = 1
_MOST_AT_ONCE = 3
_BACKLOG = 1024


def receive() -> list[int]:
    """Returns the next descriptors that Trialyard has sent. No command inherits them."""
    import socket

    with socket.socket(fileno=os.dup(_CHANNEL)) as channel:
        received = socket.recv_fds(channel, 1, _MOST_AT_ONCE)[1]
    for descriptor in received:
        os.set_inheritable(descriptor, False)
    return received


def send(descriptor: int) -> None:
    """Sends a descriptor to Trialyard, and closes it here."""
    import socket

    with socket.socket(fileno=os.dup(_CHANNEL)) as channel:
        socket.send_fds(channel, [b"."], [descriptor])
    os.close(descriptor)


def listening_on(port: int) -> int:
    """Returns the descriptor of a socket that listens on a port of the keeper's loopback."""
    import socket

    return socket.create_server(("127.0.0.1", port), backlog=_BACKLOG).detach()
