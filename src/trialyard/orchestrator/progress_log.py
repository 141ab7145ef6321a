"""Logs trials starting, progressing and ending, at a pace that a person can read."""

import logging
from collections.abc import Collection

from trialyard._util.logs import Throttle
from trialyard.core.trial import TrialMachine
from trialyard.values import read_end

log = logging.getLogger("trialyard.orchestrator")

PROGRESS_INTERVAL = 1.0
_QUIETEST = 30.0


class ProgressLog:
    def __init__(self) -> None:
        self._say = Throttle(log, logging.INFO)
        self._ended = 0
        self._ended_ticks = 0
        self._told_ticks = 0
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
        if not trials:
            self._told_at, self._told_ticks, self._interval = now, self._ended_ticks, PROGRESS_INTERVAL
        elif now >= self._told_at + self._interval:
            ticks = self._ended_ticks + sum(trial.tick for trial in trials)
            if ticks > self._told_ticks:
                rate = (ticks - self._told_ticks) / (now - self._told_at)
                only = next(iter(trials))
                what = (
                    f"Trial '{only.params.id}' is at tick {only.tick}"
                    if len(trials) == 1
                    else f"{len(trials)} trials running"
                )
                log.info("%s (%.0f ticks/s, %d trials ended)", what, rate, self._ended)
                self._interval = min(self._interval * 1.3, _QUIETEST)
            self._told_at, self._told_ticks = now, ticks
