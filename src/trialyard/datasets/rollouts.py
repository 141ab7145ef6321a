"""Writes each model's whole part in a trial as one row, for reinforcement learning."""

import logging
from collections.abc import AsyncGenerator
from contextlib import aclosing
from dataclasses import dataclass, replace
from typing import Any

from trialyard.client.client import Client
from trialyard.client.results import ActorResult, TrialResult, fault_of, has_scored_failure, simulated_seats
from trialyard.client.scoring.forfeits import has_failed
from trialyard.client.scoring.tries import is_outage, is_stopped
from trialyard.datasets.layout import lay_out
from trialyard.datasets.model_turns import model_turns
from trialyard.datasets.reading import read_trials
from trialyard.datasets.rows import origin
from trialyard.datasets.selection import Selection
from trialyard.datasets.sequences import token_sequences
from trialyard.datasets.turns import ModelTurn
from trialyard.values import Outcome

log = logging.getLogger("trialyard.datasets")

Row = dict[str, Any]


@dataclass
class Rollout:
    """A model's turns in one seat of one trial."""

    trial: TrialResult
    actor: ActorResult
    turns: list[ModelTurn]

    @property
    def forfeited(self) -> bool:
        """Whether the seat forfeited, or ended by another fault or failure of its own."""
        return self._has_no_score or has_scored_failure(self.trial, self.actor)

    @property
    def _has_no_score(self) -> bool:
        return fault_of(self.trial, self.actor) is not None or has_failed(self.trial, self.actor)

    @property
    def merit(self) -> tuple[float, ...]:
        """A sort key for how well the rollout went: by outcome, and then by return.

        A forfeit comes last, though it may have earned more than a loss does. A scored failure only breaks a tie.
        """
        points = {Outcome.WIN: 1, Outcome.LOSS: -1}
        outcome = points.get(self.actor.outcome or Outcome.DRAW, 0)
        return -self._has_no_score, outcome, self.actor.total_reward, -self.forfeited


Read = tuple[TrialResult, list[ActorResult], list[Rollout]]
"""A trial, its selected seats, and the rollouts of those that a model played."""


def is_played_out(trial: TrialResult) -> bool:
    """Returns whether a trial's returns are results: not if an outage, a client or a simulated user spoilt it."""
    return not (is_stopped(trial) or is_outage(trial) or trial.end.actor in simulated_seats(trial))


async def rollouts_by_trial(client: Client, selection: Selection) -> AsyncGenerator[Read, None]:
    """Yields each selected trial with its rollouts. If it was not played out, only a seat that failed has one."""

    async def read(trial: TrialResult, actors: list[ActorResult]) -> AsyncGenerator[Read, None]:
        seats = actors if is_played_out(trial) else [actor for actor in actors if has_failed(trial, actor)]
        turns = await model_turns(selection.record(client, trial), trial, seats) if seats else {}
        yield trial, actors, [Rollout(trial, actor, turns[actor.name]) for actor in actors if turns.get(actor.name)]

    async with aclosing(read_trials(client, replace(selection, with_no_ticks=True), read)) as trials:
        async for with_rollouts in trials:
            yield with_rollouts


async def rollout_rows(client: Client, selection: Selection) -> AsyncGenerator[Row, None]:
    """Yields a row of the format `rollouts` for each rollout, and warns at the end if any lacked token ids."""
    without_ids = 0
    left_out = 0  # replies without ids, in episodes whose other replies have them
    async with aclosing(rollouts_by_trial(client, selection)) as trials:
        async for _, _, rollouts in trials:
            for rollout in rollouts:
                row = _as_row(rollout)
                yield row
                if row["sequences"] is None:
                    without_ids += 1
                else:
                    left_out += sum(reply["sequence"] is None for reply in row["replies"])
    if without_ids:
        log.warning("No token ids in %d of the episodes. vLLM gives them with extra.return_token_ids=true", without_ids)
    if left_out:
        log.warning("No token ids for %d of the replies. They are in `messages`, but in no sequence", left_out)


def _as_row(rollout: Rollout) -> Row:
    turns = rollout.turns
    layout = lay_out(turns)
    sequences, sequence_numbers = token_sequences(turns)
    tool_sets: list[list[Row]] = []
    replies = []
    for turn, place, sequence in zip(turns, layout.places, sequence_numbers, strict=True):
        tools = turn.completion.tools
        if tools and tools not in tool_sets:
            tool_sets.append(tools)
        replies.append(
            {
                "tick": turn.tick,
                "prompt_start": place.prompt_start,
                "message": place.message,
                "accepted": not turn.any_problem,
                "problem": turn.any_problem,
                "reward": turn.reward,
                "model": turn.model,
                "tool_set": tool_sets.index(tools) if tools else None,
                "repeated_as": place.repeated_as,
                "sequence": sequence,
            }
        )
    columns = origin(rollout.trial, rollout.actor)
    return {
        "reward": columns.pop("return"),
        **columns,
        "end_reason": str(rollout.trial.end.reason),
        "forfeited": rollout.forfeited,
        "feedback": rollout.actor.feedback,
        "messages": layout.messages,
        "tools": max(tool_sets, key=len, default=None),
        "replies": replies,
        "sequences": sequences or None,
        "tool_sets": tool_sets or None,
        "repeats": layout.repeats or None,
    }
