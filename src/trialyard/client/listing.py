"""Lists stored trials, also by the filters that the orchestrator cannot apply: success, and a transcript's text."""

from collections.abc import AsyncGenerator
from contextlib import AsyncExitStack, aclosing

from trialyard import pb
from trialyard.client.filters import unasked_property
from trialyard.client.results import TrialInfo
from trialyard.client.scoring.finding import SuccessFilter
from trialyard.client.searching import TRIALS_AT_ONCE, Found, Search
from trialyard.client.session import ClientSession
from trialyard.errors import InputError

_LARGEST_PAGE = 1000


async def listed_trials(
    session: ClientSession,
    wanted: pb.TrialFilter,
    *,
    limit: int | None,
    success: bool | None,
    reviews: bool,
    grep: str | None,
) -> AsyncGenerator[tuple[TrialInfo, Found | None], None]:
    """Yields the trials that match, newest first. With `grep`, each comes with the first place that has the text."""
    if limit is not None and limit < 0:
        raise InputError(f"the limit is a number of trials, and cannot be {limit}")
    request = pb.ListTrialsRequest(filter=wanted, without_property=unasked_property(wanted, reviews=reviews))
    if grep is not None:
        request.page_size = TRIALS_AT_ONCE
    elif success is None:  # otherwise whole pages are read, which is what a size of 0 asks for
        request.page_size = min(limit or 0, _LARGEST_PAGE)
    by_success = None if success is None else SuccessFilter(session, success, wanted.actor or None)
    async with AsyncExitStack() as stack:
        trials = await stack.enter_async_context(aclosing(session.pages(request)))
        if by_success:
            trials = await stack.enter_async_context(aclosing(_judged(trials, by_success)))
        matches: AsyncGenerator[tuple[TrialInfo, Found | None], None]
        matches = ((trial, None) async for trial in trials) if grep is None else Search(session, grep).among(trials)
        count = 0
        async for match in await stack.enter_async_context(aclosing(matches)):
            yield match
            count += 1
            if count == limit:
                return


async def _judged(
    trials: AsyncGenerator[TrialInfo, None], by_success: SuccessFilter
) -> AsyncGenerator[TrialInfo, None]:
    async for trial in trials:
        if await by_success.seats(trial):
            yield trial
