"""Writes a program's standard input and reads its outputs, on an event loop and within bounds."""

import asyncio
import codecs
import contextlib
import os
from collections.abc import Callable

_CHUNK = 2**16
_CHUNKS_AT_ONCE = 32  # more than a pipe holds, and so few that a flood does not keep the loop


class Pipe:
    """A pipe to or from a program. The program gets `theirs`, and both ends stay open here until `close`."""

    def __init__(self, *, is_input: bool) -> None:
        reading, writing = os.pipe()
        self.theirs = reading if is_input else writing
        self._ours: int | None = writing if is_input else reading
        self._loop = asyncio.get_running_loop()
        os.set_blocking(self._ours, False)

    def close(self) -> None:
        self._close_ours()
        os.close(self.theirs)

    def _close_ours(self) -> None:
        if self._ours is not None:
            self._loop.remove_reader(self._ours)
            self._loop.remove_writer(self._ours)
            os.close(self._ours)
            self._ours = None


class Input(Pipe):
    """A standard input that holds one text. The program need not read it."""

    def __init__(self, text: str) -> None:
        super().__init__(is_input=True)
        self._rest = memoryview(text.encode())
        assert self._ours is not None
        self._loop.add_writer(self._ours, self._write, self._ours)

    def _write(self, pipe: int) -> None:
        with contextlib.suppress(BlockingIOError):
            self._rest = self._rest[os.write(pipe, self._rest[:_CHUNK]) :]
        if not self._rest:
            self._close_ours()


class Output(Pipe):
    """A standard output or error, whose text is handed to `take` as it comes."""

    def __init__(self, take: Callable[[str], object]) -> None:
        super().__init__(is_input=False)
        self._take = take
        self._decoder = codecs.getincrementaldecoder("utf-8-sig")(errors="replace")
        assert self._ours is not None
        self._loop.add_reader(self._ours, self.read)

    def read(self) -> None:
        """Hands over what the program has written so far."""
        with contextlib.suppress(BlockingIOError):
            for _ in range(_CHUNKS_AT_ONCE if self._ours is not None else 0):
                assert self._ours is not None
                self._take(self._decoder.decode(os.read(self._ours, _CHUNK)))
