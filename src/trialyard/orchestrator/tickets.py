"""Answers the few requests that the holder of a seat's ticket may make."""

from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing
from typing import Any

from trialyard import pb
from trialyard.core.faults import end_for
from trialyard.errors import AccessError
from trialyard.orchestrator.requests import Requests
from trialyard.wire.security import TICKET_REFUSAL, Ticket, check_same_trial
from trialyard.wire.versions import API_VERSION


class SeatRequests:
    """The `Api` of a ticket's holder, who may join one seat and await its trial. All else raises AccessError."""

    def __init__(self, requests: Requests, ticket: Ticket) -> None:
        self._requests = requests
        self._ticket = ticket
        self._trial_id, self._seat, _ = ticket

    async def call(self, method: str, request: Any) -> Any:
        if method == "ListServices":  # how a client finds out that there is an orchestrator
            return pb.ServiceList(api_version=API_VERSION)
        if method != "JoinTrial" or request.id != self._trial_id or request.name not in ("", self._seat):
            raise AccessError(TICKET_REFUSAL)
        # A client makes a label out of an actor's options without its user choosing it, so that label is no offence.
        if request.label and not request.label.startswith(f"{request.implementation}?"):
            raise AccessError("a ticket's holder cannot choose its label: the host gives the seat one")
        await self._check_same_trial()
        request.name = self._seat
        return await self._requests.join_trial(request, is_guest=True)

    async def stream(self, method: str, request: Any) -> AsyncGenerator[Any, None]:
        if method != "AwaitTrials" or list(request.ids) != [self._trial_id]:
            raise AccessError(TICKET_REFUSAL)
        await self._check_same_trial()
        async with aclosing(self._requests.stream(method, request)) as replies:
            async for reply in replies:
                yield pb.TrialList(trials=map(self._seats_view, reply.trials))

    async def upload(self, method: str, requests: AsyncIterator[Any]) -> Any:
        raise AccessError(TICKET_REFUSAL)

    async def _check_same_trial(self) -> None:
        """Refuses a ticket that was issued for an earlier trial with the same id."""
        trial = await self._requests.call("GetTrial", pb.TrialId(id=self._trial_id))
        check_same_trial(self._ticket, trial.started_at)

    def _seats_view(self, trial: pb.TrialInfo) -> pb.TrialInfo:
        """Returns as much of a result as the seat's Ending told it: not the seed, the info or other seats' figures."""
        return pb.TrialInfo(
            id=trial.id,
            state=trial.state,
            ticks=trial.ticks,
            end=end_for(self._seat, trial.end),
            actors=[actor for actor in trial.actors if actor.name == self._seat],
            started_at=trial.started_at,
            ended_at=trial.ended_at,
        )
