"""Keeps a recoverable trial's frames back until what caused them is committed."""

from collections.abc import Callable

from trialyard import pb
from trialyard.core.participants import Outlet
from trialyard.core.rows import Row


class HeldOutlet:
    """No service is then ever ahead of the record, so the record can always rebuild it."""

    def __init__(self, link: Outlet, hold: Callable[[Outlet, pb.Frame, int], None]) -> None:
        self.link = link
        self.stalls = link.stalls
        self.row: Callable[[Row, int], None] | None = None
        self._hold = hold

    def frame(self, slot: int, size: int = 0) -> pb.Frame:
        frame = pb.Frame(slot=slot)
        self._hold(self.link, frame, size)
        return frame
