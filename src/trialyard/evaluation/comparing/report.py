"""The classes of the report that compares two stored evaluations."""

import dataclasses
from dataclasses import dataclass
from typing import Any

from trialyard.evaluation.reporting.report import Interval


@dataclass(frozen=True)
class ComparedRun:
    """The figures of one run in a comparison. Trialyard makes it, as a part of a `RunComparison`.

    Attributes:
        name: The run's name.
        label: The label of the agent that is compared.
        success_rate: Its success rate on the paired tasks, over the games that have a result. None if the agents met
            in their games, or nothing says what a success is.
        missing: The number of the agent's games that are still to be played.
        own_tasks: The ids of the tasks that the other run does not have, or has not played.
    """

    name: str
    label: str
    success_rate: float | None
    missing: int
    own_tasks: list[str]


@dataclass(frozen=True)
class ChangedTask:
    """A task on which the two runs did differently. Trialyard makes it, as a part of a `RunComparison`.

    Attributes:
        task: The task's id. In runs with no tasks, it is "#1" for the first seed, and so on.
        score: The first run's score against the second on this task. Below 0.5, the first did worse.
        a: How the first run did, in words, such as "1 of 4".
        b: How the second run did.
        a_trials: The trial ids of the first run's games that have a result, the worst first.
        b_trials: Those of the second run's games.
    """

    task: str
    score: float
    a: str
    b: str
    a_trials: list[str]
    b_trials: list[str]


@dataclass(frozen=True)
class RunComparison:
    """The comparison of two stored evaluations, from the side of the first. `ty.compare` returns it.

    Attributes:
        a: The first run.
        b: The second run.
        unit: "task", or "seed" for runs with no tasks.
        pairs: The number of tasks or seeds that are paired.
        score: The mean score of a against b, from 0 to 1, where 0.5 is level. None if no pair has a result.
        interval: The 95% confidence interval of `score`, which allows for any result of the games that have none.
        better: "a" or "b". None unless the difference is established.
        success_means: What counts as a success, in words. None if the agents met, or nothing says.
        success_difference: The success rate of a less that of b, or None if they have none.
        success_interval: The 95% confidence interval of that difference, widened in the same way.
        no_result: The number of pairs in which some game is missing, set aside, restarted or undecided.
        changed: The tasks on which the runs did differently, with those on which a did worst first.
        edited_tasks: The ids of the tasks whose contents differ between the runs.
        gate: The gate's margin, or None if there is no gate.
        passes_gate: Whether a is shown to score at least 0.5 less the margin, with no game missing. None with no gate.
        warnings: A sentence for each thing that limits what the comparison shows.
    """

    a: ComparedRun
    b: ComparedRun
    unit: str
    pairs: int
    score: float | None
    interval: Interval
    better: str | None
    success_means: str | None
    success_difference: float | None
    success_interval: Interval | None
    no_result: int
    changed: list[ChangedTask]
    edited_tasks: list[str]
    gate: float | None
    passes_gate: bool | None
    warnings: list[str]

    def to_json(self) -> dict[str, Any]:
        """Returns the whole comparison as plain data, which is what `trialyard compare --json` prints."""
        return dataclasses.asdict(self)
