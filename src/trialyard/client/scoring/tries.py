"""Decides what the tries of one game come to: a result, a failure of the agent's own, or nothing.

| A try ends                                         | The game                                                     |
|----------------------------------------------------|--------------------------------------------------------------|
| by its rules, or by a contested seat's fault       | has its result                                               |
| by a failure that the game has scored              | has its result, which is that score                          |
| with a cause in a contested seat, such as a filter | is over, with a failure of that seat's                       |
| as the environment fails on one action again       | is over, with a failure of the seats that acted              |
| as the game's scorer fails                         | is over, with a failure of the contested seats               |
| as one that is not replayable fails on an action   | the same                                                     |
| with a cause elsewhere                             | is over, and has no result                                   |
| in an outage, or is stopped                        | is tried again                                               |
"""

from collections import Counter
from dataclasses import replace

from trialyard import pb
from trialyard.client.results import ActorResult, TrialResult, simulated_seats, was_stopped, wire_of
from trialyard.client.scoring.parts import Part, contested
from trialyard.record.run_properties import RESTARTS
from trialyard.spec.tasks import SCORE_ERROR
from trialyard.values import ORPHANED, OWN_FAULTS, End, EndReason

GAME_ERROR = "game_error"
"""The cause of a game whose environment has failed twice on one tick's actions, or once if it is not replayable."""
FIXED_FORFEIT = "fixed_seat_forfeit"
"""The cause of a game in which a fixed seat gave up, and nobody won by that."""
_STOPPED = (EndReason.TERMINATED, EndReason.INTERRUPTED)


class Tries:
    """The tries of one game, which are added in the order that they were played."""

    __slots__ = ("at_fault", "cause", "earlier", "final", "is_restarted")

    def __init__(self) -> None:
        self.earlier: list[TrialResult] = []
        """The tries that settled nothing."""
        self.final: TrialResult | None = None
        """The try that settled the game, with the time and usage of the tries that it continued."""
        self.cause = ""
        """Why the final try gave no outcome, if it gave none."""
        self.at_fault: list[ActorResult] = []
        """The contested seats that the cause lies with."""
        self.is_restarted = False
        """Whether the game's chance has been drawn more than once, so that its result may be a lucky second one."""

    @property
    def outages(self) -> list[TrialResult]:
        """The tries that something spoilt. A try that only found that the game cannot be continued is not one."""
        return [trial for trial in self.earlier if not is_stopped(trial) and wire_of(trial).retry != pb.RETRY_STUCK]

    @property
    def was_orphaned(self) -> bool:
        """Whether a try was lost with its orchestrator, and so perhaps with its last moves."""
        return any(map(is_orphaned, self.earlier))

    def add(self, result: TrialResult) -> None:
        """Takes the game's next try, by the table at the top of this module. A settled game ignores further tries."""
        if self.final:
            return
        self.is_restarted |= self._is_restart(result)
        players = contested(result)
        if is_stopped(result):
            self.earlier.append(result)
        elif end := _end_with_cause(result):
            self._settle(result, end.cause, _blamed_for(end, players))
        elif (self._fails_again(result) or _cannot_be_tried_again(result)) and _unplayed(result, players):
            self._settle(result, GAME_ERROR, _unplayed(result, players))
        elif is_outage(result):
            self.earlier.append(result)
        elif _is_void(result, players):
            self._settle(result, FIXED_FORFEIT, [])
        else:
            self._settle(result, "", [])

    def _is_restart(self, result: TrialResult) -> bool:
        """Returns whether this try drew the game's chance anew, and did not continue or repeat the earlier ones."""
        wire = wire_of(result)
        if wire.restarted or RESTARTS in result.properties:
            return True
        if wire.retry_of:  # a retry that has a result before it has caught up has not repeated the earlier try
            return wire.retry != pb.RETRY_ON_ITS_OWN and not (is_stopped(result) or is_outage(result))
        # Earlier releases began every try anew.
        return any(actor.answers for trial in self.outages for actor in trial.actors)

    def _fails_again(self, result: TrialResult) -> bool:
        """Returns whether this try ended at a tick on whose actions the environment had failed in an earlier try."""
        failed_at = [trial.ticks for trial in self.earlier if _unplayed(trial, list(trial.actors))]
        return result.ticks in failed_at and wire_of(result).retry == pb.RETRY_ON_ITS_OWN

    def _settle(self, result: TrialResult, cause: str, at_fault: list[ActorResult]) -> None:
        """Makes a try the final one, with the totals of the tries that it continued.

        The seats `at_fault` earn what a forfeit does.
        """
        self.cause = cause
        self.at_fault = at_fault
        self.final = result
        if self.earlier or at_fault:
            tries = self._continued_by(result)
            forfeits = dict.fromkeys((seat.name for seat in at_fault), wire_of(result).own_forfeit_reward)
            actors = (_summed(actor, tries, forfeits.get(actor.name, 0.0)) for actor in result.actors)
            self.final = replace(result, actors=tuple(actors))

    def _continued_by(self, result: TrialResult) -> list[TrialResult]:
        """Returns a try, and the earlier ones whose moves it has inherited."""
        tries = [result]
        for earlier in reversed(self.earlier):
            if not wire_of(tries[-1]).continued:
                break
            tries.append(earlier)
        return tries


