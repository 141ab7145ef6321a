"""Finds a service for each participant of a trial, and refuses one whose spaces do not fit."""

import functools
import json
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass

from trialyard import pb
from trialyard._util.text import counted
from trialyard.core.contract import NOT_REPLAYABLE
from trialyard.core.events import NO_PAST_VIEWS, ONLY_WHEN_ASKED, write_uses
from trialyard.core.params import DIALLED, actor_class_of
from trialyard.core.participants import AnnouncedImplementation, Claim, Participant, Roster, SeatState, Settings
from trialyard.core.phases import Phase
from trialyard.core.seeds import seed_of_name
from trialyard.core.teams import DEALS_ITS_OWN, has_given_teams
from trialyard.core.trial import TrialMachine
from trialyard.errors import InputError, choose_from
from trialyard.orchestrator.clock import Clock
from trialyard.orchestrator.link import ServiceLink
from trialyard.orchestrator.registry import ServiceRegistry
from trialyard.orchestrator.restorer import Restorer
from trialyard.orchestrator.seat_queue import Demand, Request, SeatQueue, fits
from trialyard.record.playback import Transcript, history_of
from trialyard.spec.spec import CompiledSpec


@dataclass
class _Waiting:
    trial: TrialMachine
    expected: CompiledSpec | None
    """The spec that the client wrote the parameters for."""
    game: CompiledSpec | None = None
    busy_until: float = 0
    """How long a service that is there, but does not answer, is waited for."""


