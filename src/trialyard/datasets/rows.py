"""Turns a decision into a row of a table, and makes the columns that say where a row comes from."""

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
    """Returns a decision's row. `convert` gives an observation or action of a space the form that the file needs."""
    trial = decision.trial
    actor = decision.actor
    actor_class = context_of(decision).actor_class
    observations = actor_class.observation_space
    actions = actor_class.action_space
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
        "outcome": str(actor.outcome) if actor.outcome else None,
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
        "feedback": feedback.value if feedback else None,
        "feedback_sources": [asdict(source) for source in feedback.sources] if feedback else None,
        "reward_vector": data_to_json(decision.reward_vector),
    }


def origin(trial: TrialResult, actor: ActorResult) -> dict[str, Any]:
    """Returns the columns that say which trial and seat a conversation comes from, and how the seat fared."""
    columns: dict[str, Any] = {
        "trial": trial.id,
        "group": group_of(trial),
        "rollout": trial.rollout,
        "game": trial.environment,
        "seed": trial.seed,
        "task": trial.properties.get(TASK),
        "seat": actor.name,
        "actor": actor.label,
    }
    if actor.weights:
        columns["weights"] = actor.weights
    if trial.parent:
        columns["parent"] = trial.parent
        columns["fork_tick"] = trial.fork_tick
    columns["return"] = actor.total_reward
    columns["outcome"] = str(actor.outcome) if actor.outcome else None
    return columns


def group_of(trial: TrialResult) -> str:
    """Returns the name of the group of trials that a trial can be compared with.

    Trials that were not played as rollouts are grouped by their task, or else by their game, config and seed.
    """
    if GROUP in trial.properties:
        return trial.properties[GROUP]
    if TASK in trial.properties:
        return f"{trial.properties.get(RUN, trial.environment)}/{trial.properties[TASK]}"
    settings = zlib.crc32(json.dumps([trial.config, trial.trial_config], sort_keys=True).encode())
    return f"{trial.environment}/{settings:08x}/{trial.seed}"


def as_line(row: dict[str, Any]) -> bytes:
    """Returns a row as a line of JSON Lines."""
    return strict_json(row).encode() + b"\n"
