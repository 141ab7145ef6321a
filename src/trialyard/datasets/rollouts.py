"""Models' whole episodes: a row for each, for reinforcement learning."""

import logging
from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing
from dataclasses import dataclass, replace
from typing import Any

from trialyard.agents.text.conversation import Chat
from trialyard.client.client import Client
from trialyard.client.results import ActorResult, TrialResult, fault_of
from trialyard.client.scoring.tries import is_outage, is_stopped
from trialyard.datasets.model_turns import ModelTurn, model_turns
from trialyard.datasets.reading import read_trials
from trialyard.datasets.rows import origin
from trialyard.datasets.selection import Selection
from trialyard.values import Outcome

log = logging.getLogger("trialyard.datasets")

Row = dict[str, Any]


@dataclass
class Rollout:
    trial: TrialResult
    actor: ActorResult
    turns: list[ModelTurn]

    @property
    def forfeited(self) -> bool:
        """Or ended by another fault of its own."""
        return fault_of(self.trial, self.actor) is not None

    @property
    def merit(self) -> tuple[float, float, float]:
        """A forfeit comes last, though it may have earned more than a loss does."""
        points = {Outcome.WIN: 1, Outcome.LOSS: -1}
        return -self.forfeited, points.get(self.actor.outcome or Outcome.DRAW, 0), self.actor.total_reward


Read = tuple[TrialResult, list[ActorResult], list[Rollout]]


def is_played_out(trial: TrialResult) -> bool:
    """The return of one that an outage or a client ended is no result."""
    return not (is_stopped(trial) or is_outage(trial))


async def rollouts_by_trial(client: Client, selection: Selection) -> AsyncGenerator[Read, None]:
    async def read(trial: TrialResult, actors: list[ActorResult]) -> AsyncGenerator[Read, None]:
        turns = await model_turns(selection.record(client, trial), trial, actors) if is_played_out(trial) else {}
        yield trial, actors, [Rollout(trial, actor, turns[actor.name]) for actor in actors if actor.name in turns]

    async with aclosing(read_trials(client, replace(selection, with_no_ticks=True), read)) as found:
        async for one in found:
            yield one


async def rollout_rows(client: Client, selection: Selection) -> AsyncGenerator[Row, None]:
    without_ids = 0
    async with aclosing(rollouts_by_trial(client, selection)) as trials:
        async for _, _, rollouts in trials:
            for rollout in rollouts:
                yield (row := _as_row(rollout))
                without_ids += row["sequences"] is None
    if without_ids:
        log.warning("No token ids in %d of the episodes. vLLM gives them with extra.return_token_ids=true", without_ids)


def _as_row(rollout: Rollout) -> Row:
    messages, start, replies = Chat(), 0, []
    for turn in rollout.turns:
        prompt = turn.completion.prompt
        if _bare(prompt[: len(messages) - start]) != _bare(messages[start:]):
            start = len(messages)
        messages += [*prompt[len(messages) - start :], turn.message(whole=True)]
        about = {"accepted": not turn.any_problem, "problem": turn.any_problem, "reward": turn.reward}
        replies.append({"tick": turn.tick, "prompt_start": start, "message": len(messages) - 1, **about})
    columns = origin(rollout.trial, rollout.actor)
    return {
        "reward": columns.pop("return"),
        **columns,
        "end_reason": str(rollout.trial.end.reason),
        "forfeited": rollout.forfeited,
        "feedback": rollout.actor.feedback,
        "messages": messages,
        "tools": max((turn.completion.tools for turn in rollout.turns), key=len) or None,
        "replies": replies,
        "sequences": _sequences(rollout.turns),
    }


def _bare(messages: Chat) -> Chat:
    """Reasoning is not sent again with a reply's text."""
    return [{key: value for key, value in message.items() if key != "reasoning_content"} for message in messages]


def _sequences(turns: Sequence[ModelTurn]) -> list[Row] | None:
    """A turn goes on in the last sequence only if its prompt begins with those very tokens."""
    if not all(turn.completion.prompt_token_ids and turn.completion.token_ids for turn in turns):
        return None
    sequences: list[Row] = []
    for turn in turns:
        prompt, sampled = turn.completion.prompt_token_ids, turn.completion.token_ids
        so_far = sequences[-1]["prompt_ids"] + sequences[-1]["completion_ids"] if sequences else None
        if so_far is None or prompt[: len(so_far)] != so_far:
            sequences.append(
                {"prompt_ids": prompt, "completion_ids": [], "logprobs": [], "env_mask": [], "accepted_mask": []}
            )
            so_far = prompt
        sequence, context = sequences[-1], prompt[len(so_far) :]
        sequence["completion_ids"] += context + sampled
        sequence["env_mask"] += [0] * len(context) + [1] * len(sampled)
        sequence["accepted_mask"] += [0] * len(context) + [int(not turn.any_problem)] * len(sampled)
        logprobs = [one.get("logprob") for one in turn.completion.logprobs if isinstance(one, dict)]
        are_numbers = len(logprobs) == len(sampled) and all(type(one) in (int, float) for one in logprobs)
        is_whole = sequence["logprobs"] is not None and are_numbers
        sequence["logprobs"] = sequence["logprobs"] + [0.0] * len(context) + logprobs if is_whole else None
    return sequences
