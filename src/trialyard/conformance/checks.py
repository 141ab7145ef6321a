"""The checks: each seed is played alone, and then again among the others."""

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

DEADLINE = 10.0


@dataclass
class Report:
    trials: int = 0
    ticks: int = 0
    problems: dict[str, str] = field(default_factory=dict)
    """The first example of each kind."""
    remarks: list[str] = field(default_factory=list)


async def check(client: Client, params: TrialParams, trials: int) -> Report:
    report = Report()
    series = list(_with_deadlines(params).series(trials))
    alone = {}
    for one in series:
        result = await (await client.start(one)).result()
        alone[result.seed] = await _inspect(client, result, report)
        if not result.end.ok:
            return report
    if wire_of(result).unreplayable:
        report.remarks.append("The game is not replayable, so no seed was played twice.")
        return report
    cut_short = 0
    async for result in client.run(series, concurrency=trials):
        history = await _inspect(client, result, report)
        cut_short += result.end.reason == EndReason.TRUNCATED and result.ticks == params.max_steps
        if result.end.ok and (found := first_difference(alone[result.seed], history)):
            report.problems.setdefault(
                "determinism",
                f"Seed {result.seed} gave two different trials: {found} Draw random numbers only from the seed that "
                "comes with the trial or the turn, and share no state between trials.",
            )
    if cut_short == trials:
        report.remarks.append(f"No trial ended by itself within {params.max_steps} steps, so its end was not checked.")
    return report


def first_difference(first: list[Tick], second: list[Tick]) -> str | None:
    """Names the participant that differed first, since the others only followed."""
    for one, other in zip(first, second, strict=False):
        ours, theirs = one.to_json(), other.to_json()
        for part, whose in (
            ("observations", "the environment's observation for"),
            ("actions", "the action of"),
            ("rewards", "the environment's reward for"),
            ("rejected", "the environment's rejection of"),
        ):
            for name in {**ours.get(part, {}), **theirs.get(part, {})}:
                values = [side.get(part, {}).get(name) for side in (ours, theirs)]
                if values[0] != values[1]:
                    return f"at tick {one.tick}, {whose} '{name}' was {_brief(values[0])} and then {_brief(values[1])}."
    if len(first) != len(second):
        return f"the environment ended it after {len(first) - 1} ticks and then after {len(second) - 1}."
    return None


def _brief(value: Any) -> str:
    text = "nothing" if value is None else json.dumps(value, ensure_ascii=False)
    return text if len(text) <= 200 else text[:200] + "..."


def _with_deadlines(params: TrialParams) -> TrialParams:
    def bounded(participant: Any) -> Any:
        return dataclasses.replace(participant, response_timeout=participant.response_timeout or DEADLINE)

    return params.replace(environment=bounded(params.environment), actors=tuple(map(bounded, params.actors)))


async def _inspect(client: Client, result: TrialResult, report: Report) -> list[Tick]:
    history = await client.trial(result.id).history()
    report.trials += 1
    report.ticks += result.ticks
    for kind, problem in _problems(result, history):
        report.problems.setdefault(kind, f"With seed {result.seed}, {problem}")
    return history


def _problems(result: TrialResult, history: list[Tick]) -> Iterator[tuple[str, str]]:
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
                if space.to_json(tick.actions[name]) in [space.to_json(a) for a in legal if not isinstance(a, Invalid)]:
                    yield (
                        "legality",
                        f"{at} the environment rejected an action that it had listed as legal: {tick.rejected[name]}",
                    )
            if any(isinstance(action, Invalid) for action in legal):
                yield "legal action", f"{at} a legal action for '{name}' is outside the action space"
