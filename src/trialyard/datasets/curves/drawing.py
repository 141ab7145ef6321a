"""Adds episodes up into curves.

A point's place depends on its curve's total of steps, and on the order in which episodes ended, which is not the
store's. So the episodes are first counted, and sorted in a temporary file. Memory does not grow with their number.
"""

import asyncio
import math
import struct
from collections import Counter
from collections.abc import Mapping
from contextlib import aclosing, closing
from datetime import UTC, datetime

from trialyard import pb
from trialyard._util.disk_sort import DiskSort
from trialyard.client.blocking import wait_for
from trialyard.client.client import Client, session_of
from trialyard.client.filters import trial_filter
from trialyard.datasets.curves.episodes import Subject, read_episodes
from trialyard.datasets.curves.results import Curve, CurvePoint
from trialyard.datasets.curves.training_runs import Strand, training_runs
from trialyard.errors import InputError, brief
from trialyard.record.run_properties import RUN
from trialyard.runtime.connection import connection_to
from trialyard.store.location import Location
from trialyard.values import REASONS

# An episode as it is sorted: its strand's number, steps, end, return and length, and whether it was finished and won.
# Its trial's id follows.
_EPISODE = struct.Struct("<IQddd??")


def curves(
    *,
    by: str | None = None,
    points: int = 20,
    join: bool = False,
    run: str | None = None,
    game: str | None = None,
    actor: str | None = None,
    outcome: str | None = None,
    success: bool | None = None,
    properties: Mapping[str, str] | None = None,
    store: Location = None,
    orchestrator: str | None = None,
) -> list[Curve]:
    """Returns learning curves: the return and the length of episodes, against the steps that were played until then.

    There is a curve for each game, label, side and training run. Only results are read, so a run that kept few whole
    records has all of its episodes. Forks are left out.

    Args:
        by: The key of a property, each of whose values gets curves of its own.
        points: The most points that a curve has, 20 by default. Each covers an equal share of the curve's steps.
        join: Whether to make one curve of the training runs that have all else in common, as of a run that was resumed.
            The default is False.
        run: The name of the evaluation whose trials to read.
        game: The game's name, as `trialyard trials list` shows it.
        actor: The label, or else the implementation or name, of the seats to read. By default they are the seats that
            bridges played.
        outcome: "win", "draw" or "loss", to read only the seats with that outcome.
        success: True or False, to read only the seats that succeeded or that failed, as an evaluation counts them.
        properties: The properties that a trial must have.
        store: The store's path. The default is TRIALYARD_STORE, or else `.trialyard/trials.db`.
        orchestrator: The HOST:PORT of an orchestrator to read from, in place of a store.

    Returns:
        The curves in the order of their starts, which is an empty list if no episode matches.

    Raises:
        InputError: If an argument is invalid, or episodes match and none of them has the property `by`.
    """
    named = {**(properties or {}), **({} if run is None else {RUN: run})}
    wanted = trial_filter("ended", None, named, game=game, actor=actor, outcome=outcome)

    async def read() -> list[Curve]:
        async with connection_to(orchestrator, store, must_exist=True) as client:
            return await read_curves(client, wanted, success=success, by=by, points=points, join=join)

    return wait_for(read())


async def read_curves(
    client: Client, wanted: pb.TrialFilter, *, success: bool | None, by: str | None, points: int, join: bool
) -> list[Curve]:
    """Returns the curves of the trials that a filter matches, which must all have ended. See `curves`."""
    if isinstance(points, bool) or not isinstance(points, int) or points < 1:
        raise InputError(f"points is a whole number of 1 or more, not {brief(points)}")
    if by is not None and not (isinstance(by, str) and by):
        raise InputError(f"curves are told apart by the key of a property, not by {brief(by)}")
    strands: dict[object, Strand] = {}
    with closing(DiskSort()) as by_end:
        async with aclosing(read_episodes(session_of(client), wanted, success=success, by=by)) as pages:
            async for page in pages:
                for episode in page:
                    subject, bridge, trial, steps, total_reward, length, outcome, cut_short_by, _ = episode
                    strand = strands.get((subject, bridge))
                    if strand is None:
                        strand = Strand(len(strands), Subject(*subject), bridge)
                        strands[subject, bridge] = strand
                    ended_at = trial.ended_at
                    strand.add(episode, ended_at)
                    flags = not cut_short_by, outcome == pb.OUTCOME_WIN
                    values = strand.number, steps, ended_at, total_reward, length, *flags
                    by_end.add(int(ended_at * 1e9), _EPISODE.pack(*values) + trial.id.encode())
        if by and strands and all(strand.subject.value is None for strand in strands.values()):
            raise InputError(f"no trial that matches has the property '{by}': give it to a bridge with properties=")
        drawings = [_Drawing(run, points) for run in training_runs(strands.values(), join=join)]
        await asyncio.to_thread(_draw, drawings, by_end)
    return [drawing.curve(by, is_joined=join) for drawing in drawings]


