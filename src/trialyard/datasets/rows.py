"""A decision as a row of a table, and the columns that say where a row comes from."""

import json
import zlib
from collections.abc import Callable
from dataclasses import asdict
from typing import Any

from trialyard._util.text import strict_json
from trialyard.client.results import ActorResult, TrialResult
from trialyard.datasets.decisions import Decision, context_of
from trialyard.record.run_properties import RUN, TASK
from trialyard.record.transitions import GIVEN
from trialyard.spec.params import GROUP
from trialyard.spec.spaces.data import data_to_json
from trialyard.spec.spaces.space import Space


def as_row(decision: Decision, convert: Callable[[Space, Any], Any]) -> dict[str, Any]:
    trial, actor = decision.trial, decision.actor
    observations, actions = (
        context_of(decision).actor_class.observation_space,
        context_of(decision).actor_class.action_space,
    )
    assert actions
    is_given = decision.played_by == GIVEN
    feedback = decision.feedback
    return {
        "trial": trial.id,
        "game": trial.environment,
        "seed": trial.seed,
        "tick": decision.tick,
        "seat": actor.name,
        "actor": None if is_given else actor.label,
        "played_by": decision.played_by,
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
        "weights": None if is_given else actor.weights,
        "parent": trial.parent,
        "feedback": feedback and feedback.value,
        "feedback_sources": feedback and [asdict(source) for source in feedback.sources],
    }


def origin(trial: TrialResult, actor: ActorResult) -> dict[str, Any]:
    """Where a conversation comes from, and how that ended."""
    return {
        "trial": trial.id,
        "group": group_of(trial),
        "rollout": trial.rollout,
        "game": trial.environment,
        "seed": trial.seed,
        "task": trial.properties.get(TASK),
        "seat": actor.name,
        "actor": actor.label,
        **({"weights": actor.weights} if actor.weights else {}),
        **({"parent": trial.parent, "fork_tick": trial.fork_tick} if trial.parent else {}),
        "return": actor.total_reward,
        "outcome": actor.outcome and str(actor.outcome),
    }


def group_of(trial: TrialResult) -> str:
    """Trials that were not played as rollouts are grouped by their task, or else by their game and seed."""
    if GROUP in trial.properties:
        return trial.properties[GROUP]
    if TASK in trial.properties:
        return f"{trial.properties.get(RUN, trial.environment)}/{trial.properties[TASK]}"
    settings = zlib.crc32(json.dumps([trial.config, trial.trial_config], sort_keys=True).encode())
    return f"{trial.environment}/{settings:08x}/{trial.seed}"


def as_line(row: dict[str, Any]) -> bytes:
    return strict_json(row).encode() + b"\n"
