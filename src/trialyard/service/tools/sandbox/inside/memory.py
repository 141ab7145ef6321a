"""Measures the memory of all the sandbox's processes but the keeper. Only a cgroup could do more, and it needs root."""

import os

_WHOLE = (b"RssAnon", b"RssShmem", b"VmSwap")
_DIVIDED = (b"Pss_Anon", b"Pss_Shmem", b"SwapPss")  # a page that processes share is divided among them
_PAGE_TABLES = (b"VmPTE",)


def uses_more_than(limit: int) -> bool:
    """Returns whether the processes have more than so many bytes, in the memory or in swap."""
    # The quick sum is never too low. The exact one is taken twice, since for the moment in which a process starts a
    # program, the two have the same memory.
    return all(_total(is_exact=is_exact) > limit for is_exact in (False, True, True))


def _total(*, is_exact: bool) -> int:
    return sum(_of_process(pid, is_exact=is_exact) for pid in os.listdir("/proc") if pid.isdigit() and pid != "1")


def _of_process(pid: str, *, is_exact: bool) -> int:
    try:
        for thread in os.listdir(f"/proc/{pid}/task"):  # a first thread that has ended shows no memory
            status = _lines(f"/proc/{pid}/task/{thread}/status")
            if size := _sum(status, _WHOLE):
                if is_exact:
                    size = _divided(f"/proc/{pid}/task/{thread}", size)
                return size + _sum(status, _PAGE_TABLES)
    except (FileNotFoundError, ProcessLookupError):  # it has just ended
        pass
    return 0


def _divided(thread: str, whole: int) -> int:
    try:
        return _sum(_lines(f"{thread}/smaps_rollup"), _DIVIDED)
    except OSError:  # a process gains nothing by being unreadable
        return whole


def _lines(path: str) -> list[bytes]:
    with open(path, "rb") as file:
        return file.read().split(b"\n")


def _sum(lines: list[bytes], names: tuple[bytes, ...]) -> int:
    return 1024 * sum(int(line.split()[1]) for line in lines if line.startswith(names))
