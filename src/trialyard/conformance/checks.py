"""Runs the checks of `trialyard check`: each seed is played alone, and then again among the others."""

import dataclasses
import json
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from trialyard.client.client import Client
from trialyard.client.history import Invalid, Tick, classes_in
from trialyard.client.results import TrialResult, wire_of
from trialyard.spec.params import TrialParams
from trialyard.values import EndReason

DEADLINE = 10.0  # seconds for each answer or step, unless the parameters set a deadline
# The parts of a tick that are compared, each with the words that put it before a seat's name.
_COMPARED = (
    ("observations", "the environment's observation for"),
    ("actions", "the action of"),
    ("rewards", "the environment's reward for"),
    ("rejected", "the environment's rejection of"),
)


@dataclass
class Report:
    """The findings of one check, and how much was played for it."""

    trials: int = 0
    ticks: int = 0
    problems: dict[str, str] = field(default_factory=dict)
    """The first example of each kind of problem, by its kind."""
    remarks: list[str] = field(default_factory=list)
    """Sentences on what could not be checked."""


async def check(client: Client, params: TrialParams, trials: int) -> Report:
    """Plays so many seeds twice each, and reports the breaches of the contract and the seeds that did not repeat.

    The first round plays one trial at a time, and stops at a trial that fails. The second plays them all at once, which
    also shows any state that trials share.
    """
    report = Report()
    series = list(_with_deadlines(params).series(trials))
    alone = {}  # each seed's history in the first round
    for seeded in series:
        trial = await client.start(seeded)
        result = await trial.result()
        alone[result.seed] = await _inspect(client, result, report)
        if not result.end.ok:
            return report
    if wire_of(result).unreplayable:
        report.remarks.append("The game is not replayable, so no seed was played twice.")
        return report
    cut_short = 0
    async for result in client.run(series, concurrency=trials):
        history = await _inspect(client, result, report)
        if result.end.reason == EndReason.TRUNCATED and result.ticks == params.max_steps:
            cut_short += 1
        if not result.end.ok:
            continue
        if difference := first_difference(alone[result.seed], history):
            report.problems.setdefault(
                "determinism",
                f"Seed {result.seed} gave two different trials: {difference} Draw random numbers only from the seed "
                "that comes with the trial or the turn, and share no state between trials.",
            )
    if cut_short == trials:
        report.remarks.append(f"No trial ended by itself within {params.max_steps} steps, so its end was not checked.")
    return report


def first_difference(first: list[Tick], second: list[Tick]) -> str | None:
    """Describes where two histories first differ, or returns None if they agree.

    It names only the participant that differed first, since the others only followed.
    """
    for first_tick, second_tick in zip(first, second, strict=False):
        first_json = first_tick.to_json()
        second_json = second_tick.to_json()
        for part, whose in _COMPARED:
            first_values = first_json.get(part, {})
            second_values = second_json.get(part, {})
            for name in {**first_values, **second_values}:
                before = first_values.get(name)
                after = second_values.get(name)
                if before != after:
                    return f"at tick {first_tick.tick}, {whose} '{name}' was {_brief(before)} and then {_brief(after)}."
    if len(first) != len(second):
        return f"the environment ended it after {len(first) - 1} ticks and then after {len(second) - 1}."
    return None


def _brief(value: Any) -> str:
    """Returns a value as JSON for a message, cut off after 200 characters."""
    text = "nothing" if value is None else json.dumps(value, ensure_ascii=False)
    return text if len(text) <= 200 else text[:200] + "..."


def _with_deadlines(params: TrialParams) -> TrialParams:
    """Returns the parameters with a deadline for each participant that has none, so that a hang is soon reported."""

    def bounded(participant: Any) -> Any:
        return dataclasses.replace(participant, response_timeout=participant.response_timeout or DEADLINE)

    return params.replace(environment=bounded(params.environment), actors=tuple(map(bounded, params.actors)))


async def _inspect(client: Client, result: TrialResult, report: Report) -> list[Tick]:
    """Adds an ended trial and its problems to the report, and returns the trial's history."""
    history = await client.trial(result.id).history()
    report.trials += 1
    report.ticks += result.ticks
    for kind, problem in _problems(result, history):
        report.problems.setdefault(kind, f"With seed {result.seed}, {problem}")
    return history


def _problems(result: TrialResult, history: list[Tick]) -> Iterator[tuple[str, str]]:
    """Yields the kind and the description of each problem in one trial."""
    if not result.end.ok:
        yield result.end.reason, f"the trial ended at tick {result.ticks} as {result.end}"
    for tick in history:
        at = f"at tick {tick.tick}"
        for what, values in (("observation for", tick.observations), ("action of", tick.actions)):
            for name, value in values.items():
                if isinstance(value, Invalid):
                    yield what, f"{at} the {what} '{name}' is outside its space: {value.problem}"
        for message in tick.messages:
            if isinstance(message.content, Invalid):
                yield (
                    "message",
                    f"{at} '{message.sender}' sent a message that is not of its type: {message.content.problem}",
                )
        for refusal in tick.refusals:
            yield "refusal", f"{at} the orchestrator refused a frame from {refusal}"
        for name, end in tick.dropped.items():
            yield "dropped", f"{at} the trial went on without '{name}': {end}"
        for name, legal in tick.legal_actions.items():
            if not legal:
                yield "no legal action", f"{at} the environment asked '{name}' to act, and listed no legal action"
            elif name in tick.rejected and name in tick.actions:
                space: Any = classes_in(tick)[name].action_space
                played = space.to_json(tick.actions[name])
                listed = [space.to_json(action) for action in legal if not isinstance(action, Invalid)]
                if played in listed:
                    yield (
                        "legality",
                        f"{at} the environment rejected an action that it had listed as legal: {tick.rejected[name]}",
                    )
            if any(isinstance(action, Invalid) for action in legal):
                yield "legal action", f"{at} a legal action for '{name}' is outside the action space"
