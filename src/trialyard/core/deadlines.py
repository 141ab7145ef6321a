"""A trial's clocks: each participant's deadline, and the waits of the trial as a whole."""

from enum import Enum, auto
from math import inf

LONGEST_PAUSE = 3600.0  # for all of one turn's waits on a provider


class ClockState(Enum):
    STOPPED = auto()  # nothing is asked of the participant
    HELD = auto()  # it is asked, but what asks it waits for a commit
    RUNNING = auto()
    PAUSED = auto()  # it waits for its provider


# Looking a member up in its enum is slow enough to show in every tick.
STOPPED, HELD, RUNNING, PAUSED = ClockState


class Deadline:
    """Times one participant's turn, or step.

    `start` leads from any state to RUNNING, or in a recoverable trial to HELD, which `release` ends. `pause` and
    `resume` go between RUNNING and PAUSED. `stop` leads to STOPPED.
    """

    __slots__ = (
        "_first_state",
        "_paused_since",
        "_paused_until",
        "excused_until",
        "limit",
        "paused",
        "started_at",
        "state",
        "total_paused",
    )

    def __init__(self, waits_for_commit: bool) -> None:
        self._first_state = HELD if waits_for_commit else RUNNING
        self.state = STOPPED
        self.limit = inf
        self.started_at = 0.0
        """When it began to run, moved on by each pause."""
        self.excused_until = 0.0
        """It does not expire before this, since the participant is catching up."""
        self.paused = 0.0
        """For how long it has been paused in this turn."""
        self.total_paused = 0.0

    @property
    def expires_at(self) -> float:
        if self.state is RUNNING:
            return max(self.started_at + self.limit, self.excused_until)
        return self._paused_until if self.state is PAUSED else inf

    def elapsed(self, now: float) -> float:
        return now - self.started_at if self.state is RUNNING or self.state is PAUSED else 0.0

    def start(self, now: float) -> None:
        self.state = self._first_state
        self.started_at = now
        self.paused = 0.0

    def release(self, now: float) -> None:
        """Starts a clock that was held."""
        self.state = RUNNING
        self.started_at = now

    def renew(self, now: float) -> None:
        """Gives the participant its whole time again, since it has made progress."""
        self.started_at = max(self.started_at, now)

    def pause(self, now: float, seconds: float, since: float) -> None:
        """Stops the clock for at most `seconds`, counting from `since` seconds ago. With 0 seconds, it runs again."""
        self.resume(now)
        if seconds > 0 and self.state is RUNNING:
            self.state = PAUSED
            self._paused_since = max(self.started_at, now - since) if since > 0 else now
            self._paused_until = now + min(seconds, LONGEST_PAUSE - self.paused - (now - self._paused_since))

    def resume(self, now: float) -> None:
        if self.state is PAUSED:
            pause = now - self._paused_since
            self.state = RUNNING
            self.started_at += pause
            self.paused += pause
            self.total_paused += pause

    def write_off(self, now: float) -> None:
        """Counts the turn so far as a pause, and stops. The clock of a lost participant's successor starts anew."""
        self.total_paused += max(self.elapsed(now), 0.0)
        self.stop()

    def lift(self) -> None:
        """Gives the participant all the time that it needs."""
        self.limit = inf

    def stop(self) -> None:
        self.state = STOPPED


class Waits:
    """Times a trial's waits for participants to come, and for anything to happen.

    They stand still while nobody could join, because the orchestrator is busy with the trial or has it in a queue.
    """

    __slots__ = (
        "_began",
        "_expected",
        "_paused_since",
        "_pauses",
        "_postponed",
        "active_at",
        "inactivity",
        "next_check",
    )

    def __init__(self, now: float, inactivity: float) -> None:
        self.active_at = now
        self.inactivity = inactivity
        self.next_check = now + inactivity
        """No deadline of the trial comes before this."""
        self._began = now
        self._expected: dict[str, float] = {}
        self._postponed = 0.0
        self._pauses = 0
        self._paused_since = 0.0

    @property
    def are_paused(self) -> bool:
        return self._pauses > 0

    @property
    def inactive_at(self) -> float:
        return self.active_at + self.inactivity

    def expected_by(self, name: str, first_wait: float) -> float:
        """Returns when a missing participant must have come: `first_wait` after the start, unless `expect` has said."""
        return self._expected.get(name, self._began + first_wait) + self._postponed

    def expect(self, name: str, until: float) -> None:
        self._expected[name] = until - self._postponed
        self.check_by(until)

    def check_by(self, time: float) -> None:
        if time < self.next_check:
            self.next_check = time

    def plan_check(self, now: float, first_deadline: float, shortest_limit: float) -> None:
        """Sets the next check no later than any deadline that starts from now on, so that ticks need not move it."""
        self.next_check = min(first_deadline, now + self.inactivity, now + shortest_limit)
        if self.inactive_at > now:
            self.check_by(self.inactive_at)

    def pause(self, now: float) -> None:
        """Stops the waits until `resume` has been called as often."""
        if not self._pauses:
            self._paused_since = now
        self._pauses += 1

    def resume(self, now: float) -> None:
        self._pauses -= 1
        if not self._pauses:
            self.postpone(now - self._paused_since)
            self.next_check = now

    def postpone(self, seconds: float) -> None:
        """Lengthens every wait."""
        self.active_at += seconds
        self._postponed += seconds
