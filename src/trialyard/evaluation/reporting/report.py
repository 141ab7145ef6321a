"""The classes of an evaluation's report."""

import dataclasses
from dataclasses import dataclass, field
from typing import Any

Interval = tuple[float, float]
"""The lower and the upper end of a 95% confidence interval."""


@dataclass(frozen=True)
class Tally:
    """An agent's wins, draws and losses in some games. Trialyard makes it, as a part of an `Evaluation`.

    Attributes:
        wins: The number of games that the agent won.
        draws: The number of games that it drew.
        losses: The number of games that it lost.
    """

    wins: int
    draws: int
    losses: int


@dataclass(frozen=True)
class Estimate:
    """A chance, such as pass@k, and how sure it is. Trialyard makes it, as a part of an `Evaluation`.

    Attributes:
        value: The estimated chance, from 0 to 1.
        interval: The lower and upper end of its 95% confidence interval.
    """

    value: float
    interval: Interval


@dataclass(frozen=True)
class NamedScore:
    """An agent's mean of one of a game's named scores. Trialyard makes it, as a part of an `Evaluation`.

    Attributes:
        mean: The mean over all of the agent's games, or for a truth value the share in which it is true. None if it is
            a number that some games lack, and `worst` does not say what those count as.
        interval: The 95% confidence interval of `mean`. None with no mean, or for a number with fewer than two seeds or
            tasks.
        is_truth: Whether the score is a truth value in every game that has it.
        lacking: The number of the agent's games that lack the score: by a fault, by having no result, or since the
            scorer left it out.
    """

    mean: float | None
    interval: Interval | None
    is_truth: bool
    lacking: int


@dataclass(frozen=True)
class ScoreReport(Tally):
    """An agent's results in one team or role. Trialyard makes it, as a part of an `Evaluation`.

    Attributes:
        wins: The number of games that the agent won in that team or role.
        draws: The number of games that it drew.
        losses: The number of games that it lost.
        score: Its mean score, from 0 to 1. A win scores 1 and a draw a half.
        interval: The 95% confidence interval of `score`.
    """

    score: float
    interval: Interval


@dataclass(frozen=True)
class PairingReport(Tally):
    """The comparison of two agents, from the side of agent a. Trialyard makes it, as a part of an `Evaluation`.

    Agents that play alone are compared on each seed, and their two games on that seed count as one game here.

    Attributes:
        wins: The number of games that a won.
        draws: The number of games that were drawn.
        losses: The number of games that a lost.
        a: The first agent's label.
        b: The second agent's label.
        undecided: The number of games that had no winner and were no draw, as after a step limit.
        score: The mean score of a, from 0 to 1. A win scores 1 and a draw a half. None if no game was decided.
        interval: The 95% confidence interval of `score`, or None with no score.
        better: The better agent's label. None unless the difference is established.
        by_seat: The tally of a in each contested seat, by the seat's name.
        return_difference: The mean of a's return less b's. None if no game was played.
        return_difference_interval: The 95% confidence interval of that difference. None with fewer than two seeds or
            tasks.
        distinct_games: The number of games that differed in their seats, observations or actions.
        stopped_early: Whether the sequential test of `stop_early` has decided the pairing.
        passes_gate: Whether a is shown to score at least 0.5 less the gate's margin. None if no gate applies to the
            pairing.
        by_team: The results of a in each team, by the team's name. It is empty unless the agents meet.
        by_role: The results of a in each role, likewise.
        no_result: The number of games that are missing, set aside, restarted or undecided. They count against the
            pairing's verdict and its gate.
    """

    a: str
    b: str
    undecided: int
    score: float | None
    interval: Interval | None
    better: str | None
    by_seat: dict[str, Tally]
    return_difference: float | None
    return_difference_interval: Interval | None
    distinct_games: int
    stopped_early: bool
    passes_gate: bool | None
    by_team: dict[str, ScoreReport] = field(default_factory=dict)
    by_role: dict[str, ScoreReport] = field(default_factory=dict)
    no_result: int = 0