def is_stopped(result: TrialResult) -> bool:
    """Returns whether a client, its orchestrator or the cost limit cut a trial short."""
    return result.end.reason in _STOPPED or was_stopped(result)


def failed_seats(final: TrialResult) -> list[str]:
    """Returns the names of the contested seats with whose failure a game's last try ended."""
    players = contested(final)
    if end := _end_with_cause(final):
        return [seat.name for seat in _blamed_for(end, players)]
    return [seat.name for seat in _unplayed(final, players)]


def is_orphaned(result: TrialResult) -> bool:
    """Returns whether a trial was interrupted because its orchestrator's process died."""
    return result.end.reason == EndReason.INTERRUPTED and result.end.detail == ORPHANED


def is_outage(result: TrialResult) -> bool:
    """Returns whether a trial was spoilt by something that is no doing of its contested seats, like a judge's crash."""
    if any(_met_outage(actor) for actor in result.actors if not actor.observer):
        return True
    if result.end.scored:
        return False
    if result.end.reason in OWN_FAULTS and result.end.actor not in [seat.name for seat in contested(result)]:
        # A judge or a fixed seat is at fault. Of those faults, only a fixed player's forfeit is part of the game.
        return result.end.reason != EndReason.FORFEIT or result.actor(str(result.end.actor)).observer
    return not (result.end.ok or result.end.reason in OWN_FAULTS)


def _met_outage(actor: ActorResult) -> bool:
    return actor.dropped is not None and actor.dropped.reason == EndReason.UNREACHABLE


def _end_with_cause(result: TrialResult) -> End | None:
    """Returns the first end that names a cause: the trial's own, or that of a player who was dropped."""
    ends = [result.end, *(actor.dropped for actor in result.actors if not actor.observer)]
    return next((end for end in ends if end and end.cause), None)


def _blamed_for(end: End, players: list[ActorResult]) -> list[ActorResult]:
    """Returns the contested seats that an end's cause lies with.

    A scorer's failure is the players', or they could get another try by giving an answer that breaks it.
    """
    if end.cause == SCORE_ERROR and not end.actor:
        return players
    return [seat for seat in players if seat.name == end.actor]


def _cannot_be_tried_again(result: TrialResult) -> bool:
    """Returns whether the environment has failed in a game whose actions cannot be given to it a second time.

    Such a game could only be started anew, which would reward an agent that breaks it when it is going badly.
    """
    return result.end.reason == EndReason.ENVIRONMENT_FAILED and wire_of(result).unreplayable


def _unplayed(result: TrialResult, seats: list[ActorResult]) -> list[ActorResult]:
    """Returns the seats, among those given, on whose actions the environment failed.

    A simulated seat's action only has the task go on from what the others did, so it stands for all of theirs.
    """
    names = {actor.name for actor in wire_of(result).actors if actor.unplayed_action}
    if not names.isdisjoint(simulated_seats(result)):
        return seats
    return [seat for seat in seats if seat.name in names]


def _is_void(result: TrialResult, players: list[ActorResult]) -> bool:
    """Returns whether a fixed seat gave up, in a game that makes nobody a winner for that."""
    if result.end.reason != EndReason.FORFEIT:
        return False
    return all(seat.name != result.end.actor and seat.outcome is None for seat in players)


def _summed(actor: ActorResult, tries: list[TrialResult], forfeit_reward: float) -> ActorResult:
    """Returns a seat's result with its time, timeouts and usage summed over `tries`, and a forfeit's reward added."""
    seats = [trial.actor(actor.name) for trial in tries]
    usage = Counter[str]()
    for seat in seats:
        usage.update(seat.usage)
    return replace(
        actor,
        total_reward=actor.total_reward + forfeit_reward,
        timeouts=sum(seat.timeouts for seat in seats),
        seconds=sum(seat.seconds for seat in seats),
        paused_seconds=sum(seat.paused_seconds for seat in seats),
        usage=dict(usage),
    )


def place_of(trial_id: str) -> tuple[int, int]:
    """Returns the number of an evaluation's game and of its try, from a trial's id."""
    number, attempt = trial_id.rsplit("-", 2)[1:]
    return int(number), int(attempt)


def lone_part(tries: Tries, chosen: str | None = None) -> Part | None:
    """Returns how an agent did that filled all the contested seats, or None if its game has no result.

    `chosen` is the name of the score that decides, if that is not the main one.
    """
    if tries.final is None or (tries.cause and not tries.at_fault):
        return None
    players = contested(tries.final)
    return Part(tries.final, players, players, tries.cause, chosen=chosen)
