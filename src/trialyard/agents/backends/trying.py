"""Tries a request in a limited time, and again after an outage. Failures are on nobody's clock."""

import asyncio
import logging
import time
from dataclasses import replace

import trialyard as ty
from trialyard._util.logs import Throttle
from trialyard.agents.backends.base import Backend, Kind, Request, RequestError, Wrapper
from trialyard.agents.backends.completion import Completion
from trialyard.agents.backends.outages import LONGEST_BACK_OFF, GaveUp, back_off, refund_time
from trialyard.errors import MalformedTurnError, describe

_warn = Throttle(logging.getLogger("trialyard.actor"), logging.WARNING)


class Timed(Wrapper):
    """Makes one try within a time limit, and adds its completion or its failure to the request's `received`."""

    def __init__(self, inner: Backend, timeout: float | None) -> None:
        """Wraps a backend. The `timeout` is None for one that keeps the time itself."""
        super().__init__(inner)
        self._timeout = timeout

    async def complete(self, request: Request) -> Completion:
        began = time.monotonic()
        try:
            async with asyncio.timeout(self._timeout) as deadline:
                completion = await self._inner.complete(request)
        except RequestError as error:
            failure = error
        except Exception as error:
            if _is_final(error):
                raise
            failure = RequestError(f"no answer within {self._timeout:g} s" if deadline.expired() else describe(error))
        else:
            completion.prompt = request.fields["messages"]
            self._add(completion, request, began)
            return completion
        refund_time(request.clock, began)
        failure.detail = self.redact(failure.detail)
        failure.completion.error = failure.detail
        failure.completion.form = request.form
        self._add(failure.completion, request, began)
        raise failure

    @staticmethod
    def _add(completion: Completion, request: Request, began: float) -> None:
        completion.seconds = round(time.monotonic() - began, 3)
        request.received.append(completion)


class Retrying(Wrapper):
    """Tries again after a failure that may pass, with back-off. Raises GaveUp, from the last failure, otherwise."""

    def __init__(self, inner: Backend, retries: int) -> None:
        super().__init__(inner)
        self._retries = retries

    async def complete(self, request: Request) -> Completion:
        seat = request.turn.seat
        while True:
            try:
                return await self._inner.complete(request)
            except RequestError as error:
                failure = error
            detail = failure.detail
            wait = failure.retry_after
            tries = request.attempt + 1
            if failure.kind not in (Kind.OUTAGE, Kind.SERVER_ERROR):
                raise GaveUp(detail, permanent=failure.kind is Kind.PERMANENT) from failure
            if tries > self._retries or wait > LONGEST_BACK_OFF:
                raise GaveUp(f"{detail} (gave up after {tries} {'try' if tries == 1 else 'tries'})") from failure
            _warn("'%s' will be asked again: %s", seat.name, detail, trial=seat.trial_id)
            await back_off(request.clock, request.attempt, wait)
            request = replace(request, attempt=tries)


def _is_final(error: Exception) -> bool:
    """Returns whether an exception ends the turn as it is, and is no outage that another try could mend."""
    if isinstance(error, ty.Unavailable):
        return error.permanent or bool(error.cause) or isinstance(error, GaveUp)
    return isinstance(error, ty.Forfeit | MalformedTurnError)
