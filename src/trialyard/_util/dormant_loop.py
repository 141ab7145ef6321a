"""An event loop for code that will most likely never use one."""

import asyncio
import threading
from collections.abc import Callable
from typing import Any

from trialyard._util.loops import is_running_here


class DormantLoop(asyncio.SelectorEventLoop):
    """Stands in for the running loop, and becomes a real one, with its three descriptors, when it is first used.

    It then calls `on_wake`, on whichever thread has used it. Its owner must see to it that a thread runs it.
    """

    def __init__(self, on_wake: Callable[[], None]) -> None:
        self.is_awake = False
        self._on_wake = on_wake
        self._lock = threading.RLock()
        self._is_waking = False

    def __getattr__(self, name: str) -> Any:
        """Wakes the loop. Each of asyncio's methods comes here, by reading an attribute that has not been set yet."""
        with self._lock:
            if not (self.is_awake or self._is_waking):
                try:
                    self._is_waking = True
                    super().__init__()
                finally:
                    self._is_waking = False
                self.is_awake = True
                self._on_wake()
        return object.__getattribute__(self, name)

    def is_running(self) -> bool:
        if self._is_waking:  # asyncio's constructor asks, and must be told that it is not
            return False
        return is_running_here(self) or (self.is_awake and super().is_running())

    def __del__(self) -> None:
        """Does nothing, where asyncio's own would wake the loop to see whether it has been closed."""
