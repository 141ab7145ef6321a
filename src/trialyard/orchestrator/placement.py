"""Finds a service for each participant of a trial, and refuses one whose spaces do not fit."""

import functools
import time
from dataclasses import dataclass

from trialyard import pb
from trialyard.core.params import DIALLED, actor_class_of
from trialyard.core.participants import OPEN_SEAT, Offer, Participant, Seat
from trialyard.core.phases import Phase
from trialyard.core.trial import Trial
from trialyard.errors import InputError, choose_from
from trialyard.orchestrator.directory import Directory
from trialyard.orchestrator.host import Host
from trialyard.spec.spec import Spec

_BUSY_SECONDS = 600


@dataclass
class _Waiting:
    trial: Trial
    expected: Spec | None
    """The spec that the client wrote the parameters for."""
    game: Spec | None = None
    busy_until: float = 0
    """How long a service that is there, but does not answer, is waited for."""


class Placement:
    def __init__(self, directory: Directory) -> None:
        self._directory = directory
        self._waiting: dict[str, _Waiting] = {}

    def vet(self, params: pb.TrialParams, expected: Spec | None) -> None:
        """Raises InputError for what can be seen to be wrong already."""
        game = expected
        if found := self._find(params, params.environment, expected, is_actor=False):
            game = found[0].specs[found[1].spec_id]
        for actor in params.actors:
            if game:
                actor_class_of(actor, game._wire)
            self._find(params, actor, game, is_actor=True)

    def place(self, trial: Trial, expected: Spec | None, *, waits_for_busy: bool) -> None:
        self._try(_Waiting(trial, expected, None, waits_for_busy and time.monotonic() + _BUSY_SECONDS))

    def replace_lost(self, trial: Trial) -> None:
        if trial.missing:
            game = Spec(trial.environment.offer.announced.spec) if trial.spec_id else None
            self._try(self._waiting.get(trial.params.id) or _Waiting(trial, game, game))

    @property
    def waiting(self) -> int:
        return len(self._waiting)

    def retry(self) -> None:
        for waiting in list(self._waiting.values()):
            self._try(waiting)

    def redial(self) -> None:
        for endpoint in {p.params.endpoint for waiting in self._waiting.values() for p in waiting.trial.missing}:
            self._directory.dial(endpoint)

    def forget(self, trial: Trial) -> None:
        self._waiting.pop(trial.params.id, None)

    def settle(self, trial: Trial) -> None:
        """A host has bound a participant in its own time."""
        if not trial.missing:
            self.forget(trial)

    def open_seat(self, trial: Trial, name: str, actor_class: str) -> Seat:
        seats = [p for p in trial.missing if isinstance(p, Seat) and p.info.open]
        for seat in seats if trial.params.id in self._waiting else ():
            if name in ("", seat.name) and actor_class in ("", seat.params.actor_class):
                return seat
        wanted = f" '{name}'" * bool(name) + f" of class '{actor_class}'" * bool(actor_class)
        still_open = ", ".join(f"{seat.name} ({seat.params.actor_class})" for seat in seats) or "none"
        raise InputError(f"trial '{trial.params.id}' has no open seat{wanted}; open: {still_open}")

    def join(self, trial: Trial, request: pb.JoinTrialRequest) -> Seat:
        seat = self.open_seat(trial, request.name, request.actor_class)
        waiting = self._waiting[trial.params.id]
        claim = pb.ParticipantParams(
            name=seat.name,
            actor_class=seat.params.actor_class,
            endpoint=request.endpoint,
            implementation=request.implementation,
        )
        self._directory.endpoints.check(claim.endpoint)
        if not (found := self._find(trial.params, claim, waiting.game or waiting.expected, is_actor=True)):
            raise InputError(self._why_missing(claim))
        _check_aids(trial, seat, found[1])
        seat.info.endpoint, seat.info.implementation, seat.info.open = claim.endpoint, claim.implementation, False
        self._try(waiting)
        return seat

    def _try(self, waiting: _Waiting) -> None:
        trial = waiting.trial
        for participant in trial.missing:
            if participant in trial.missing and (trial.spec_id or participant is trial.environment):
                self._seat(waiting, participant)
        if trial.missing:
            self._waiting[trial.params.id] = waiting
        else:
            self.forget(trial)

    def _seat(self, waiting: _Waiting, participant: Participant) -> None:
        trial, now = waiting.trial, time.monotonic()
        params = participant.params
        if isinstance(participant, Seat) and participant.info.endpoint:
            joined = participant.info
            params = pb.ParticipantParams(
                name=joined.name,
                actor_class=joined.actor_class,
                endpoint=joined.endpoint,
                implementation=joined.implementation,
            )
        is_actor = participant is not trial.environment
        try:
            found = self._find(trial.params, params, waiting.game if is_actor else waiting.expected, is_actor=is_actor)
            if found and isinstance(participant, Seat):
                _check_aids(trial, participant, found[1])
            elif found:
                waiting.game = found[0].specs[found[1].spec_id]
                for actor in trial.params.actors:
                    actor_class_of(actor, waiting.game._wire)
        except InputError as error:
            # One that was lost has its whole grace period for the right service to come.
            return None if participant.lost else trial.lose(participant, str(error), now)
        if found:
            found[0].bind(trial, participant, found[1], now)
        elif now < waiting.busy_until and self._directory.may_be_busy(params.endpoint):
            return None
        elif trial.params.reconnect_timeout and not (participant.lost or _is_patient(params)):
            participant.suspend(self._why_missing(params), now + trial.params.reconnect_timeout)
        elif not (participant.lost or _is_patient(params)):
            trial.lose(participant, self._why_missing(params), now)
        return None

    def _find(
        self, trial: pb.TrialParams, params: pb.ParticipantParams, spec: Spec | None, *, is_actor: bool
    ) -> tuple[Host, Offer] | None:
        """None if its service is not there. Raises InputError if it is, and cannot play this part."""
        kind, name = "actor" if is_actor else "environment", params.implementation
        if params.endpoint:
            link = self._directory.links.get(params.endpoint)
            if link is None or link.draining:
                return None
            link.vet(trial)
            candidates = [(link, link.offer(name, spec, trial, is_actor=is_actor))]
        else:
            pool = [(link, link.actors if is_actor else link.environments) for link in self._directory.replicas]
            candidates = [(link, offers[name]) for link, offers in pool if name in offers and not link.draining]
            if not name:
                raise InputError(f"'{params.name}' has no implementation")
            if not candidates and not (
                _is_patient(params) or params.optional or any(name in offers for _, offers in pool)
            ):
                known = choose_from(name, sorted({known for _, offers in pool for known in offers}))
                raise InputError(
                    f"no service that has dialled in has the {kind} implementation '{name}'; {known}. "
                    "A bundled one needs `endpoint: local`"
                )
        mismatch = None
        for link, offer in sorted(candidates, key=lambda candidate: (candidate[0].stalled, candidate[0].load)):
            if spec and offer.spec_id and offer.spec_id != spec._id:
                mismatch = _mismatch(spec, link.specs[offer.spec_id], params.actor_class if is_actor else None)
                if mismatch:
                    continue
            return link, offer
        if mismatch:
            raise InputError(
                f"the trial's spaces are not those of the {kind} '{name}' for '{params.name}': {mismatch} in its "
                "service. If the .proto has changed, restart that service"
            )
        return None

    def _why_missing(self, params: pb.ParticipantParams) -> str:
        endpoint = params.endpoint
        if endpoint in self._directory.links:
            return f"the service at {endpoint} is shutting down"
        if endpoint.startswith(DIALLED):
            return f"cannot reach {endpoint}: {self._directory.failures.get(endpoint, 'the connection was lost')}"
        return f"no service with '{params.implementation}' is connected"


def _check_aids(trial: Trial, seat: Seat, offer: Offer) -> None:
    """The environment was told at its start what to compute for each seat."""
    missing = [field.name for field, _ in offer.announced.uses.ListFields() if not getattr(seat.info.uses, field.name)]
    if missing and trial.phase is not Phase.GATHERING:
        raise InputError(
            f"'{offer.announced.name}' uses {', '.join(missing)}, which the seat '{seat.name}' was not started with"
        )


def may_wait(params: pb.TrialParams) -> bool:
    return any(map(_is_patient, (params.environment, *params.actors)))


def _is_patient(params: pb.ParticipantParams) -> bool:
    return params.endpoint == OPEN_SEAT or params.HasField("initial_connection_timeout")


@functools.lru_cache(maxsize=256)
def _mismatch(game: Spec, other: Spec, actor_class: str | None) -> str | None:
    return game._mismatch(other, actor_class)
