"""Works out whom a message or feedback is for, and what feedback adds up to.

Services call the same checks before they send, so that a mistake is raised where it was made.
"""

import math
from collections.abc import Iterable, Sequence
from typing import Protocol

from trialyard import pb
from trialyard.errors import ContractError, choose_from


class Named(Protocol):
    """Anything that has a seat's name and actor class."""

    @property
    def name(self) -> str: ...
    @property
    def actor_class(self) -> str: ...


def receivers(to: str, actors: Sequence[Named], sender: str) -> list[int]:
    """Returns the seats that a name or a wildcard means, and raises ContractError if there are none.

    A wildcard is `*` or `CLASS.*`, and leaves out the sender.
    """
    if to == "*" or to.endswith(".*"):
        seats = [
            index
            for index, actor in enumerate(actors)
            if actor.name != sender and to in ("*", f"{actor.actor_class}.*")
        ]
    else:
        seats = [index for index, actor in enumerate(actors) if actor.name == to]
    if not seats:
        raise ContractError(f"'{to}' means nobody in this trial; {choose_from(to, (actor.name for actor in actors))}")
    return seats


def check_feedback(feedback: pb.Feedback, present_tick: int) -> None:
    """Checks feedback, and fills in its defaults."""
    if not feedback.HasField("tick"):
        feedback.tick = present_tick
    if not feedback.HasField("confidence"):
        feedback.confidence = 1.0
    if feedback.tick > present_tick:
        raise ContractError(f"feedback is for tick {present_tick} or an earlier one, not {feedback.tick}")
    if not (math.isfinite(feedback.value) and math.isfinite(feedback.confidence) and feedback.confidence >= 0):
        raise ContractError("feedback needs a finite value, and a finite confidence of 0 or more")


def check_giver(actor_class: str, *, gives_feedback: bool) -> None:
    """Raises ContractError if an actor of this class may not give feedback."""
    if not gives_feedback:
        raise ContractError(f"the actor class '{actor_class}' may not give feedback: set `gives_feedback: true` on it")


def credit_feedback(trial: pb.TrialInfo, feedback: pb.Feedback) -> pb.Entry:
    """Adds feedback to a trial's result, and returns its entry for the record."""
    check_feedback(feedback, trial.ticks)
    seats = receivers(feedback.to, trial.actors, feedback.sender)
    if feedback.to == "*":
        seats = [index for index in seats if not trial.actors[index].observer]
        if not seats:
            raise ContractError("'*' means nobody in this trial: it has no other player")
    for index in seats:
        actor = trial.actors[index]
        actor.feedback = weighted_mean(
            [(actor.feedback, actor.feedback_confidence), (feedback.value, feedback.confidence)]
        )
        actor.feedback_confidence += feedback.confidence
    return pb.Entry(feedback=feedback, receivers=seats)


def mean_feedback(sources: Iterable[pb.Feedback]) -> float:
    """Returns the mean of several opinions, weighted by their confidence."""
    return weighted_mean([(source.value, source.confidence) for source in sources])


def weighted_mean(weighted: list[tuple[float, float]]) -> float:
    """Returns the mean of (value, weight) pairs, or 0 if the weights add up to 0."""
    total = sum(weight for _, weight in weighted)
    return sum(value * weight for value, weight in weighted) / total if total else 0.0
