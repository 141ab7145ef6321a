"""Gathers each seat's payloads from a record, without decoding them. It agrees with `ty.decisions`."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

from trialyard import pb
from trialyard.core.events import Action, Step
from trialyard.record.codec import read_entry
from trialyard.values import stated_flags


@dataclass(slots=True)
class Trajectory:
    """`observations` and `aids` have one more item than there are actions: what the last action led to."""

    bit: int
    observations: list[bytes] = field(default_factory=lambda: [b""])
    aids: list[bytes] = field(default_factory=lambda: [b""])
    actions: list[bytes] = field(default_factory=list)
    rewards: list[float] = field(default_factory=list)
    flags: tuple[bool, bool] | None = None
    """Terminated and truncated, if the environment said them of this seat."""
    _seen: bytes = b""
    _seen_aids: bytes = b""
    _has_missed_turn: bool = False  # which ends its last decision

    def add_step(self, step: Step) -> None:
        bit, shown = self.bit, step.observed | step.asked
        if step.observed & bit:
            self._seen, self._seen_aids = step.observations[(step.observed & bit - 1).bit_count()], b""
        if shown & bit and step.aids:
            self._seen_aids += step.aids[(shown & bit - 1).bit_count()]  # joined protobuf messages read as one
        if not self._has_missed_turn:
            self.observations[-1], self.aids[-1] = self._seen, self._seen_aids
            if step.rewarded & bit and self.rewards:
                self.rewards[-1] += step.rewards[(step.rewarded & bit - 1).bit_count()]
        if (extra := step.extra) and self.actions and not self.flags:
            finished, terminated, truncated = extra.finished & bit, extra.terminations & bit, extra.truncations & bit
            self.flags = stated_flags(finished=finished > 0, terminated=terminated > 0, truncated=truncated > 0)

    def add_action(self, payload: bytes) -> None:
        self.observations[-1:], self.aids[-1:] = [self._seen] * 2, [self._seen_aids] * 2
        self.actions.append(payload)
        self.rewards.append(0.0)
        self._has_missed_turn = False

    def miss_turn(self) -> None:
        self._has_missed_turn = True

    def add_columns(self, routine: pb.Routine, last_tick: int) -> bool:
        """Takes a routine of a lone seat that is shown, asked and paid in turn. Returns False for any other."""
        count, actions = len(sets := routine.steps[:]) // 3, routine.payloads[:]
        is_regular = sets.count(1) == len(sets) and routine.first_answers == 1 and len(actions) == count + 1
        if not is_regular or routine.tick + count >= last_tick:
            return False
        self.add_action(actions[0])
        seen, aids = routine.observations[:], routine.aids[:] or [b""] * count
        self._seen, self._seen_aids = seen[-1], aids[-1]
        self.observations[-1:], self.aids[-1:] = [*seen, seen[-1]], [*aids, aids[-1]]
        self.actions += actions[1:]
        self.rewards[-1:] = [*routine.rewards[:], 0.0]
        return True


def read_trajectories(
    records: Sequence[pb.Record], wanted: Collection[int], seats: int, played: range
) -> dict[int, Trajectory]:
    """`played` are the ticks whose actions count: not a fork's inherited ones, nor the last, which was never played."""
    found, tick = {seat: Trajectory(1 << seat) for seat in wanted}, 0
    for wire in [entry for record in records for entry in record.entries]:
        if (
            seats == 1
            and tick in played
            and wire.HasField("routine")
            and found[0].add_columns(wire.routine, played.stop)
        ):
            tick = wire.routine.tick + len(wire.routine.observations)
            continue
        for entry in read_entry(wire, seats):
            if isinstance(entry, Step):
                tick = entry.tick
                for trajectory in found.values():
                    trajectory.add_step(entry)
            elif (own := found.get(entry.seat)) is None:
                continue
            elif isinstance(entry, Action):
                if tick in played and not (entry.extra and entry.extra.HasField("unreadable")):
                    own.add_action(entry.payload)
            elif entry.HasField("absence") and tick in played:
                own.miss_turn()
            elif entry.HasField("forfeit_reward") and own.rewards:
                own.rewards[-1] += entry.forfeit_reward
    return found
