"""Gives an evaluation's report a row for each task."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from statistics import fmean

from trialyard.client.scoring.success import SuccessRule
from trialyard.evaluation.reporting.counted import Counted
from trialyard.evaluation.reporting.report import TaskAgentReport, TaskReport
from trialyard.evaluation.schedule import Match


def task_rows(counted: Counted, rules: Sequence[SuccessRule]) -> list[TaskReport]:
    """Returns the rows in the order that the tasks are played. `rules` is empty where the agents meet."""
    scores = counted.scores
    blocks = defaultdict[int, list[Match]](list)
    for match in counted.needed if scores.tasks else ():
        blocks[match.block].append(match)
    by_agent = [_scores_by_block(counted, agent) for agent in range(len(scores.schedule.labels))]
    return [
        TaskReport(
            task=scores.tasks[block].id,
            agents=[
                _row(counted, matches, agent, rules[agent] if rules else None, own[block])
                for agent, own in enumerate(by_agent)
            ],
        )
        for block, matches in blocks.items()
    ]


def _scores_by_block(counted: Counted, agent: int) -> defaultdict[int, list[float]]:
    found = defaultdict[int, list[float]](list)
    for one in counted.compared(agent):
        if one.score is not None:
            found[one.block].append(one.score)
    return found


def _row(
    counted: Counted, matches: list[Match], agent: int, rule: SuccessRule | None, points: list[float]
) -> TaskAgentReport:
    scores = counted.scores
    own = [match for match in matches if agent in match.assignment]
    parts = [scores.part(match, agent) for match in own if match.number in scores.results]
    return TaskAgentReport(
        label=scores.schedule.labels[agent],
        games=len(parts),
        successes=sum(bool(rule.test(part)) for part in parts) if rule and rule.meaning else None,
        score=fmean(points) if points else None,
        mean_return=fmean(part.mean_return for part in parts) if parts else None,
        failed_tries=dict(Counter(str(part.fault) for part in parts if part.fault)),
        no_result=sum(not scores.is_sure(match) for match in own),
        trials=[part.result.id for part in parts],
    )
