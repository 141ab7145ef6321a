"""Carries a trial's messages and feedback, which travel beside the ticks and never change them."""

from typing import TYPE_CHECKING

from trialyard import pb
from trialyard.core.addressing import check_giver, credit_feedback, mean_feedback, receivers
from trialyard.core.participants import Participant, Seat
from trialyard.errors import ContractError

if TYPE_CHECKING:
    from trialyard.core.trial import Trial


class Post:
    __slots__ = ("_early", "_sources", "_trial")

    """It keeps no reference to its trial, so that an ended one is freed without the garbage collector."""

    def __init__(self) -> None:
        self._early: list[tuple[Seat, pb.Message]] = []
        self._sources: dict[tuple[int, int], list[pb.Feedback]] = {}

    def send(self, trial: "Trial", sender: Participant, message: pb.Message) -> None:
        if trial.over:
            raise ContractError(f"the message to '{message.to}' came after the trial's end")
        message.sender, message.tick = sender.name, trial.tick
        if message.to == trial.environment.name:
            trial.note(pb.Entry(message=message))
            _deliver(trial.environment, message)
            return
        seats = [trial.seats[index] for index in receivers(message.to, trial.describe().actors, sender.name)]
        seats = [seat for seat in seats if not seat.dropped]
        if not seats:
            raise ContractError(f"'{message.to}' has left the trial")
        trial.note(pb.Entry(message=message, receivers=[seat.index for seat in seats]))
        for seat in seats:
            if seat.present:
                _deliver(seat, message)
            else:
                self._early.append((seat, message))

    def deliver_early(self) -> None:
        """Hands over what the environment sent before the actors had joined."""
        for seat, message in self._early:
            if seat.present:
                _deliver(seat, message)
        self._early.clear()

    def give(self, trial: "Trial", giver: Participant | None, feedback: pb.Feedback) -> None:
        """Takes feedback from a participant or, without one, from a client."""
        if isinstance(giver, Seat):
            check_giver(giver.params.actor_class, gives_feedback=giver.gives_feedback)
            if trial.over and not giver.asked:
                raise ContractError(f"the feedback for '{feedback.to}' came after the trial's end")
            feedback.sender = giver.name
        elif giver is not None:
            raise ContractError("an environment gives rewards, not feedback")
        entry = credit_feedback(trial.describe(), feedback)
        trial.note(entry)
        for index in entry.receivers:
            sources = self._sources.setdefault((index, feedback.tick), [])
            sources.append(entry.feedback)
            seat = trial.seats[index]
            if seat.present and seat.offer.takes_grades:
                grade = pb.Grade(tick=feedback.tick, value=mean_feedback(sources), sources=sources)
                seat.outlet.frame(seat.slot, grade.ByteSize()).grade.CopyFrom(grade)


def _deliver(receiver: Participant, message: pb.Message) -> None:
    receiver.outlet.frame(receiver.slot, message.ByteSize()).message.CopyFrom(message)
