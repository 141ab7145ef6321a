"""Keeps Ctrl-C from leaving an episode to wait for an event that will never come."""

from collections.abc import Callable

from trialyard.errors import UnreachableError
from trialyard.runtime.recording import INTERRUPTED
from trialyard.training.direct.log import MachineLog
from trialyard.training.episode import Episode


class DirectEpisode(Episode):
    """An episode whose trial is played directly."""

    log: MachineLog | None = None
    """Its trial's log, once that has started."""
    on_interrupt: Callable[[BaseException], None]
    """A function that interrupts all of the bridge's trials."""

    def advance(self) -> None:
        if self.log is None:  # its reset was interrupted, or has failed it with an error that comes first
            self.fail(UnreachableError(INTERRUPTED))
        try:
            Episode.advance(self)
        except KeyboardInterrupt as interrupt:
            self.failed = UnreachableError(INTERRUPTED)
            self.on_interrupt(interrupt)
            raise
