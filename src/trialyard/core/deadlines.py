"""A trial's clocks: each participant's deadline, and the waits of the trial as a whole."""

from enum import Enum, auto
from math import inf

LONGEST_PAUSE = 3600.0  # seconds, for all of one turn's waits on a provider


class ClockState(Enum):
    """The states of one participant's clock."""

    STOPPED = auto()  # nothing is asked of the participant
    HELD = auto()  # the participant is asked, but the event that asks it waits for a commit
    RUNNING = auto()
    PAUSED = auto()  # the participant waits for its provider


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
        """The seconds that the participant has for each turn or step."""
        self.started_at = 0.0
        """When the clock began to run. Each pause moves this on by the pause's length."""
        self.excused_until = 0.0
        """The clock does not expire before this time, since the participant is catching up."""
        self.paused = 0.0
        """The seconds for which the clock has been paused in this turn."""
        self.total_paused = 0.0
        """The seconds for which the clock has been paused in the whole trial."""

    @property
    def expires_at(self) -> float:
        """The time at which the participant is late, or has overrun its pause. It is infinite for an idle clock."""
        if self.state is RUNNING:
            return max(self.started_at + self.limit, self.excused_until)
        return self._paused_until if self.state is PAUSED else inf

    def elapsed(self, now: float) -> float:
        """Returns the seconds since the clock started, without the pauses that have ended."""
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
            seconds_left = LONGEST_PAUSE - self.paused - (now - self._paused_since)
            self._paused_until = now + min(seconds, seconds_left)

    def resume(self, now: float) -> None:
        """Ends the pause, if there is one, and gives its time back to the participant."""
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

    The waits stand still while nobody could join, because the orchestrator is busy with the trial or has it in a queue.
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
        """When something last happened in the trial."""
        self.inactivity = inactivity
        """The seconds for which nothing may happen."""
        self.next_check = now + inactivity
        """When the trial must next be looked at. None of its deadlines comes before this time."""
        self._began = now
        self._expected: dict[str, float] = {}  # by name: when a participant must be back, before any postponement
        self._postponed = 0.0  # the seconds by which all waits have been lengthened
        self._pauses = 0  # the calls of `pause` that no `resume` has matched yet
        self._paused_since = 0.0

    @property
    def are_paused(self) -> bool:
        return self._pauses > 0

    @property
    def inactive_at(self) -> float:
        """The time at which the trial counts as inactive, unless something happens first."""
        return self.active_at + self.inactivity

    def expected_by(self, name: str, first_wait: float) -> float:
        """Returns the time by which a missing participant must have come.

        That is `first_wait` seconds after the trial's start, unless `expect` has set another time.
        """
        return self._expected.get(name, self._began + first_wait) + self._postponed

    def expect(self, name: str, until: float) -> None:
        """Sets the time by which a participant must have come."""
        self._expected[name] = until - self._postponed
        self.check_by(until)

    def check_by(self, time: float) -> None:
        """Brings the next check forward to `time`, if it was planned for later."""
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
        """Undoes one `pause`. After the last, the waits go on, lengthened by the time for which they stood still."""
        self._pauses -= 1
        if not self._pauses:
            self.postpone(now - self._paused_since)
            self.next_check = now

    def postpone(self, seconds: float) -> None:
        """Lengthens the waits for participants to come and for anything to happen. No `Deadline` is moved."""
        self.active_at += seconds
        self._postponed += seconds
