"""A decision as a row of a table, or as a conversation."""

from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

from trialyard.agents.llm.tools import Toolbox
from trialyard.agents.replies import DEFAULT_SYSTEM, instructions, question
from trialyard.datasets.decisions import Decision, context_of
from trialyard.evaluation.schedule import TASK
from trialyard.spec.data import data_to_json
from trialyard.spec.space import Space
from trialyard.strict_json import strict_json
from trialyard.training.episode import ACTOR_NAMES


def as_row(decision: Decision, convert: Callable[[Space, Any], Any]) -> dict[str, Any]:
    trial, actor = decision.trial, decision.actor
    observations, actions = (
        context_of(decision).actor_class.observation_space,
        context_of(decision).actor_class.action_space,
    )
    assert actions
    return {
        "trial": trial.id,
        "game": trial.environment,
        "seed": trial.seed,
        "tick": decision.tick,
        "seat": actor.name,
        "actor": actor.label,
        "observation": convert(observations, decision.observation),
        "action": convert(actions, decision.action),
        "reward": decision.reward,
        "next_observation": convert(observations, decision.next_observation),
        "terminated": decision.terminated,
        "truncated": decision.truncated,
        "note": decision.note,
        "rejected": decision.rejected,
        "outcome": actor.outcome and str(actor.outcome),
        "end_reason": str(trial.end.reason),
        "info": data_to_json(decision.info),
        "config": trial.config,
        "trial_config": trial.trial_config,
        "properties": trial.properties,
        "team": actor.team,
        "role": actor.role,
        "task": trial.properties.get(TASK),
    }


def is_models_own(decision: Decision) -> bool:
    return (
        isinstance(decision.note, dict) and "model" in decision.note and isinstance(decision.note.get("requests"), list)
    )


def as_chat(decision: Decision) -> dict[str, Any] | None:
    """None for a rejected move, and for a later call of a reply, which had no prompt of its own."""
    space, tick, name = context_of(decision).actor_class.action_space, context_of(decision).tick, decision.actor.name
    assert space
    if decision.rejected:
        return None
    if is_models_own(decision):
        return _own_turn(decision.note["requests"][-1], space) if decision.note["requests"] else None
    # The same words as `llm:` would be asked in, so that a model tuned on them can take the seat.
    seat: Any = SimpleNamespace(
        name=name,
        rules=context_of(decision).rules,
        action_space=space,
        observation_space=context_of(decision).actor_class.observation_space,
    )
    turn: Any = SimpleNamespace(
        seat=seat,
        observation=decision.observation,
        rejection=None,
        text=tick.texts.get(name),
        legal_actions=tick.legal_actions.get(name),
    )
    is_policys = isinstance(decision.note, dict) and decision.actor.implementation == ACTOR_NAMES["ansi"]
    said = decision.note.get("reply") if is_policys else None
    contents = (
        f"{DEFAULT_SYSTEM}\n\n{instructions(seat)}",
        question(turn),
        said or f"<Action> {space.to_text(decision.action)}",
    )
    return {
        "messages": [
            {"role": role, "content": text}
            for role, text in zip(("system", "user", "assistant"), contents, strict=True)
        ]
    }


def _own_turn(request: dict[str, Any], space: Space) -> dict[str, Any]:
    answer: dict[str, Any] = {"role": "assistant", "content": request["reply"]}
    if calls := request.get("tool_calls"):
        calls = calls[:1]  # the one that this decision played; the later ones may have been rejected
        answer["tool_calls"] = [
            {
                "id": f"reply{index:04}",
                "type": "function",
                "function": {"name": call["name"], "arguments": call["arguments"]},
            }
            for index, call in enumerate(calls)
        ]
    tools = {"tools": Toolbox(space).definitions} if request["form"] == "tools" else {}
    return {"messages": [*request["prompt"], answer], **tools}


def as_line(row: dict[str, Any]) -> bytes:
    return strict_json(row).encode() + b"\n"
