"""Makes the system calls that Python lacks, or has only in modules that are slow to import."""

import ctypes
import os

KILL = 9

NEW_MOUNTS = 0x20000
NEW_IPC = 0x8000000
NEW_USERS = 0x10000000
NEW_PIDS = 0x20000000

READ_ONLY = 1
NO_SETUID_OR_DEVICES = 2 | 4
NO_EXECUTION = 8
REMOUNT = 32
BIND = 4096
RECURSIVE = 16384

_SET_DUMPABLE = 4
# The C library may be older than these calls, which have the same numbers on every machine.
_OPEN_TREE = 428
_MOVE_MOUNT = 429
_WORKING_FOLDER = -100
_AS_COPY = 1
_FROM_DESCRIPTOR = 4
_libc = ctypes.CDLL(None, use_errno=True)


def call(name: str, *arguments: object) -> None:
    """Calls a function of the C library, and raises OSError if it fails."""
    if getattr(_libc, name)(*arguments):
        raise OSError(f"{name}: {os.strerror(ctypes.get_errno())}")


def mount(source: str, target: str, flags: int, options: str = "") -> None:
    """Mounts a path, or a new file system whose type is `source`."""
    kind = os.fsencode(source)
    call("mount", kind, os.fsencode(target), kind, ctypes.c_ulong(flags), options.encode())


def copy_mount() -> int:
    """Returns a descriptor of a new, unattached mount of the working folder, without the mounts below it."""
    return _call_by_number(_OPEN_TREE, _WORKING_FOLDER, b".", _AS_COPY | os.O_CLOEXEC)


def attach_mount(descriptor: int, target: str) -> None:
    """Attaches what `copy_mount` has returned, which it may have done in other namespaces."""
    _call_by_number(_MOVE_MOUNT, descriptor, b"", _WORKING_FOLDER, os.fsencode(target), _FROM_DESCRIPTOR)


def _call_by_number(*arguments: int | bytes) -> int:
    result: int = _libc.syscall(*(ctypes.c_long(one) if isinstance(one, int) else one for one in arguments))
    if result < 0:
        raise OSError(f"system call {arguments[0]!r}: {os.strerror(ctypes.get_errno())}")
    return result


def become(user: int, group: int) -> None:
    """Gives up root for good."""
    os.setgroups([])
    os.setresgid(group, group, group)
    os.setresuid(user, user, user)
    call("prctl", _SET_DUMPABLE, ctypes.c_ulong(1))  # or its own files in /proc would stay root's


def reset_signals() -> None:
    """Restores each signal's default action, since a new program would inherit those that are ignored."""
    for number in range(1, 32):
        _libc.signal(number, None)


def write(path: str, text: str) -> None:
    """Writes a small file."""
    with open(path, "wb") as file:
        file.write(text.encode())
