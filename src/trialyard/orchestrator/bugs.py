"""Keeps a bug in Trialyard from spreading beyond the trial that met it."""

import logging

from trialyard import pb
from trialyard.core.trial import TrialMachine
from trialyard.errors import describe

log = logging.getLogger(__name__)


def abort_for_bug(trial: TrialMachine, error: Exception, now: float) -> None:
    """Logs an unexpected exception, and ends the trial that met it as interrupted."""
    log.error("Trial '%s' met an internal error", trial.id, exc_info=error)
    trial.abort(pb.End(reason=pb.END_REASON_INTERRUPTED, detail=f"internal error: {describe(error)}"), now)