def _draw(drawings: list["_Drawing"], by_end: DiskSort) -> None:
    """Gives each sorted episode to the drawing of its curve."""
    by_strand = {strand.number: drawing for drawing in drawings for strand in drawing.strands}
    for _, data in by_end.items():
        number, steps, ended_at, total_reward, length, is_finished, is_won = _EPISODE.unpack_from(data)
        sums = by_strand[number].advance(steps, ended_at, data[_EPISODE.size :])
        if is_finished:
            sums.add(total_reward, length, is_won)
        else:
            sums.left_out += 1


class _Sums:
    """The sums of one point's episodes so far."""

    def __init__(self, ended_at: float, trial_id: bytes) -> None:
        self.first = ended_at, trial_id
        self.last = self.first
        self.steps = 0
        self.left_out = 0
        self._count = 0
        self._returns = 0.0
        self._mean = 0.0  # only for the squares, since it is rounded at each episode
        self._squares = 0.0  # of the distances from the mean, which loses no digits when returns are large and alike
        self._lowest = math.inf
        self._highest = -math.inf
        self._lengths = 0.0
        self._wins = 0

    def add(self, total_reward: float, length: float, is_won: bool) -> None:
        """Adds a finished episode."""
        self._count += 1
        self._returns += total_reward
        distance = total_reward - self._mean
        self._mean += distance / self._count
        self._squares += distance * (total_reward - self._mean)
        if total_reward < self._lowest:
            self._lowest = total_reward
        if total_reward > self._highest:
            self._highest = total_reward
        self._lengths += length
        self._wins += is_won

    def point(self, *, has_outcomes: bool) -> CurvePoint:
        """Returns the point. An episode with no outcome is no win, so stalling until a step limit gains nothing."""
        count = self._count
        return CurvePoint(
            steps=self.steps,
            episodes=count,
            left_out=self.left_out,
            mean_return=self._returns / count if count else None,
            std_return=math.sqrt(abs(self._squares) / (count - 1)) if count > 1 else None,
            min_return=self._lowest if count else None,
            max_return=self._highest if count else None,
            mean_length=self._lengths / count if count else None,
            win_rate=self._wins / count if count and has_outcomes else None,
            first_trial=self.first[1].decode(),
            last_trial=self.last[1].decode(),
            first_ended_at=datetime.fromtimestamp(self.first[0], UTC),
            last_ended_at=datetime.fromtimestamp(self.last[0], UTC),
        )


class _Drawing:
    """A curve that is being given its episodes, in the order of their ends."""

    def __init__(self, strands: list[Strand], points: int) -> None:
        self.strands = strands
        self._points = points
        self._total = sum(strand.steps for strand in strands)
        self._steps = 0
        self._limit = -1  # the most steps at which an episode still belongs to the latest point
        self._sums: list[_Sums] = []

    def advance(self, steps: int, ended_at: float, trial_id: bytes) -> _Sums:
        """Counts the next episode's steps, and returns the sums of the point that it belongs to."""
        self._steps += steps
        if self._steps > self._limit:
            share = max(-(-self._steps * self._points // (self._total or 1)), 1)  # rounded up
            self._limit = share * self._total // self._points
            self._sums.append(_Sums(ended_at, trial_id))
        sums = self._sums[-1]
        sums.steps = self._steps
        sums.last = ended_at, trial_id
        return sums

    def curve(self, by: str | None, *, is_joined: bool) -> Curve:
        first = self.strands[0]
        game, label, side, value = first.subject
        has_outcomes = any(strand.has_outcomes for strand in self.strands)
        points = tuple(sums.point(has_outcomes=has_outcomes) for sums in self._sums)
        left_out = Counter[int]()
        for strand in self.strands:
            left_out.update(strand.left_out)
        return Curve(
            game=game,
            label=label,
            side=side,
            properties={by: value} if by and value is not None else {},
            training_run=None if is_joined else first.bridge or None,
            bridges=tuple(strand.bridge for strand in self.strands if strand.bridge),
            started_at=datetime.fromtimestamp(first.first_start, UTC),
            steps=self._total,
            episodes=sum(point.episodes for point in points),
            forfeits=sum(strand.forfeits for strand in self.strands),
            left_out={str(REASONS[reason]): count for reason, count in left_out.most_common()},
            points=points,
        )
