"""Writes each model's whole part in a trial as one row, for reinforcement learning."""

import logging
from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing
from dataclasses import dataclass, replace
from typing import Any

from trialyard.agents.text.conversation import Chat
from trialyard.client.client import Client
from trialyard.client.results import ActorResult, TrialResult, fault_of, has_scored_failure, simulated_seats
from trialyard.client.scoring.forfeits import has_failed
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
        yield trial, actors, [Rollout(trial, actor, turns[actor.name]) for actor in actors if actor.name in turns]

    async with aclosing(read_trials(client, replace(selection, with_no_ticks=True), read)) as trials:
        async for with_rollouts in trials:
            yield with_rollouts


async def rollout_rows(client: Client, selection: Selection) -> AsyncGenerator[Row, None]:
    """Yields a row of the format `rollouts` for each rollout, and warns at the end if any lacked token ids."""
    without_ids = 0
    async with aclosing(rollouts_by_trial(client, selection)) as trials:
        async for _, _, rollouts in trials:
            for rollout in rollouts:
                row = _as_row(rollout)
                yield row
                if row["sequences"] is None:
                    without_ids += 1
    if without_ids:
        log.warning("No token ids in %d of the episodes. vLLM gives them with extra.return_token_ids=true", without_ids)


def _as_row(rollout: Rollout) -> Row:
    """Returns a rollout's row. A prompt that goes on from the last reply adds only its new messages to it."""
    messages = Chat()
    replies = []
    start = 0  # where the present conversation begins in `messages`
    earlier = None  # the last turn's prompt
    for turn in rollout.turns:
        prompt = turn.completion.prompt
        if turn.is_one_action and earlier and (repeated := _reply_after(earlier, prompt)):
            # The results that follow name the calls by the ids that they have in the history.
            for call, sent in zip(messages[-1].get("tool_calls", ()), repeated.get("tool_calls", ()), strict=False):
                call["id"] = sent["id"]
        elif _bare(prompt[: len(messages) - start]) != _bare(messages[start:]):
            start = len(messages)
        earlier = prompt
        messages += [*prompt[len(messages) - start :], turn.message(whole=True)]
        replies.append(
            {
                "tick": turn.tick,
                "prompt_start": start,
                "message": len(messages) - 1,
                "accepted": not turn.any_problem,
                "problem": turn.any_problem,
                "reward": turn.reward,
            }
        )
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


def _reply_after(earlier: Chat, prompt: Chat) -> dict[str, Any] | None:
    """Returns the reply to an earlier prompt as a later prompt repeats it, or None unless that goes on from there."""
    goes_on = prompt[: len(earlier)] == earlier and len(prompt) > len(earlier)
    return prompt[len(earlier)] if goes_on and prompt[len(earlier)]["role"] == "assistant" else None


def _bare(messages: Chat) -> Chat:
    """Returns messages without their reasoning, which is not sent again with a reply's text."""
    return [{key: value for key, value in message.items() if key != "reasoning_content"} for message in messages]


def _sequences(turns: Sequence[ModelTurn]) -> list[Row] | None:
    """Returns the turns' tokens as sequences, in the form that TRL takes, or None if any turn lacks its token ids.

    A turn goes on in the last sequence only if its prompt begins with those very tokens.
    """
    if not all(turn.completion.prompt_token_ids and turn.completion.token_ids for turn in turns):
        return None
    sequences: list[Row] = []
    for turn in turns:
        prompt = turn.completion.prompt_token_ids
        sampled = turn.completion.token_ids
        so_far = sequences[-1]["prompt_ids"] + sequences[-1]["completion_ids"] if sequences else None
        if so_far is None or prompt[: len(so_far)] != so_far:
            sequences.append(
                {"prompt_ids": prompt, "completion_ids": [], "logprobs": [], "env_mask": [], "accepted_mask": []}
            )
            so_far = prompt
        sequence = sequences[-1]
        context = prompt[len(so_far) :]  # the tokens since the last reply, which the model did not sample
        sequence["completion_ids"] += context + sampled
        sequence["env_mask"] += [0] * len(context) + [1] * len(sampled)
        sequence["accepted_mask"] += [0] * len(context) + [int(not turn.any_problem)] * len(sampled)
        logprobs = [entry.get("logprob") for entry in turn.completion.logprobs if isinstance(entry, dict)]
        are_numbers = len(logprobs) == len(sampled) and all(type(logprob) in (int, float) for logprob in logprobs)
        if are_numbers and sequence["logprobs"] is not None:
            sequence["logprobs"] += [0.0] * len(context) + logprobs
        else:  # a sequence has the log-probabilities of all its turns, or of none
            sequence["logprobs"] = None
    return sequences