@dataclass(frozen=True)
class AgentReport(Tally):
    """An agent's results over all of its games. Trialyard makes it, as a part of an `Evaluation`.

    Attributes:
        wins: The number of its wins against the other agents. For a run's only agent, the tally is of its outcomes.
        draws: The number of its draws.
        losses: The number of its losses.
        label: The agent's label.
        score: Its mean score against the other agents, from 0 to 1. A win scores 1 and a draw a half. None if it is the
            only agent, or no game was decided.
        interval: The 95% confidence interval of `score`, or None with no score.
        rating: Its strength on the Elo scale, relative to the baseline or else to the agents' mean. None unless the
            games link it with all other agents, and in a `GroupReport`.
        rating_interval: The 95% confidence interval of `rating`, or None with no rating.
        mean_return: The mean of its seats' returns in a game, over its games. None if none was scored.
        return_interval: The 95% confidence interval of `mean_return`. None with fewer than two seeds or tasks.
        by_seat: Its tally in each contested seat, by the seat's name.
        forfeits: The number of games that it forfeited.
        timeouts: The number of deadlines that it missed.
        failures: The number of games that ended as its `actor_failed`, scored or not, and of its `failed_tries`.
        moves: The number of answers that it gave, valid or not.
        invalid_moves: The number of its answers that were rejected or could not be read.
        seconds_per_move: The mean time from being asked to answering, in seconds. None if it made no move.
        tokens_per_move: The mean number of input and output tokens for a move. None if it used none.
        games: The number of its games that were scored.
        by_team: Its results in each team, by the team's name.
        by_role: Its results in each role, by the role's name.
        mean_rank: The mean place of its seats at mixed tables, from 1. None at other tables.
        success_rate: The share of its games that were successes. None unless it plays alone and something says what a
            success is.
        success_interval: The 95% confidence interval of `success_rate`, or None with no rate.
        pass_at: By k, the chance that at least one of k tries at a task succeeds. It is for an agent that plays alone.
        pass_all: By k, the chance that all k tries succeed, likewise.
        cost: The cost of all its games, scored or not, in the currency of the models' prices. None if it reported none,
            and in a `GroupReport`.
        feedback: The mean feedback over its seats that got any, or None if none did.
        weights: The version of the weights that it played, as `NAME@7`, or None.
        paused_seconds_per_move: The mean time for a move that was not on its clock, and so is not in
            `seconds_per_move`. None if it made no move.
        success_means: What counts as its success, in words, such as "a win". None if the agents meet, or nothing says.
        failed_tries: For an agent that plays alone, the number of tries that ended in its seat or by its action, by
            their cause, such as "cut_off".
        no_result: The number of its games that are missing, set aside or restarted. Its estimates are of its other
            games, and of the restarted ones.
        scores: Its mean of each of the game's named scores, by name and with the main one first.
    """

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
    success_rate: float | None = None
    success_interval: Interval | None = None
    pass_at: dict[int, Estimate] = field(default_factory=dict)
    pass_all: dict[int, Estimate] = field(default_factory=dict)
    cost: float | None = None
    feedback: float | None = None
    weights: str | None = None
    paused_seconds_per_move: float | None = None
    success_means: str | None = None
    failed_tries: dict[str, int] = field(default_factory=dict)
    no_result: int = 0
    scores: dict[str, NamedScore] = field(default_factory=dict)


@dataclass(frozen=True)
class TaskAgentReport:
    """An agent's results on one task. Trialyard makes it, as a part of an `Evaluation`.

    Attributes:
        label: The agent's label.
        games: The number of its games on the task that were scored.
        successes: The number of those that were successes. None where the agents meet, or nothing says what a success
            is.
        score: Its mean score against the other agents, from 0 to 1. None if no comparison was decided.
        mean_return: Its mean return, or None if no game was scored.
        failed_tries: The number of games that ended with its own fault or failure, by name, such as "forfeit" or
            "cut_off".
        no_result: The number of its games that are missing, set aside or restarted.
        trials: The trial ids of its scored games.
        scores: Its mean of each named score that a game of this task has, as in a `NamedScore`.
    """

    label: str
    games: int
    successes: int | None
    score: float | None
    mean_return: float | None
    failed_tries: dict[str, int]
    no_result: int
    trials: list[str]
    scores: dict[str, float | None] = field(default_factory=dict)


@dataclass(frozen=True)
class TaskReport:
    """All the agents' results on one task. Trialyard makes it, as a part of an `Evaluation`.

    Attributes:
        task: The task's id.
        agents: Each agent's results, in the order in which the agents were given.
    """

    task: str
    agents: list[TaskAgentReport]


@dataclass(frozen=True)
class NoResult:
    """A count of games that have no result for one reason. Trialyard makes it, as a part of an `Evaluation`.

    Attributes:
        why: "missing", "restarted", "undecided", or the cause for which the games were set aside.
        whose: The label of the actor in whose seat they ended, "the environment", or None.
        games: The number of such games.
    """

    why: str
    whose: str | None
    games: int


