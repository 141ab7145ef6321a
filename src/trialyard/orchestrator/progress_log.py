"""Logs trials starting, progressing and ending, at a pace that a person can read."""

import logging
from collections.abc import Collection

from trialyard._util.logs import Throttle
from trialyard.core.trial import TrialMachine
from trialyard.values import read_end

log = logging.getLogger("trialyard.orchestrator")

# The seconds between two lines of progress grow from the first of these to the second.
PROGRESS_INTERVAL = 1.0
_LONGEST_INTERVAL = 30.0


class ProgressLog:
    """Writes the orchestrator's log lines about its trials."""

    def __init__(self) -> None:
        self._say = Throttle(log, logging.INFO)
        self._ended = 0
        self._ended_ticks = 0
        self._told_ticks = 0  # the ticks of all trials when progress was last looked at
        self._told_at = 0.0
        self._interval = PROGRESS_INTERVAL

    def started(self, trial: TrialMachine) -> None:
        self._say("Trial '%s' started", trial.id, trial=trial.id)

    def ended(self, trial: TrialMachine) -> None:
        self._ended += 1
        self._ended_ticks += trial.tick
        if log.isEnabledFor(logging.INFO):
            self._say(
                "Trial '%s' ended after %d ticks: %s",
                trial.params.id,
                trial.tick,
                read_end(trial.describe().end),
                trial=trial.params.id,
            )

    def progress(self, trials: Collection[TrialMachine], now: float) -> None:
        """Logs how fast the running trials go, if that is due and they have moved on."""
        if not trials:
            self._told_at = now
            self._told_ticks = self._ended_ticks
            self._interval = PROGRESS_INTERVAL
        elif now >= self._told_at + self._interval:
            ticks = self._ended_ticks + sum(trial.tick for trial in trials)
            if ticks > self._told_ticks:
                rate = (ticks - self._told_ticks) / (now - self._told_at)
                if len(trials) == 1:
                    (trial,) = trials
                    status = f"Trial '{trial.params.id}' is at tick {trial.tick}"
                else:
                    status = f"{len(trials)} trials running"
                log.info("%s (%.0f ticks/s, %d trials ended)", status, rate, self._ended)
                self._interval = min(self._interval * 1.3, _LONGEST_INTERVAL)
            self._told_at = now
            self._told_ticks = ticks
