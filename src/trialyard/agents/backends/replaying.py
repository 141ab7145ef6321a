"""Answers from the record while an actor is being restored."""

import contextlib
from collections import deque
from collections.abc import Iterable, Iterator

from trialyard.agents.backends.base import Backend, Request, Wrapper
from trialyard.agents.backends.completion import Completion


class Replaying(Wrapper):
    """Answers requests with recorded replies while a past turn is replayed, and otherwise passes them on."""

    def __init__(self, inner: Backend) -> None:
        super().__init__(inner)
        self._recorded = deque[Completion]()

    @property
    def next(self) -> Completion | None:
        """The recorded answer that the next request will get, or None if no turn is being replayed."""
        return self._recorded[0] if self._recorded else None

    @contextlib.contextmanager
    def answering(self, recorded: Iterable[Completion]) -> Iterator[None]:
        """Answers the requests that are made within the block with these replies, in order."""
        self._recorded.extend(recorded)
        try:
            yield
        finally:
            self._recorded.clear()

    async def complete(self, request: Request) -> Completion:
        if not self._recorded:
            return await self._inner.complete(request)
        # The last reply stays, since an earlier release may have played a reply about which this release asks again.
        return self._recorded.popleft() if len(self._recorded) > 1 else self._recorded[0]
