"""Decides whether a seat's provider has failed it."""

import re
import time

import trialyard as ty
from trialyard.agents.backends.base import Kind, RequestError
from trialyard.agents.backends.outages import GaveUp
from trialyard.agents.backends.providers.failures import is_account_stopped

_AGENTS_OWN = (Kind.REFUSED, Kind.TOO_LONG, Kind.FILTERED)
_ABOUT_ACCOUNT = (401, 402, 403, 429)
_ABOUT_MODEL = re.compile(r"(?i)\bmodel")
_NOTICEABLE_WAIT = 1.0  # seconds


class Blame:
    """Follows the ends of one seat's calls. A provider's failure stands until a call that began after it succeeds."""

    def __init__(self) -> None:
        self._outage: ty.Unavailable | None = None
        self._kept_waiting: ty.Unavailable | None = None
        self._failed_at = 0.0
        self._has_succeeded = False

    @property
    def is_provider_down(self) -> bool:
        return self._outage is not None

    def note_success(self, began: float) -> None:
        self._has_succeeded = True
        if began >= self._failed_at:
            self._outage = None
            self._kept_waiting = None

    def note_failure(self, error: RequestError, status: int, detail: str) -> None:
        """Notes a call that has failed for good, which is an outage unless the agent's request was at fault."""
        if error.kind in _AGENTS_OWN:
            return
        # A wrong model from the start is the user's mistake. Later, it would be a way out of a game that goes badly.
        is_about_account = status in _ABOUT_ACCOUNT and not (status == 403 and _ABOUT_MODEL.search(str(error.body)))
        is_about_account |= is_account_stopped(error.body)
        if error.kind is Kind.PERMANENT and self._has_succeeded and not is_about_account:
            return
        self._outage = GaveUp(detail, permanent=error.kind is Kind.PERMANENT)
        self._failed_at = time.monotonic()

    def note_impatience(self, seconds: float) -> None:
        """Notes that the agent has hung up on a call which Trialyard had kept waiting for so long."""
        if seconds >= _NOTICEABLE_WAIT:
            advice = "raise the option concurrency, or the agent's own time-out"
            self._kept_waiting = GaveUp(f"it gave up on a call that had queued for {seconds:.0f} s: {advice}")
            self._failed_at = time.monotonic()

    def outage(self, *, has_failed: bool) -> ty.Unavailable | None:
        """Returns the outage that spoils the seat's next answer, or its failure if it `has_failed`, or else None.

        An answer is spoilt too, since an agent may catch the provider's error and give up in words.
        """
        return self._outage or (self._kept_waiting if has_failed else None)
