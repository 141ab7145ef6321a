"""Waits out the failures of a provider or agent behind an actor, on nobody's clock."""

import asyncio
import email.utils
import math
import random
import time
from collections.abc import Mapping

import trialyard as ty
from trialyard.agents.backends.base import Clock

# Causes of a trial's end.
CONTENT_FILTER = "content_filter"
PROMPT_TOO_LONG = "prompt_too_long"

LONGEST_BACK_OFF = 600.0  # seconds. A server that asks for a longer wait is given up on
LONGEST_QUEUE = 3000.0  # seconds for which a turn's clock may be paused while its request queues
_FIRST_BACK_OFF = 0.5  # seconds
_LONGEST_DETAIL = 400  # characters


class GaveUp(ty.Unavailable):
    """An outage that has been waited out for as long as the options allow, so that nothing around it tries again."""


class PromptTooLong(ty.Unavailable):
    """The prompt is too long, so a shorter history may help. `final` is the error to raise once no history is left."""

    def __init__(self, detail: str, final: ty.Unavailable | None = None) -> None:
        super().__init__(detail, cause=PROMPT_TOO_LONG)
        self.final = final or ty.Unavailable(detail, cause=PROMPT_TOO_LONG)


async def back_off(clock: Clock, attempt: int, at_least: float) -> None:
    """Waits before the next try, with the turn's clock paused. The wait doubles with each try, up to about 30 s."""
    # Jitter must differ between seats that share a seed, and changes no trial, so it is not from turn.rng.
    jitter = random.SystemRandom().uniform(0.75, 1.25)
    pause = max(at_least, min(_FIRST_BACK_OFF * 2 ** min(attempt, 10), 30) * jitter)
    with clock.pause_clock(pause + 60):
        await asyncio.sleep(pause)


def refund_time(clock: Clock, began: float) -> None:
    """Takes the time since `began` off the turn's clock, since a request that failed is not the agent's time."""
    with clock.pause_clock(60, since=time.monotonic() - began):
        pass


def as_detail(text: str) -> str:
    """Returns the start of a server's error on one line."""
    return " ".join(text[: 9 * _LONGEST_DETAIL].split())[:_LONGEST_DETAIL]


def retry_after(headers: Mapping[str, str]) -> float:
    """Returns the seconds that a response's headers ask us to wait, as a number or a date. It is 0 if they do not."""
    value = headers.get("retry-after", "0")
    try:
        if "retry-after-ms" in headers:
            seconds = float(headers["retry-after-ms"]) / 1000
        elif value[:1].isdigit():
            seconds = float(value)
        else:
            seconds = email.utils.parsedate_to_datetime(value).timestamp() - time.time()
    except (ValueError, OverflowError):
        return 0.0  # the usual back-off applies
    return 0.0 if math.isnan(seconds) else max(0.0, seconds)
