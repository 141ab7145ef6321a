"""Finds a service for each participant of a trial, and refuses a service whose spaces do not fit."""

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
    """A trial whose participants are being placed."""

    trial: TrialMachine
    expected: CompiledSpec | None
    """The spec that the client wrote the parameters for."""
    game: CompiledSpec | None = None
    """The environment's own spec, once its service has been found."""
    busy_until: float = 0
    """The time until which a service that is there, but does not answer, is waited for."""


class Placement:
    """Binds the participants of trials to services, and keeps the trials that wait for a service to come.

    The environment is placed first, since its spec decides which actors fit.
    """

    def __init__(self, registry: ServiceRegistry, restorer: Restorer, clock: Clock) -> None:
        self._registry = registry
        self._restorer = restorer
        self._clock = clock
        self._waiting: dict[str, _Waiting] = {}
        self.queue = SeatQueue(clock)

    def validate(self, params: pb.TrialParams, roster: Roster, expected: CompiledSpec | None) -> bool:
        """Raises InputError for what can be seen to be wrong already. Returns whether the trial would have to wait."""
        game = expected
        missing = []
        if chosen := self._find(params, roster.environment, expected, is_actor=False):
            link, offer = chosen
            game = link.specs[offer.spec_id]
            check_teams(params, offer, game)
        else:
            missing.append(roster.environment)
        for actor in roster.actors:
            if game:
                actor_class_of(actor.params, game.wire)  # which refuses an unknown class
            if not self._find(params, actor, game, is_actor=True):
                missing.append(actor)
        if self._registry.has_seat_limits:
            self._check_seats(params, roster)
        return any(settings.waits_for_connection or params.reconnect_timeout for settings in missing)

    def _check_seats(self, params: pb.TrialParams, roster: Roster) -> None:
        """Refuses a trial for which its services would have no room even if they had no other trial."""
        taken = Counter[ServiceLink]()
        for settings in roster.actors:
            links = [link for link, _ in self._candidates(params, settings, None, is_actor=True)]
            free = [link for link in links if not link.max_seats or taken[link] < link.max_seats]
            if links and not free:
                most = counted(sum(link.max_seats for link in links), "seat")
                raise InputError(f"the trial needs more than the {most} that {links[0].name} takes at a time")
            if free:
                taken[free[0]] += 1

    def _demand_of(self, waiting: _Waiting) -> Demand:
        """Counts the seats that a trial's missing participants would take in services that have a limit."""
        demand = Demand()
        trial = waiting.trial
        spec = waiting.game or waiting.expected
        for participant in trial.missing:
            is_actor = isinstance(participant, SeatState)
            try:
                chosen = self._find(trial.params, _settings_of(participant), spec, is_actor=is_actor, planned=demand)
            except InputError:
                continue  # placing the participant will say what is wrong
            if chosen:
                link, _ = chosen
                if link.max_seats:
                    demand[link, is_actor] += 1
        return demand

    def place(self, trial: TrialMachine, expected: CompiledSpec | None, busy_timeout: float) -> None:
        """Places a new trial's participants. A service that may only be busy is waited for `busy_timeout` seconds."""
        busy_until = self._clock.now() + busy_timeout if busy_timeout else 0
        self._try(_Waiting(trial, expected, None, busy_until))

    def replace_lost(self, trial: TrialMachine) -> None:
        """Looks for other services for a trial's lost participants."""
        if trial.missing:
            game = CompiledSpec(trial.environment.offer.announced.spec) if trial.spec_id else None
            self._try(self._waiting.get(trial.id) or _Waiting(trial, game, game))

    @property
    def waiting(self) -> int:
        """The number of trials that wait for a participant."""
        return len(self._waiting)

    def retry(self) -> None:
        """Tries again to place every waiting trial, since a service has come or a dial has failed."""
        for waiting in list(self._waiting.values()):
            self._try(waiting)
        self.queue.look_again()

    def redial(self) -> None:
        """Dials the endpoints of all the participants that trials are waiting for."""
        endpoints = {
            participant.params.endpoint for waiting in self._waiting.values() for participant in waiting.trial.missing
        }
        for endpoint in endpoints:
            self._registry.dial(endpoint)

    def forget(self, trial: TrialMachine) -> None:
        """Stops placing a trial, since it has all of its participants or has ended."""
        self._waiting.pop(trial.id, None)
        self.queue.forget(trial)

    def open_seat(self, trial: TrialMachine, name: str, actor_class: str) -> SeatState:
        """Returns the first open seat with this name and class, either of which may be empty, or raises InputError."""
        seats = [seat for seat in trial.missing if isinstance(seat, SeatState) and seat.is_open]
        if trial.params.id in self._waiting:
            for seat in seats:
                if name in ("", seat.name) and actor_class in ("", seat.params.actor_class):
                    return seat
        wanted = ""
        if name:
            wanted += f" '{name}'"
        if actor_class:
            wanted += f" of class '{actor_class}'"
        still_open = ", ".join(f"{seat.name} ({seat.params.actor_class})" for seat in seats) or "none"
        raise InputError(f"trial '{trial.params.id}' has no open seat{wanted}; open: {still_open}")

    def join(self, trial: TrialMachine, request: pb.JoinTrialRequest, *, is_guest: bool) -> SeatState:
        """Gives an open seat to the service that a request names, and returns the seat."""
        seat = self.open_seat(trial, request.name, request.actor_class)
        waiting = self._waiting[trial.params.id]
        settings = _claimed(seat, request.endpoint, request.implementation)
        self._registry.endpoints.check(settings.endpoint)
        chosen = self._find(trial.params, settings, waiting.game or waiting.expected, is_actor=True)
        if not chosen:
            raise InputError(self._why_missing(settings))
        _, offer = chosen
        _check_aids(trial, seat, offer)
        trial.claim(seat, Claim(settings.endpoint, offer.name, is_guest), request.label)
        self._try(waiting)
        return seat

    def _try(self, waiting: _Waiting, transcripts: Mapping[str, Transcript] | None = None) -> None:
        """Places a trial's missing participants now, or queues the trial until its services have room.

        `transcripts` are given when the restorer has worked out the past of the lost participants.
        """
        if not self._registry.has_seat_limits:
            self._seat_all(waiting, transcripts)
            return
        if any(seat.is_open for seat in waiting.trial.seats):  # they can be joined while the trial queues
            self._waiting[waiting.trial.id] = waiting
        if transcripts and fits(self._demand_of(waiting)):
            self._seat_all(waiting, transcripts)
            return
        demand = functools.partial(self._demand_of, waiting)
        place = functools.partial(self._seat_all, waiting, None)  # a transcript would go stale in the queue
        self.queue.admit(Request(waiting.trial, demand, place))

    def _seat_all(self, waiting: _Waiting, transcripts: Mapping[str, Transcript] | None) -> None:
        """Places each missing participant that can be placed, and keeps the trial waiting if any is left."""
        trial = waiting.trial
        now = self._clock.now()
        is_complete = True
        for participant in (trial.environment, *trial.seats):
            # A seat needs the spec, which the trial has once its environment is placed.
            if trial.awaits(participant) and (trial.spec_id or participant is trial.environment):
                transcript = transcripts.get(participant.name) if transcripts else None
                self._seat(waiting, participant, transcript, now)
            is_complete &= participant.is_connected
        if is_complete or not trial.missing:
            self.forget(trial)
        else:
            self._waiting[trial.id] = waiting

    def _seat(self, waiting: _Waiting, participant: Participant, transcript: Transcript | None, now: float) -> None:
        """Binds one participant to a service, if there is a service that fits."""
        trial = waiting.trial
        settings = _settings_of(participant)
        try:
            if isinstance(participant, SeatState):
                if chosen := self._find(trial.params, settings, waiting.game, is_actor=True):
                    link, offer = chosen
                    _check_aids(trial, participant, offer)
            elif chosen := self._find(trial.params, settings, waiting.expected, is_actor=False):
                link, offer = chosen
                if offer.announced.unreplayable and trial.needs_history(participant):
                    raise InputError(NOT_REPLAYABLE)
                waiting.game = link.specs[offer.spec_id]
                for actor in trial.roster.actors:
                    if actor.actor_class not in offer.classes:
                        actor_class_of(actor.params, waiting.game.wire)  # which refuses the unknown class
        except InputError as error:
            # A participant that was lost has its whole reconnect_timeout for the right service to come.
            if not participant.is_lost:
                trial.on_disconnect(participant, str(error), now)
            return
        if not chosen:
            self._on_no_service(waiting, participant, settings, now)
        elif not trial.needs_history(participant):
            link.bind(trial, participant, offer, now, history=None)
        elif transcript:
            link.bind(trial, participant, offer, now, history=history_of(participant, transcript, offer))
        else:  # the restorer tries again when it has the transcripts
            self._restorer.restore(trial, functools.partial(self._try, waiting))

    def _on_no_service(self, waiting: _Waiting, participant: Participant, settings: Settings, now: float) -> None:
        """Lets a participant whose service is not there wait for it, or else tells the trial of the outage."""
        trial = waiting.trial
        if participant.is_lost or settings.waits_for_connection:
            return
        if now < waiting.busy_until and self._registry.may_be_busy(settings.endpoint):
            return
        if trial.params.reconnect_timeout:
            trial.suspend(participant, self._why_missing(settings), now + trial.params.reconnect_timeout)
        else:
            trial.on_disconnect(participant, self._why_missing(settings), now)

    def _candidates(
        self, trial: pb.TrialParams, settings: Settings, spec: CompiledSpec | None, *, is_actor: bool
    ) -> list[tuple[ServiceLink, AnnouncedImplementation]]:
        """Returns the services that are there and offer a participant's implementation, each with that implementation.

        Raises InputError if the implementation is unknown, and is not to be waited for.
        """
        name = settings.implementation
        if settings.endpoint:
            link = self._registry.links.get(settings.endpoint)
            if link is None or link.draining:
                return []
            link.validate(trial)
            return [(link, link.offer(name, spec, trial, is_actor=is_actor))]

        # With no endpoint, any service that has dialled in will do.
        if not name:
            raise InputError(f"'{settings.name}' has no implementation")
        replicas = [(link, link.actors if is_actor else link.environments) for link in self._registry.replicas]
        candidates = [(link, offers[name]) for link, offers in replicas if name in offers and not link.draining]
        if candidates or settings.waits_for_connection or settings.params.optional:
            return candidates
        if any(name in offers for _, offers in replicas):  # its only services are draining
            return []
        kind = "actor" if is_actor else "environment"
        known = choose_from(name, sorted({offered for _, offers in replicas for offered in offers}))
        raise InputError(
            f"no service that has dialled in has the {kind} implementation '{name}'; {known}. "
            "A bundled one needs `endpoint: local`"
        )

    def _find(
        self,
        trial: pb.TrialParams,
        settings: Settings,
        spec: CompiledSpec | None,
        *,
        is_actor: bool,
        planned: Demand | None = None,
    ) -> tuple[ServiceLink, AnnouncedImplementation] | None:
        """Chooses a participant's service, and returns it with the implementation that it offers.

        `planned` has the seats that the trial's other participants are about to take. Returns None if no such service
        is there. Raises InputError if one is there, and cannot play this part.
        """
        name = settings.implementation
        candidates = self._candidates(trial, settings, spec, is_actor=is_actor)

        def is_full(link: ServiceLink) -> bool:
            return link.room(is_actor=is_actor) <= (planned[link, is_actor] if planned else 0)

        if len(candidates) > 1 and trial.reset.keep and not is_actor:
            # Rendezvous hashing: each episode goes to the replica that has kept the environment.
            candidates.sort(key=lambda candidate: seed_of_name(trial.reset.keep + candidate[0].endpoint))
        elif len(candidates) > 1:
            # The best service has room, is not stalled, and has the least to do.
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
            raise wrong_spaces(settings, mismatch, is_actor=is_actor)
        return None

    def _why_missing(self, settings: Settings) -> str:
        """Returns why a participant has no service, in words for the trial's end."""
        endpoint = settings.endpoint
        if endpoint in self._registry.links:
            return f"the service at {endpoint} is shutting down"
        if endpoint.startswith(DIALLED):
            return f"cannot reach {endpoint}: {self._registry.failures.get(endpoint, 'the connection was lost')}"
        return f"no service with '{settings.implementation}' is connected"


