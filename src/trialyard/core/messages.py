"""Checks the messages of one trial's participants, records them and delivers them."""

from trialyard import pb
from trialyard.core.addressing import receivers
from trialyard.core.contract import message_violation
from trialyard.core.faults import ViolationError
from trialyard.core.journal import Journal
from trialyard.core.participants import Participant, Roster, SeatState
from trialyard.errors import ContractError
from trialyard.limits import MESSAGES


class Messages:
    """Routes the messages of one trial, and limits how many a seat may send in a tick."""

    def __init__(self, environment: Participant, seats: list[SeatState], roster: Roster) -> None:
        self._environment = environment
        self._seats = seats
        self._roster = roster
        self._early: list[tuple[SeatState, pb.Message]] = []  # the messages for seats that have not joined yet
        self._tick = 0
        self._counts: dict[str, int] = {}  # by name: how many messages each seat has sent in that tick

    def route(self, sender: Participant, entry: pb.Entry, tick: int, journal: Journal) -> None:
        """Passes an entry's message on. Raises ContractError to refuse it, and ViolationError to blame its sender."""
        message = entry.message
        message.sender = sender.name
        message.tick = tick
        if isinstance(sender, SeatState):
            self._count(sender, tick)
        is_for_environment = message.to == self._environment.name
        seats = [] if is_for_environment else self._addressees(message)
        readers = [self._environment] if is_for_environment else seats
        if violation := message_violation(message, [sender, *readers], self._environment):
            raise ViolationError(violation)
        entry.receivers.extend(seat.index for seat in seats)
        journal.append(entry)
        if is_for_environment:
            _deliver(self._environment, message)
        for seat in seats:
            if seat.is_present:
                _deliver(seat, message)
            else:
                self._early.append((seat, message))

    def deliver_early(self) -> None:
        """Delivers what the environment sent before the seats had joined."""
        for seat, message in self._early:
            if seat.is_present:
                _deliver(seat, message)
        self._early.clear()

    def _count(self, seat: SeatState, tick: int) -> None:
        """Counts a seat's message, and raises ViolationError if it is over the limit for one tick."""
        if tick != self._tick:
            self._tick = tick
            self._counts.clear()
        self._counts[seat.name] = self._counts.get(seat.name, 0) + 1
        if self._counts[seat.name] > self._roster.most_messages:
            raise ViolationError(f"it went over {MESSAGES.name(int(self._roster.most_messages))}")

    def _addressees(self, message: pb.Message) -> list[SeatState]:
        """Returns the seats that a message is for, except dropped seats. Raises ContractError if none is left."""
        named = (self._seats[index] for index in receivers(message.to, self._roster.names, message.sender))
        seats = [seat for seat in named if not seat.is_dropped]
        if not seats:
            raise ContractError(f"'{message.to}' has left the trial")
        return seats


def _deliver(receiver: Participant, message: pb.Message) -> None:
    receiver.send(pb.Frame(slot=receiver.slot, message=message), message.ByteSize())
