"""Holds what a vector has given, as rows that each start an episode or are a step of one."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from trialyard.training.vectors.infos import Infos, Name, join_infos
from trialyard.training.vectors.values import Values

# A row's mark is START, or a step's flags.
TERMINATED = 1
TRUNCATED = 2
ENDED = TERMINATED | TRUNCATED
START = 4

_ROW_BYTES = 32  # of a row's copy, mark, times and reward
_MOST_PADDING = 2**22  # bytes for infos that rows lack, beyond what is in proportion


class Reset(NamedTuple):
    """The arguments of the `reset` that started an episode."""

    seed: int | None
    options: bytes
    """A serialised `pb.Data`, or nothing."""


class Frame(NamedTuple):
    """Rows in the order in which they came. Each attribute has an item for each row, and is never changed."""

    copies: Any
    marks: Any
    times: Any
    """When the row came, in seconds since 1970."""
    busy: Any
    """For how many seconds the vector had worked by then."""
    observations: Values
    actions: Values | None
    """None if every row is a start. A start's action and reward mean nothing."""
    rewards: Any
    infos: Infos
    resets: Any = None
    """A `Reset` or None for each row, or None if no row has one."""
    reward_vectors: Any = None
    """The vectors of which `rewards` are the sums, or None if the rewards came as numbers."""

    @property
    def size(self) -> int:
        """About how many bytes the rows take."""
        actions = self.actions.size if self.actions else 0
        vectors = 0 if self.reward_vectors is None else self.reward_vectors.nbytes
        return _ROW_BYTES * len(self.copies) + self.observations.size + actions + vectors + self.infos.size

    def take(self, rows: Any) -> "Frame":
        """Returns the rows with these numbers."""
        actions = self.actions
        return Frame(
            copies=self.copies[rows],
            marks=self.marks[rows],
            times=self.times[rows],
            busy=self.busy[rows],
            observations=Values(self.observations.layout, self.observations.rows.take(rows, axis=0)),
            actions=actions and Values(actions.layout, actions.rows.take(rows, axis=0)),
            rewards=self.rewards[rows],
            infos=self.infos.take(rows),
            resets=None if self.resets is None else self.resets[rows],
            reward_vectors=None if self.reward_vectors is None else self.reward_vectors[rows],
        )


def joined(frames: Sequence[Frame]) -> Iterator[Frame]:
    """Yields the same rows in as few frames as their layouts allow.

    A row has room for each info of its frame. So a frame also ends before that room would dwarf what its rows hold, as
    it would with a new key at each step.
    """
    run: list[Frame] = []
    played: Frame | None = None  # any of the run's frames that has actions
    widths: dict[Name, int] = {}  # the bytes that a row takes for each of the run's infos
    width = 0
    rows = 0
    held = 0
    for frame in frames:
        count = len(frame.copies)
        columns = frame.infos.columns
        own = {name: 1 if values is None else 1 + values.nbytes // count for name, (values, _) in columns.items()}
        added = sum([own[name] for name in own if name not in widths])
        if run and (
            frame.observations.layout != run[0].observations.layout
            or (frame.actions and played and _form_of_steps(frame) != _form_of_steps(played))
            or (width + added) * (rows + count) > 4 * held + _MOST_PADDING
        ):
            yield _join(run, played)
            run = []
            played = None
            widths = {}
            width = 0
            added = sum(own.values())
            rows = 0
            held = 0
        run.append(frame)
        played = frame if frame.actions else played
        widths |= own
        width += added
        rows += count
        held += count * (_ROW_BYTES + sum(own.values()))
    if run:
        yield _join(run, played)


def _form_of_steps(frame: Frame) -> tuple[bytes, str | None]:
    """Returns the layout of a frame's actions, and the dtype of its vector rewards if it has some."""
    assert frame.actions
    return frame.actions.layout, None if frame.reward_vectors is None else frame.reward_vectors.dtype.str


def _join(frames: list[Frame], played: Frame | None) -> Frame:
    """Returns frames as one. `played` is any of them that has actions, if one has."""
    if len(frames) == 1:
        return frames[0]
    counts = [len(frame.copies) for frame in frames]
    actions = played.actions if played else None
    if actions:
        rows = [frame.actions.rows if frame.actions else _blanks(actions, len(frame.copies)) for frame in frames]
        actions = Values(actions.layout, np.concatenate(rows))
    vectors = played.reward_vectors if played else None
    if vectors is not None:
        blank = np.zeros_like(vectors[:1])
        vectors = np.concatenate(
            [one.reward_vectors if one.actions else blank.repeat(len(one.copies), axis=0) for one in frames]
        )
    resets = None
    if any(frame.resets is not None for frame in frames):
        resets = np.concatenate(
            [np.full(len(one.copies), None) if one.resets is None else one.resets for one in frames]
        )
    observations = np.concatenate([frame.observations.rows for frame in frames])
    return Frame(
        copies=np.concatenate([frame.copies for frame in frames]),
        marks=np.concatenate([frame.marks for frame in frames]),
        times=np.concatenate([frame.times for frame in frames]),
        busy=np.concatenate([frame.busy for frame in frames]),
        observations=Values(frames[0].observations.layout, observations),
        actions=actions,
        rewards=np.concatenate([frame.rewards for frame in frames]),
        infos=join_infos([frame.infos for frame in frames], counts),
        resets=resets,
        reward_vectors=vectors,
    )


def _blanks(like: Values, count: int) -> Any:
    return np.zeros((count, like.rows.shape[1]), np.uint8) if like.layout else np.full(count, b"", object)
