"""Reads what each side of a trial did, as a curve counts it.

A store may have millions of trials, so this reads their wire form and makes no `TrialResult`.
"""

import json
from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing
from typing import NamedTuple

from trialyard import pb
from trialyard._util.identifiers import series_of
from trialyard.client.filters import called
from trialyard.client.results import read_trial
from trialyard.client.scoring.finding import SuccessFilter
from trialyard.client.session import ClientSession
from trialyard.core.outcomes import OWN_FAULTS
from trialyard.record.arrays import MID_EPISODE
from trialyard.training.episode import ACTOR_NAMES

_BRIDGE_ACTORS = frozenset(ACTOR_NAMES.values())
_PLAYED_OUT = frozenset([pb.END_REASON_COMPLETED, pb.END_REASON_TRUNCATED, pb.END_REASON_FORFEIT])


class Subject(NamedTuple):
    """The names that the episodes of one curve have in common, in whichever training run."""

    game: str
    label: str
    side: str
    value: str | None
    """The value of the property that curves are told apart by."""


class SideEpisode(NamedTuple):
    """The part that one side had in one trial."""

    subject: tuple[str, str, str, str | None]
    """The fields of its `Subject`, which costs too much to make for each episode."""
    bridge: str
    """The text that the ids of its bridge's trials begin with, or an empty text."""
    trial: pb.TrialInfo
    steps: int
    total_reward: float
    length: float
    outcome: int
    cut_short_by: int
    """The end reason that left it unfinished, or 0."""
    is_forfeit: bool


async def read_episodes(
    session: ClientSession, wanted: pb.TrialFilter, *, success: bool | None, by: str | None
) -> AsyncGenerator[list[SideEpisode], None]:
    """Yields the episodes of the ended trials that match, a page at a time, and in no certain order.

    Forks are left out, since a part of a fork's return is its parent's.
    """
    by_success = None if success is None else SuccessFilter(session, success, wanted.actor or None)
    actor = wanted.actor
    outcome = wanted.outcome
    async with aclosing(session.replies(pb.ListTrialsRequest(filter=wanted, oldest_first=True))) as replies:
        async for reply in replies:
            episodes: list[SideEpisode] = []
            for trial in reply.trials[:]:
                if trial.parent:
                    continue
                seats = _seats_of(trial, actor)
                if outcome:
                    seats = [seat for seat in seats if seat.outcome == outcome]
                if by_success and seats:
                    names = await by_success.seats(read_trial(trial))
                    seats = [seat for seat in seats if seat.name in names]
                value = trial.properties.get(by) if by else None
                sides = [seats] if len(seats) == 1 else _sides_of(seats)
                for side in sides:
                    episode = _episode_of(trial, side, value)
                    if episode.steps or not episode.cut_short_by:  # or else it is only a reset that nothing followed
                        episodes.append(episode)
            yield episodes


def _seats_of(trial: pb.TrialInfo, actor: str) -> list[pb.ActorInfo]:
    """Returns the players that a filter's `actor` means, or without one those that a bridge played."""
    seats = trial.actors[:]
    if not actor:
        return [seat for seat in seats if seat.implementation in _BRIDGE_ACTORS and not seat.observer]
    return [seat for seat in called(seats, actor) if not seat.observer]


def _sides_of(seats: list[pb.ActorInfo]) -> list[list[pb.ActorInfo]]:
    """Groups the seats that have the same label and are on the same side."""
    sides: dict[tuple[str, str], list[pb.ActorInfo]] = {}
    for seat in seats:
        sides.setdefault((seat.label, seat.team or seat.name), []).append(seat)
    return list(sides.values())


def _episode_of(trial: pb.TrialInfo, side: Sequence[pb.ActorInfo], value: str | None) -> SideEpisode:
    """Returns a side's episode. Its steps are those of all of its seats, and its return and length are their means.

    A side's own fault finishes its episode, or else failing would keep a bad game out of the mean.
    """
    trial_end = trial.end
    steps = 0
    answers = 0
    total_reward = 0.0
    cut_short_by = 0
    is_forfeit = False
    for seat in side:
        own_answers = seat.answers
        answers += own_answers
        steps += own_answers - seat.inherited_answers
        total_reward += seat.total_reward
        if seat.finished:  # whatever became of the others' game
            continue
        end = seat.dropped if seat.HasField("dropped") else trial_end
        reason = end.reason
        if reason in OWN_FAULTS and end.actor == seat.name and not end.scored:
            is_forfeit = True
        elif reason not in _PLAYED_OUT and not end.scored:
            cut_short_by = reason
    # The rest of an episode has only a part of its return. Most infos lack the word, and so need no parsing.
    if trial.from_vector and MID_EPISODE in trial.info and json.loads(trial.info).get(MID_EPISODE):
        cut_short_by = cut_short_by or pb.END_REASON_TERMINATED
    first = side[0]
    return SideEpisode(
        subject=(trial.environment, first.label, first.team or first.name, value),
        bridge=series_of(trial.id),
        trial=trial,
        steps=steps,
        total_reward=total_reward / len(side),
        length=answers / len(side),
        outcome=first.outcome,
        cut_short_by=0 if is_forfeit else cut_short_by,
        is_forfeit=is_forfeit,
    )