class Placement:
    def __init__(self, registry: ServiceRegistry, restorer: Restorer, clock: Clock) -> None:
        self._registry = registry
        self._restorer = restorer
        self._clock = clock
        self._waiting: dict[str, _Waiting] = {}
        self.queue = SeatQueue(clock)

    def validate(self, params: pb.TrialParams, roster: Roster, expected: CompiledSpec | None) -> bool:
        """Raises InputError for what can be seen to be wrong already. Returns whether the trial would have to wait."""
        game = expected
        if found := self._find(params, roster.environment, expected, is_actor=False):
            game = found[0].specs[found[1].spec_id]
            if found[1].announced.deals_teams and has_given_teams(params, game.wire):
                raise InputError(f"the environment '{found[1].name}': {DEALS_ITS_OWN}")
        missing = [] if found else [roster.environment]
        for actor in roster.actors:
            if game:
                actor_class_of(actor.params, game.wire)
            if not self._find(params, actor, game, is_actor=True):
                missing.append(actor)
        if self._registry.has_seat_limits:
            self._check_seats(params, roster)
        return any(settings.waits_for_connection or params.reconnect_timeout for settings in missing)

    def _check_seats(self, params: pb.TrialParams, roster: Roster) -> None:
        """Refuses a trial for which its services would have no room even if they had no other."""
        taken = Counter[ServiceLink]()
        for settings in roster.actors:
            links = [link for link, _ in self._candidates(params, settings, None, is_actor=True)]
            free = [link for link in links if not link.max_seats or taken[link] < link.max_seats]
            if links and not free:
                most = counted(sum(link.max_seats for link in links), "seat")
                raise InputError(f"the trial needs more than the {most} that {links[0].name} takes at a time")
            taken.update(free[:1])

    def _demand_of(self, waiting: _Waiting) -> Demand:
        """Counts the seats that a trial's missing participants would take in services that have a limit."""
        demand = Demand()
        trial = waiting.trial
        spec = waiting.game or waiting.expected
        for participant in trial.missing:
            is_actor = isinstance(participant, SeatState)
            try:
                found = self._find(trial.params, _settings_of(participant), spec, is_actor=is_actor, planned=demand)
            except InputError:
                continue  # placing it says what is wrong
            if found and found[0].max_seats:
                demand[found[0], is_actor] += 1
        return demand

    def place(self, trial: TrialMachine, expected: CompiledSpec | None, busy_timeout: float) -> None:
        self._try(_Waiting(trial, expected, None, busy_timeout and self._clock.now() + busy_timeout))

    def replace_lost(self, trial: TrialMachine) -> None:
        if trial.missing:
            game = CompiledSpec(trial.environment.offer.announced.spec) if trial.spec_id else None
            self._try(self._waiting.get(trial.id) or _Waiting(trial, game, game))

    @property
    def waiting(self) -> int:
        return len(self._waiting)

    def retry(self) -> None:
        for waiting in list(self._waiting.values()):
            self._try(waiting)
        self.queue.look_again()

    def redial(self) -> None:
        for endpoint in {p.params.endpoint for waiting in self._waiting.values() for p in waiting.trial.missing}:
            self._registry.dial(endpoint)

    def forget(self, trial: TrialMachine) -> None:
        self._waiting.pop(trial.id, None)
        self.queue.forget(trial)

    def open_seat(self, trial: TrialMachine, name: str, actor_class: str) -> SeatState:
        seats = [p for p in trial.missing if isinstance(p, SeatState) and p.is_open]
        for seat in seats if trial.params.id in self._waiting else ():
            if name in ("", seat.name) and actor_class in ("", seat.params.actor_class):
                return seat
        wanted = f" '{name}'" * bool(name) + f" of class '{actor_class}'" * bool(actor_class)
        still_open = ", ".join(f"{seat.name} ({seat.params.actor_class})" for seat in seats) or "none"
        raise InputError(f"trial '{trial.params.id}' has no open seat{wanted}; open: {still_open}")

    def join(self, trial: TrialMachine, request: pb.JoinTrialRequest, *, is_guest: bool) -> SeatState:
        seat = self.open_seat(trial, request.name, request.actor_class)
        waiting = self._waiting[trial.params.id]
        claim = _claimed(seat, request.endpoint, request.implementation)
        self._registry.endpoints.check(claim.endpoint)
        if not (found := self._find(trial.params, claim, waiting.game or waiting.expected, is_actor=True)):
            raise InputError(self._why_missing(claim))
        _check_aids(trial, seat, found[1])
        trial.claim(seat, Claim(claim.endpoint, found[1].name, is_guest), request.label)
        self._try(waiting)
        return seat

    def _try(self, waiting: _Waiting, transcripts: Mapping[str, Transcript] | None = None) -> None:
        if not self._registry.has_seat_limits:
            return self._seat_all(waiting, transcripts)
        if any(seat.is_open for seat in waiting.trial.seats):  # they can be joined while it queues
            self._waiting[waiting.trial.id] = waiting
        if transcripts and fits(self._demand_of(waiting)):
            return self._seat_all(waiting, transcripts)
        place = functools.partial(self._seat_all, waiting, None)  # a transcript would go stale in the queue
        return self.queue.admit(Request(waiting.trial, functools.partial(self._demand_of, waiting), place))

    def _seat_all(self, waiting: _Waiting, transcripts: Mapping[str, Transcript] | None) -> None:
        trial, now, is_complete = waiting.trial, self._clock.now(), True
        for participant in (trial.environment, *trial.seats):
            if trial.awaits(participant) and (trial.spec_id or participant is trial.environment):
                self._seat(waiting, participant, transcripts.get(participant.name) if transcripts else None, now)
            is_complete &= participant.is_connected
        if is_complete or not trial.missing:
            self.forget(trial)
        else:
            self._waiting[trial.id] = waiting

    def _seat(self, waiting: _Waiting, participant: Participant, transcript: Transcript | None, now: float) -> None:
        trial, settings = waiting.trial, _settings_of(participant)
        try:
            if isinstance(participant, SeatState):
                if found := self._find(trial.params, settings, waiting.game, is_actor=True):
                    _check_aids(trial, participant, found[1])
            elif found := self._find(trial.params, settings, waiting.expected, is_actor=False):
                if found[1].announced.unreplayable and trial.needs_history(participant):
                    raise InputError(NOT_REPLAYABLE)
                waiting.game = found[0].specs[found[1].spec_id]
                for actor in trial.roster.actors:
                    if actor.actor_class not in found[1].classes:
                        actor_class_of(actor.params, waiting.game.wire)
        except InputError as error:
            # One that was lost has its whole grace period for the right service to come.
            return None if participant.is_lost else trial.on_disconnect(participant, str(error), now)
        if found and not trial.needs_history(participant):
            found[0].bind(trial, participant, found[1], now, None)
        elif found and transcript:
            found[0].bind(trial, participant, found[1], now, history_of(participant, transcript, found[1]))
        elif found:
            self._restorer.restore(trial, functools.partial(self._try, waiting))
        elif (
            participant.is_lost
            or settings.waits_for_connection
            or (now < waiting.busy_until and self._registry.may_be_busy(settings.endpoint))
        ):
            return None
        elif trial.params.reconnect_timeout:
            trial.suspend(participant, self._why_missing(settings), now + trial.params.reconnect_timeout)
        else:
            trial.on_disconnect(participant, self._why_missing(settings), now)
        return None

    def _candidates(
        self, trial: pb.TrialParams, settings: Settings, spec: CompiledSpec | None, *, is_actor: bool
    ) -> list[tuple[ServiceLink, AnnouncedImplementation]]:
        """Lists the services that are there and offer a participant's implementation."""
        kind, name = "actor" if is_actor else "environment", settings.implementation
        if settings.endpoint:
            link = self._registry.links.get(settings.endpoint)
            if link is None or link.draining:
                return []
            link.validate(trial)
            candidates = [(link, link.offer(name, spec, trial, is_actor=is_actor))]
        else:
            pool = [(link, link.actors if is_actor else link.environments) for link in self._registry.replicas]
            candidates = [(link, offers[name]) for link, offers in pool if name in offers and not link.draining]
            if not name:
                raise InputError(f"'{settings.name}' has no implementation")
            if not candidates and not (
                settings.waits_for_connection or settings.params.optional or any(name in offers for _, offers in pool)
            ):
                known = choose_from(name, sorted({known for _, offers in pool for known in offers}))
                raise InputError(
                    f"no service that has dialled in has the {kind} implementation '{name}'; {known}. "
                    "A bundled one needs `endpoint: local`"
                )
        return candidates

    def _find(
        self,
        trial: pb.TrialParams,
        settings: Settings,
        spec: CompiledSpec | None,
        *,
        is_actor: bool,
        planned: Demand | None = None,
    ) -> tuple[ServiceLink, AnnouncedImplementation] | None:
        """Chooses a participant's service. `planned` has the seats that the trial's others are about to take.

        Returns None if its service is not there. Raises InputError if it is, and cannot play this part.
        """
        kind, name = "actor" if is_actor else "environment", settings.implementation
        candidates = self._candidates(trial, settings, spec, is_actor=is_actor)

        def is_full(link: ServiceLink) -> bool:
            return link.room(is_actor=is_actor) <= (planned[link, is_actor] if planned else 0)

        if len(candidates) > 1 and trial.reset.keep and not is_actor:
            # Rendezvous hashing: each episode goes to the replica that has kept the environment.
            candidates.sort(key=lambda candidate: seed_of_name(trial.reset.keep + candidate[0].endpoint))
        elif len(candidates) > 1:
            candidates.sort(key=lambda candidate: (is_full(candidate[0]), candidate[0].stalled, candidate[0].load))
        mismatch = None
        for link, offer in candidates:
            if spec and offer.spec_id and offer.spec_id != spec.id:
                mismatch = _mismatch(spec, link.specs[offer.spec_id], settings.actor_class if is_actor else None)
                if mismatch:
                    continue
            if not is_actor and offer.announced.unreplayable and trial.HasField("fork"):
                raise InputError(f"trial '{trial.fork.parent}' cannot be played again: {NOT_REPLAYABLE}")
            if not (is_actor or offer.announced.takes_reset) and trial.reset.HasField("options"):
                raise InputError(
                    f"the environment '{name}' cannot be given reset's options: its service does not take them"
                )
            if is_actor and (settings.weights is not None or settings.options) and not offer.announced.takes_weights:
                what = f"option '{next(iter(json.loads(settings.options)), '')}'" if settings.options else "weights"
                raise InputError(
                    f"'{offer.name}' takes no {what}: it is a bundled actor, or its service does not take them"
                )
            return link, offer
        if mismatch:
            raise InputError(
                f"the trial's spaces are not those of the {kind} '{name}' for '{settings.name}': {mismatch} in its "
                "service. If the .proto has changed, restart that service"
            )
        return None

    def _why_missing(self, settings: Settings) -> str:
        endpoint = settings.endpoint
        if endpoint in self._registry.links:
            return f"the service at {endpoint} is shutting down"
        if endpoint.startswith(DIALLED):
            return f"cannot reach {endpoint}: {self._registry.failures.get(endpoint, 'the connection was lost')}"
        return f"no service with '{settings.implementation}' is connected"


