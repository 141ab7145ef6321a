"""What an evaluation found."""

import dataclasses
from dataclasses import dataclass, field
from typing import Any

Interval = tuple[float, float]


@dataclass(frozen=True)
class Tally:
    wins: int
    draws: int
    losses: int


@dataclass(frozen=True)
class Estimate:
    value: float
    interval: Interval


@dataclass(frozen=True)
class ScoreReport(Tally):
    """An agent's games in one team or role."""

    score: float
    interval: Interval


@dataclass(frozen=True)
class PairingReport(Tally):
    """From a's side. A win scores 1 and a draw a half. Intervals are 95%."""

    a: str
    b: str
    undecided: int
    score: float | None
    interval: Interval | None
    better: str | None
    """None unless the difference is established."""
    by_seat: dict[str, Tally]
    return_difference: float | None
    return_difference_interval: Interval | None
    distinct_games: int
    stopped_early: bool
    passes_gate: bool | None
    by_team: dict[str, ScoreReport] = field(default_factory=dict)
    by_role: dict[str, ScoreReport] = field(default_factory=dict)
    no_result: int = 0
    """Games that are missing, set aside, restarted or undecided. They count against its verdict and its gate."""


@dataclass(frozen=True)
class AgentReport(Tally):
    label: str
    score: float | None
    interval: Interval | None
    rating: float | None
    rating_interval: Interval | None
    mean_return: float | None
    return_interval: Interval | None
    by_seat: dict[str, Tally]
    forfeits: int
    timeouts: int
    failures: int
    moves: int
    invalid_moves: int
    seconds_per_move: float | None
    tokens_per_move: float | None
    games: int = 0
    by_team: dict[str, ScoreReport] = field(default_factory=dict)
    by_role: dict[str, ScoreReport] = field(default_factory=dict)
    mean_rank: float | None = None
    """At mixed tables, from 1."""
    success_rate: float | None = None
    """This and the rest are for an agent that plays alone."""
    success_interval: Interval | None = None
    pass_at: dict[int, Estimate] = field(default_factory=dict)
    """By k: the chance that at least one of k tries at a task succeeds."""
    pass_all: dict[int, Estimate] = field(default_factory=dict)
    """By k: the chance that all k succeed."""
    cost: float | None = None
    """Of all its games, scored or not."""
    feedback: float | None = None
    """The mean over its seats that got any."""
    weights: str | None = None
    """The version that it played, as `NAME@7`."""
    paused_seconds_per_move: float | None = None
    """Time that was not on its clock, and so is not in `seconds_per_move`."""
    success_means: str | None = None
    failed_tries: dict[str, int] = field(default_factory=dict)
    """For an agent that plays alone: the tries that ended in its seat or by its action, by cause, such as "cut_off"."""
    no_result: int = 0
    """Its games that are missing, set aside or restarted. Its estimates are of the others, and of the restarted."""


@dataclass(frozen=True)
class TaskAgentReport:
    """How one agent did on one task."""

    label: str
    games: int
    successes: int | None
    """None where the agents meet, or nothing says what a success is."""
    score: float | None
    """Against the other agents."""
    mean_return: float | None
    failed_tries: dict[str, int]
    """By fault or cause, such as "forfeit" or "cut_off"."""
    no_result: int
    trials: list[str]
    """The ids of its games."""


@dataclass(frozen=True)
class TaskReport:
    task: str
    agents: list[TaskAgentReport]


@dataclass(frozen=True)
class NoResult:
    """Some games that have no result."""

    why: str
    """"missing", "restarted", "undecided", or the cause for which they were set aside."""
    whose: str | None
    """The label of the actor in whose seat they ended, "the environment", or None."""
    games: int


@dataclass(frozen=True)
class GroupReport:
    """The results on the tasks that have one value in a column."""

    column: str
    value: str
    tasks: int
    agents: list[AgentReport]
    pairings: list[PairingReport]


@dataclass(frozen=True)
class Evaluation:
    name: str
    seed: int
    versus: bool
    paired: bool
    """The games that are compared shared their environment's seed."""
    trials: int
    missing: int
    """Games that outages kept from being played."""
    outages: dict[str, int]
    """Tries that were spoilt, by end reason. Their games were tried again."""
    agents: list[AgentReport]
    pairings: list[PairingReport]
    passes_gate: bool | None
    warnings: list[str]
    tables: str = "pairs"
    rating_model: str | None = None
    success_means: str | None = None
    gate: float | None = None
    tasks: int = 0
    repeats: int = 1
    groups: list[GroupReport] = field(default_factory=list)
    set_aside: dict[str, int] = field(default_factory=dict)
    """Games that could not be scored and are not played again, by cause, such as "content_filter"."""
    cost: float | None = None
    """Of all the seats in all its trials, also those that were lost with a worker."""
    no_result: list[NoResult] = field(default_factory=list)
    """They count against every verdict and gate."""
    by_task: list[TaskReport] = field(default_factory=list)
    fixed: list[str] = field(default_factory=list)
    """The seats and dealt teams that were kept out of the contest."""
    played_now: int | None = field(default=None, compare=False)
    """How many of its games this call played. The others were stored already. None if it was only read."""

    def to_json(self) -> dict[str, Any]:
        return dataclasses.asdict(self)
