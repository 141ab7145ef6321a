"""Adds up where a trial's time goes. It decides nothing: deadlines have their own clocks."""

from trialyard import pb


class Timing:
    """Sums the seconds that a trial spends in its environment, in its actors and waiting. The rest is Trialyard's."""

    __slots__ = ("_away_since", "_blocking", "_own", "_paused", "actors", "asked_at", "environment", "waiting")

    def __init__(self, now: float) -> None:
        self.environment = 0.0
        self.actors = 0.0
        """The seconds in which some actor was at work. Several actors at once count once."""
        self.waiting = 0.0
        self.asked_at = now
        """When the actors were last given their turns."""
        self._away_since: float | None = now  # when the wait for participants began, or None if all are there
        # Sums over the seats that have answered since `asked_at`.
        self._own = 0.0
        self._blocking = 0.0
        self._paused = 0.0

    def add_answer(self, own: float, blocking: float, paused: float) -> None:
        """Adds one seat's turn. The orchestrator's clock may have stood still for the `blocking` part of it."""
        self._own += own
        self._blocking += blocking
        self._paused += paused

    def end_turns(self, now: float) -> None:
        """Counts the turns since `asked_at`.

        They may have overlapped, so together they count for no more than the time that has passed.
        """
        # This runs in every tick, so it compares in place of calling min and max.
        took = now - self.asked_at
        if took < self._blocking:
            took = self._blocking
        working = self._own if self._own < took else took
        self.actors += working
        if self._paused:
            self.waiting += min(self._paused, took - working)
        self._own = 0.0
        self._blocking = 0.0
        self._paused = 0.0

    def end_game(self, now: float) -> None:
        """Ends every wait and turn. What follows is the judges' time."""
        self.note_complete(now)
        self.end_turns(now)
        self.asked_at = now

    def note_away(self, now: float) -> None:
        """Begins a wait for a participant that has been lost."""
        if self._away_since is None:
            self._away_since = now

    def note_complete(self, now: float) -> None:
        """Ends the wait for participants."""
        if self._away_since is not None:
            self.waiting += now - self._away_since
            self._away_since = None

    def write(self, wire: pb.Timing) -> None:
        """Copies the sums into a trial's summary."""
        wire.environment = self.environment
        wire.actors = self.actors
        wire.waiting = self.waiting

    def read(self, wire: pb.Timing) -> None:
        """Goes on from what an earlier orchestrator had counted."""
        self.environment = wire.environment
        self.actors = wire.actors
        self.waiting = wire.waiting
