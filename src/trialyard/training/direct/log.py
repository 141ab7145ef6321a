"""Keeps the record and the result of a trial that a state machine plays, for the recording's thread."""

from trialyard import pb
from trialyard.core.trial import TrialMachine
from trialyard.orchestrator.recorder import NOTE_WITH_HISTORY, unfinished
from trialyard.training.logs import Log


class MachineLog(Log):
    """A log whose entries are its machine's journal, so that a trial which is stopped within a step loses none."""

    __slots__ = ("_machine",)

    def __init__(self, params: pb.TrialParams, machine: TrialMachine) -> None:
        Log.__init__(self, params, len(machine.seats))
        self.entries = machine.journal.entries
        self._machine: TrialMachine | None = machine

    def take_result(self, machine: TrialMachine) -> None:
        """Ends the log with the result of its machine, which has ended, unless it has been stopped from outside."""
        if self.end is None:
            self.is_repetitive = machine.journal.longest_note >= NOTE_WITH_HISTORY
            self.result = machine.describe()
            self.finish(self.result.end)
            self._machine = None  # thousands of machines that wait for a commit would keep the garbage collector busy

    def finish(self, end: pb.End) -> None:
        Log.finish(self, end if self.result is None else self.result.end)  # a stop may come just after the result

    def describe(self, info: pb.TrialInfo, end: pb.End | None) -> None:
        """Describes a trial that has no result yet by its machine too, which alone knows usage, feedback and teams.

        This only reads the machine, since the bridge's thread may be changing it.
        """
        if machine := self._machine:
            info.CopyFrom(unfinished(machine.scoreboard.summary))
            info.state = pb.TRIAL_STATE_RUNNING
            self.is_repetitive = machine.journal.longest_note >= NOTE_WITH_HISTORY
            self.sums.rewards = [seat.score.total_reward for seat in machine.seats]
        Log.describe(self, info, end)
        if machine and self.result is None:
            info.fingerprint = machine.scoreboard.fingerprint
