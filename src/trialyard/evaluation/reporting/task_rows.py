"""Gives an evaluation's report a row for each task."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from statistics import fmean

from trialyard.client.scoring.success import SuccessRule
from trialyard.evaluation.reporting.counted import Counted
from trialyard.evaluation.reporting.named_scores import Scale, means_on_task
from trialyard.evaluation.reporting.report import TaskAgentReport, TaskReport
from trialyard.evaluation.schedule import Match


def task_rows(counted: Counted, rules: Sequence[SuccessRule], scales: Mapping[str, Scale]) -> list[TaskReport]:
    """Returns a row for each task, in the order that they are played. `rules` is empty where the agents meet."""
    scores = counted.scores
    if not scores.tasks:
        return []
    blocks = defaultdict[int, list[Match]](list)
    for match in counted.needed:
        blocks[match.block].append(match)
    by_agent = [_scores_by_block(counted, agent) for agent in range(len(scores.schedule.labels))]
    rows = []
    for block, matches in blocks.items():
        agents = [
            _agent_on_task(
                counted, matches, agent, rule=rules[agent] if rules else None, points=by_block[block], scales=scales
            )
            for agent, by_block in enumerate(by_agent)
        ]
        rows.append(TaskReport(task=scores.tasks[block].id, agents=agents))
    return rows


def _scores_by_block(counted: Counted, agent: int) -> defaultdict[int, list[float]]:
    """Returns an agent's scores against the other agents, by block, without its undecided games."""
    by_block = defaultdict[int, list[float]](list)
    for game in counted.compared(agent):
        if game.score is not None:
            by_block[game.block].append(game.score)
    return by_block


def _agent_on_task(
    counted: Counted,
    matches: list[Match],
    agent: int,
    *,
    rule: SuccessRule | None,
    points: list[float],
    scales: Mapping[str, Scale],
) -> TaskAgentReport:
    """Returns how an agent did in a task's matches. `points` has its scores there against the other agents."""
    scores = counted.scores
    own = [match for match in matches if agent in match.assignment]
    parts = [scores.part(match, agent) for match in own if match.number in scores.results]
    return TaskAgentReport(
        label=scores.schedule.labels[agent],
        games=len(parts),
        successes=sum(bool(rule.test(part)) for part in parts) if rule and rule.meaning else None,
        score=fmean(points) if points else None,
        mean_return=fmean(part.mean_return for part in parts) if parts else None,
        failed_tries=dict(Counter(str(part.mishap) for part in parts if part.mishap)),
        no_result=sum(not scores.is_sure(match) for match in own),
        trials=[part.result.id for part in parts],
        scores=means_on_task(scores, own, agent, scales),
    )
