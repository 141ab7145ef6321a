"""Decides what becomes of a seat whose own agent has failed."""

import logging
from typing import Any

import trialyard as ty
from trialyard._util.logs import Throttle
from trialyard._util.text import without_surrogates
from trialyard.agents.text.views import is_simulated, tools_of
from trialyard.errors import describe

_log_error = Throttle(logging.getLogger("trialyard.service"), logging.ERROR)
_LONGEST_DETAIL = 2000  # characters


class AgentFailedError(ty.Forfeit):
    """The exception of a text actor's agent whose provider is known to be well. Its other errors are outages."""

    def __init__(self, error: Exception) -> None:
        super().__init__(describe(error))
        self.error = error


def answer_to_failure(
    seat: ty.Seat, error: BaseException, note: Any, *, otherwise: Exception | None = None
) -> ty.Reply:
    """Returns the reply with which a task's agent fails, and has the task scored as it stands.

    In any other seat, and for a forfeit or an outage that the agent has declared, this raises `otherwise` or
    else the error.
    """
    if tools_of(seat) is None or is_simulated(seat) or isinstance(error, ty.Forfeit | ty.Unavailable):
        raise otherwise or (error if isinstance(error, Exception) else ty.Error(describe(error)))
    traced = None if isinstance(error, ty.Error) else error  # Trialyard's own errors need no traceback
    detail = without_surrogates(describe(error)[:_LONGEST_DETAIL])
    _log_error("'%s' in trial '%s' failed: %s", seat.name, seat.trial_id, detail, error=traced, trial=seat.trial_id)
    return ty.Reply({"failure": detail}, note=note)