@dataclass(frozen=True)
class GroupReport:
    """The results on the tasks that have one value in a column. Trialyard makes it, as a part of an `Evaluation`.

    Attributes:
        column: The column's name, as `by` gave it.
        value: The value, as text.
        tasks: The number of tasks that have this value.
        agents: Each agent's results on those tasks.
        pairings: Each pairing's results on those tasks. No gate applies to them.
    """

    column: str
    value: str
    tasks: int
    agents: list[AgentReport]
    pairings: list[PairingReport]


@dataclass(frozen=True)
class Evaluation:
    """The report of an evaluation. Trialyard makes it, and `ty.evaluate` returns it.

    Attributes:
        name: The run's name, by which it is resumed and its trials are found.
        seed: The seed from which each game's seed follows.
        versus: Whether the agents met in their games. Otherwise each played alone, on the same seeds.
        paired: Whether the games that are compared shared their environment's seed.
        trials: The number of games that were scored.
        missing: The number of games that outages, or a stop of the run, kept from being played.
        outages: The number of tries that were spoilt, by end reason. Their games were tried again.
        agents: Each agent's results, in the order in which the agents were given.
        pairings: The results of each pair of agents that was compared. It is empty with one agent.
        passes_gate: Whether every gate was passed, with no game missing. None if there is no gate.
        warnings: A sentence for each thing that may have biased the results, or that limits what they show.
        tables: "pairs" or "mixed", as it was asked for.
        rating_model: "Bradley-Terry", or "Plackett-Luce" at mixed tables. None with one agent.
        success_means: What counts as a success, in words, such as "a win". None if the agents meet, or nothing says.
        gate: The gate's margin, or for one agent the success rate to show. None if there is no gate.
        tasks: The number of tasks, which is 0 without a task set.
        repeats: The number of seeds on which each task is played.
        groups: The results for each value of each column that `by` named.
        set_aside: The number of games that could not be scored and are not played again, by their cause, such as
            "content_filter".
        cost: The cost of all the seats in all the run's trials, also those that were lost with a worker, in the
            currency of the models' prices. None if no seat reported any.
        no_result: The games that have no result, by reason. They count against every verdict and gate.
        by_task: The results on each task, in the order in which the tasks are played.
        fixed: The names of the seats and dealt teams that were kept out of the contest.
        played_now: The number of scored games that this call played. The others were stored already. None if the report
            was only read from the store.
        other_costs: The part of `cost` that is no agent's, by the name of the seat or dealt team: a simulated user's,
            another fixed seat's or a judge's.
    """

    name: str
    seed: int
    versus: bool
    paired: bool
    trials: int
    missing: int
    outages: dict[str, int]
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
    cost: float | None = None
    no_result: list[NoResult] = field(default_factory=list)
    by_task: list[TaskReport] = field(default_factory=list)
    fixed: list[str] = field(default_factory=list)
    played_now: int | None = field(default=None, compare=False)
    other_costs: dict[str, float] = field(default_factory=dict)

    def to_json(self) -> dict[str, Any]:
        """Returns the whole report as plain data, which is what `trialyard eval --json` prints."""
        return dataclasses.asdict(self)


@dataclass(frozen=True)
class GameScores:
    """An agent's new scores in one stored game. Trialyard makes it, as a part of a `Rescoring`.

    Attributes:
        trial: The trial's id.
        task: The task's id, or None if the game has none.
        agent: The agent's label.
        scores: The scores by name, with the main one first. It is empty if there is an `error`.
        error: Why the game has no scores, such as the agent's fault or the scorer's exception. Otherwise None.
        comment: The reasons that a judge gave for its grade. It is empty for a scorer that is a function.
    """

    trial: str
    task: str | None
    agent: str
    scores: dict[str, bool | float] = field(default_factory=dict)
    error: str | None = None
    comment: str = ""


@dataclass(frozen=True, kw_only=True)
class Rescoring(Evaluation):
    """The report of a stored run by new scores. Trialyard makes it, and `ty.score` returns it.

    Its named scores, successes, comparisons and gates follow the new scores. Returns and costs are as they were played.

    Attributes:
        scored_by: The name of the scorer, or the label of the judge.
        scoring_cost: What the judge has cost, which is not a part of `cost`. None if it reported none.
        games: The scores of each agent in each game that has a result, in the run's order.
    """

    scored_by: str
    scoring_cost: float | None
    games: list[GameScores]