def check_teams(params: pb.TrialParams, environment: AnnouncedImplementation, game: CompiledSpec) -> None:
    """Raises InputError if a trial is given teams, and its game deals its own."""
    if environment.announced.deals_teams and has_given_teams(params, game.wire):
        raise InputError(f"the environment '{environment.name}': {DEALS_ITS_OWN}")


def wrong_spaces(settings: Settings, mismatch: str, *, is_actor: bool) -> InputError:
    """Returns the error for a participant whose implementation has other spaces than its trial."""
    kind = "actor" if is_actor else "environment"
    return InputError(
        f"the trial's spaces are not those of the {kind} '{settings.implementation}' for '{settings.name}': {mismatch} "
        "in its service. If the .proto has changed, restart that service"
    )


def _settings_of(participant: Participant) -> Settings:
    """Returns a participant's settings or, for an open seat that has been claimed, the settings of its claimant."""
    if not (isinstance(participant, SeatState) and participant.claim):
        return participant.settings
    return _claimed(participant, participant.claim.endpoint, participant.claim.implementation)


def _claimed(seat: SeatState, endpoint: str, implementation: str) -> Settings:
    """Returns an open seat's settings, once it is known which service and implementation take it."""
    return Settings(
        pb.ParticipantParams(
            name=seat.name, actor_class=seat.settings.actor_class, endpoint=endpoint, implementation=implementation
        )
    )


def _check_aids(trial: TrialMachine, seat: SeatState, offer: AnnouncedImplementation) -> None:
    """Raises InputError if an actor that comes after the start uses aids that its seat is not given.

    The environment was told at its start what to compute for each seat.
    """
    if trial.phase is Phase.WAITING_FOR_PARTICIPANTS:
        return
    # These two flags only ask for less, so an actor can do without them.
    if missing := offer.uses & ~seat.uses & ~(ONLY_WHEN_ASKED | NO_PAST_VIEWS):
        names = ", ".join(field.name for field, _ in write_uses(missing).ListFields())
        raise InputError(f"'{offer.name}' uses {names}, which the seat '{seat.name}' was not started with")


@functools.lru_cache(maxsize=256)
def _mismatch(game: CompiledSpec, other: CompiledSpec, actor_class: str | None) -> str | None:
    """Returns how another spec differs from the game's, if it does. Comparing is slow, so the answers are kept."""
    return game.mismatch(other, actor_class)
