"""The part of a trial's record that has not been collected yet."""

from collections.abc import Iterator
from itertools import islice

from trialyard import pb
from trialyard.core.rows import STEP, write_step


class Journal:
    """Ordinary ticks are appended to the lists, and become one `Routine` entry."""

    __slots__ = ("_record", "answered", "first_answers", "observations", "payloads", "rewards", "seconds", "steps")

    def __init__(self) -> None:
        self._record: pb.Record | None = None
        self.steps: list[int] = []
        self.observations: list[bytes] = []
        self.rewards: list[float] = []
        self.answered: list[int] = []
        self.seconds: list[float] = []
        self.payloads: list[bytes] = []
        self.first_answers = 0

    def __bool__(self) -> bool:
        return self._record is not None or bool(self.steps or self.answered)

    def record(self, tick: int) -> pb.Record:
        """All of it so far, to read or add to. `tick` is the present one."""
        if self._record is None:
            self._record = pb.Record()
        if self.steps or self.answered:
            routine = self._record.entries.add().routine
            routine.tick = tick - len(self.steps) // 3
            routine.first_answers = self.first_answers if self.steps else len(self.answered)
            if self.steps:
                routine.steps.extend(self.steps)
                routine.observations.extend(self.observations)
                if self.rewards:
                    routine.rewards.extend(self.rewards)
                self.steps, self.observations, self.rewards = [], [], []
            if self.answered:
                routine.answered.extend(self.answered)
                routine.seconds.extend(self.seconds)
                routine.payloads.extend(self.payloads)
                self.answered, self.seconds, self.payloads = [], [], []
        return self._record

    def take(self, tick: int) -> bytes:
        part = self.record(tick).SerializeToString()
        self._record = None
        return part


def spelt_out(record: pb.Record) -> pb.Record:
    """The same record with no `Routine` entries."""
    if not any(entry.HasField("routine") for entry in record.entries):
        return record
    plain = pb.Record()
    for entry in record.entries:
        if entry.HasField("routine"):
            _spell_out(entry.routine, plain)
        else:
            plain.entries.append(entry)
    return plain


def _spell_out(routine: pb.Routine, record: pb.Record) -> None:
    add, tick = record.entries.add, routine.tick
    answers: Iterator[tuple[int, float, bytes]] = zip(
        routine.answered[:], routine.seconds[:], routine.payloads[:], strict=True
    )
    observations, rewards, sets = iter(routine.observations[:]), iter(routine.rewards[:]), iter(routine.steps[:])

    def add_answers(count: int) -> None:
        for seat, seconds, payload in islice(answers, count):
            entry = add()
            entry.seat, entry.seconds, entry.action.tick, entry.action.payload = seat, seconds, tick, payload

    add_answers(routine.first_answers)
    for observed, asked, rewarded in zip(sets, sets, sets, strict=True):
        tick += 1
        values = islice(observations, observed.bit_count()), islice(rewards, rewarded.bit_count())
        write_step(add().step, (0, STEP, tick, observed, asked, rewarded, *values))
        add_answers(asked.bit_count())
