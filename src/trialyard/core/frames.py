"""What each party is told about a trial, and no more: an actor never gets its seed or another's observation."""

from collections.abc import Sequence

from trialyard import pb
from trialyard.core.participants import OPEN_SEAT, Participant, Seat
from trialyard.core.rows import ACTIONS, MOST_SEATS, TURN, members
from trialyard.core.seeds import seat_seed


def describe_trial(params: pb.TrialParams, seed: int) -> pb.TrialInfo:
    info = pb.TrialInfo(
        id=params.id,
        state=pb.TRIAL_STATE_PENDING,
        seed=seed,
        environment=params.environment.label or params.environment.implementation,
        properties=params.properties,
    )
    for actor in params.actors:
        info.actors.add(
            name=actor.name,
            actor_class=actor.actor_class,
            implementation=actor.implementation,
            label=actor.label or actor.implementation,
            open=actor.endpoint == OPEN_SEAT,
        )
    return info


def end_for(name: str, end: pb.End) -> pb.End:
    """Another participant's error may quote what only it could see."""
    if (
        not end.detail
        or end.actor == name
        or end.reason in (pb.END_REASON_TRUNCATED, pb.END_REASON_INACTIVE, pb.END_REASON_INTERRUPTED)
    ):
        return end
    return pb.End(reason=end.reason, actor=end.actor)


def send_start(trial: pb.TrialInfo, params: pb.TrialParams, environment: Participant, seats: Sequence[Seat]) -> None:
    config = environment.params.config
    start = environment.outlet.frame(environment.slot, len(config) + len(params.trial_config)).start
    start.trial_id, start.name, start.seed = trial.id, environment.name, trial.seed
    start.implementation = environment.offer.announced.name
    start.config, start.trial_config = config, params.trial_config
    for seat in seats:
        start.seats.add(name=seat.name, actor_class=seat.params.actor_class)
        start.uses.append(seat.offer.announced.uses if seat.uses_aids else pb.Uses())


def send_join(trial: pb.TrialInfo, environment: Participant, seat: Seat, rules: str) -> None:
    config = seat.params.config
    join = seat.outlet.frame(seat.slot, len(config) + len(rules)).join
    join.trial_id, join.implementation, join.seat = trial.id, seat.offer.announced.name, seat.index
    join.environment_name, join.spec_id = environment.name, environment.offer.spec_id
    join.config, join.seed, join.rules = config, seat_seed(trial.seed, seat.index), rules
    join.max_rejections = trial.max_rejections
    for actor in trial.actors:
        join.seats.add(name=actor.name, actor_class=actor.actor_class)


def send_turn(seat: Seat, tick: int, now: float, act: bool) -> None:
    observation = seat.observation or b""
    if seat.row and not (seat.uses_aids or seat.rejection or seat.finished):
        seat.row((seat.slot, TURN, tick, observation, seat.reward, act), len(observation))
    else:
        turn = seat.outlet.frame(seat.slot, len(observation) + len(seat.aids)).turn
        turn.tick, turn.observation, turn.reward, turn.act = tick, observation, seat.reward, act
        if seat.aids:
            turn.aids.MergeFromString(seat.aids)
        if seat.rejection:
            turn.rejection, turn.attempt = seat.rejection, seat.attempt
        if seat.finished:
            turn.finished = True
    if act:
        seat.asked, seat.asked_at, seat.rejection = True, now, ""
        seat.reward = seat.waited = 0.0
        seat.waiting_since = None


def send_actions(environment: Participant, tick: int, given: int, payloads: list[bytes], size: int, seats: int) -> None:
    """`given` is the set of seats whose payloads these are, out of `seats` in all."""
    if environment.row and seats <= MOST_SEATS:
        return environment.row((environment.slot, ACTIONS, tick, given, payloads), size)
    actions = environment.outlet.frame(environment.slot, size).actions
    actions.tick = tick
    actions.payloads.extend(payloads)
    return actions.seats.extend(members(given) if len(payloads) < seats else ())


def send_ending(seat: Seat, tick: int, end: pb.End) -> pb.Ending:
    ending = seat.outlet.frame(seat.slot).ending
    ending.end.CopyFrom(end_for(seat.name, end))
    ending.tick, ending.reward, ending.total_reward = tick, seat.reward, seat.total_reward
    if not seat.dropped:  # or else the trial goes on, and outcomes are not settled yet
        ending.outcome = seat.info.outcome
    seat.told_of_end = True
    return ending


def let_go(seat: Seat, tick: int, end: pb.End) -> None:
    if seat.present and seat.told_of_end:
        seat.outlet.frame(seat.slot).release.SetInParent()
    elif seat.present:
        send_ending(seat, tick, end)
    seat.present = False
