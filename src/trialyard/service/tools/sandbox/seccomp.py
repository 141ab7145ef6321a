"""Writes the filter that refuses the system calls which namespaces and limits do not contain."""

import errno
import socket
import struct

MACHINES = ("x86_64", "aarch64")
# Each pair has a number for each of the machines.
_ARCHITECTURE = (0xC000003E, 0xC00000B7)
_SOCKET = (41, 198)
_REFUSED = {
    # These hold memory that belongs to no process. Programs fall back on /dev/shm, which counts as disk.
    "memfd_create": (319, 279),
    "memfd_secret": (447, 447),
    "shmget": (29, 194),
    "semget": (64, 190),
    "msgget": (68, 186),
    # The user's keyrings are inherited.
    "add_key": (248, 217),
    "request_key": (249, 218),
    "keyctl": (250, 219),
    # These read the machine's log, reach far into the kernel, or make calls that no filter sees.
    "syslog": (103, 116),
    "bpf": (321, 280),
    "perf_event_open": (298, 241),
    "userfaultfd": (323, 282),
    "io_uring_setup": (425, 425),
}
_FIRST_X32_CALL = 0x40000000  # from here on, the same calls have other numbers

# Classic BPF, on a `struct seccomp_data`.
_LOAD = 0x20
_IF_EQUAL = 0x15
_IF_AT_LEAST = 0x35
_RETURN = 0x06
_NUMBER_AT = 0
_ARCHITECTURE_AT = 4
_FIRST_ARGUMENT_AT = 16
_ALLOW = 0x7FFF0000
_FAIL = 0x00050000


def filter_for(machine: str) -> bytes:
    """Returns the filter as bubblewrap reads it."""
    column = MACHINES.index(machine)
    refuse = (_RETURN, 0, 0, _FAIL | errno.ENOSYS)
    allow = (_RETURN, 0, 0, _ALLOW)
    # An instruction is its code, how many to skip if its test holds, how many if not, and its value.
    program = [(_LOAD, 0, 0, _ARCHITECTURE_AT), (_IF_EQUAL, 1, 0, _ARCHITECTURE[column]), refuse]
    program += [(_LOAD, 0, 0, _NUMBER_AT), (_IF_AT_LEAST, 0, 1, _FIRST_X32_CALL), refuse]
    for numbers in _REFUSED.values():
        program += [(_IF_EQUAL, 0, 1, numbers[column]), refuse]
    # Some other families, such as a virtual machine's vsock, lead out of a network namespace.
    program += [(_IF_EQUAL, 1, 0, _SOCKET[column]), allow, (_LOAD, 0, 0, _FIRST_ARGUMENT_AT)]
    for family in (socket.AF_UNIX, socket.AF_INET, socket.AF_INET6, socket.AF_NETLINK):
        program += [(_IF_EQUAL, 0, 1, family), allow]
    program.append((_RETURN, 0, 0, _FAIL | errno.EAFNOSUPPORT))
    return b"".join(struct.pack("=HBBI", *instruction) for instruction in program)