def _settings_of(participant: Participant) -> Settings:
    """Returns its parameters, or for an open seat that has been claimed, those of whoever takes it."""
    if not (isinstance(participant, SeatState) and participant.claim):
        return participant.settings
    return _claimed(participant, participant.claim.endpoint, participant.claim.implementation)


def _claimed(seat: SeatState, endpoint: str, implementation: str) -> Settings:
    """An open seat's settings, once it is known who takes it."""
    return Settings(
        pb.ParticipantParams(
            name=seat.name, actor_class=seat.settings.actor_class, endpoint=endpoint, implementation=implementation
        )
    )


def _check_aids(trial: TrialMachine, seat: SeatState, offer: AnnouncedImplementation) -> None:
    """The environment was told at its start what to compute for each seat."""
    if trial.phase is Phase.WAITING_FOR_PARTICIPANTS:
        return
    if missing := offer.uses & ~seat.uses & ~(ONLY_WHEN_ASKED | NO_PAST_VIEWS):
        names = ", ".join(field.name for field, _ in write_uses(missing).ListFields())
        raise InputError(f"'{offer.name}' uses {names}, which the seat '{seat.name}' was not started with")


@functools.lru_cache(maxsize=256)
def _mismatch(game: CompiledSpec, other: CompiledSpec, actor_class: str | None) -> str | None:
    return game.mismatch(other, actor_class)
