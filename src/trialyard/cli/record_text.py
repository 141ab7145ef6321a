"""Formats a trial's result as text for the terminal."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

from trialyard._util.text import compact, counted
from trialyard.cli.terminal import LEAST_PAUSE_SHOWN, table

if TYPE_CHECKING:
    from trialyard.client.results import TrialInfo


def heading(trial: "TrialInfo") -> str:
    """Returns the text that introduces a trial: how it stands or ended, where it came from, and a table of seats."""
    from trialyard.client.results import wire_of

    seed = "with no seed" if wire_of(trial).unseeded else f"seed {trial.seed}"
    lines = [
        f"Trial {trial.id} of {trial.environment}, {seed}: "
        f"{trial.end or trial.state}, after {counted(trial.ticks, 'tick')}"
    ]
    if trial.parent:
        new_seed = "" if trial.fork_seed is None else f", with the seed {trial.fork_seed}"
        lines.append(f"Forked from {trial.parent} at tick {trial.fork_tick}{new_seed}")
    if trial.retry_of:
        lines.append(f"It takes up the game of {trial.retry_of}")
    if trial.info:
        lines.append(f"info: {compact(trial.info)}")
    if trial.properties:
        lines.append(f"properties: {compact(trial.properties)}")
    for actor in trial.actors:
        if actor.paused_seconds >= LEAST_PAUSE_SHOWN:
            lines.append(f"The clock of {actor.name} was paused for {actor.paused_seconds:,.1f} s")
        if "requests" in actor.usage:
            lines.append(f"{actor.name} sent {_requests(actor.usage)}")
    return "\n".join([*lines, "", _seats_table(trial)])


def _requests(usage: Mapping[str, float]) -> str:
    """Returns the words for what a seat has sent through the gateway."""
    facts = [counted(int(usage["requests"]), "request")]
    if usage.get("input_tokens"):
        facts.append(f"{usage['input_tokens']:,.0f} tokens in and {usage.get('output_tokens', 0):,.0f} out")
    if usage.get("cost"):
        facts.append(f"cost {usage['cost']:.4g}")
    if usage.get("cache_hits"):
        facts.append(f"and had {usage['cache_hits']:,.0f} more answered from the cache")
    return ", ".join(facts)


def _seats_table(trial: "TrialInfo") -> str:
    """Returns a table of each seat's result. It has columns for teams and roles only if the trial has them."""
    dealt_columns = [kind for kind in ("team", "role") if any(getattr(actor, kind) for actor in trial.actors)]
    rows = []
    for actor in trial.actors:
        dealt = [getattr(actor, kind) or "-" for kind in dealt_columns]
        feedback = "-" if actor.feedback is None else f"{actor.feedback:g}"
        rows.append([actor.name, actor.label, *dealt, f"{actor.total_reward:g}", actor.outcome or "-", feedback])
    return table(["seat", "actor", *dealt_columns, "return", "outcome", "feedback"], rows)
