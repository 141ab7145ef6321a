"""A report's tasks in words, for the terminal and the page alike."""

import math

from trialyard.evaluation.conclusions import estimate_text
from trialyard.evaluation.report import Evaluation, TaskAgentReport

_MOST_TASKS = 100


def worst_tasks(report: Evaluation) -> list[list[str]]:
    """Returns a task's id and how each agent did on it, for the tasks that went worst. The very worst is first."""
    tasks = sorted(report.by_task, key=lambda task: min(map(_merit, task.agents)))
    return [[task.task, *map(_on_task, task.agents)] for task in tasks[:_MOST_TASKS]]


def _merit(row: TaskAgentReport) -> float:
    if row.successes is not None:
        return row.successes / (row.games + row.no_result)
    return -math.inf if row.no_result else row.score if row.score is not None else row.mean_return or 0


def _on_task(row: TaskAgentReport) -> str:
    if row.successes is not None:
        text = f"{row.successes} of {row.games}"
    elif row.score is not None:
        text = f"score {row.score:.3f}"
    else:
        text = f"return {estimate_text(row.mean_return, None, '.4g')}"
    notes = [f"{count} {name}" for name, count in {**row.failed_tries, "no result": row.no_result}.items() if count]
    return f"{text} ({', '.join(notes)})" if notes else text
