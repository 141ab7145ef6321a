"""Models' whole episodes: a row for each, for reinforcement learning, and pairs of a better and a worse reply."""

import json
import logging
from collections import Counter, defaultdict
from collections.abc import AsyncGenerator, Iterator, Sequence
from contextlib import aclosing
from dataclasses import dataclass, replace
from statistics import fmean
from typing import Any

from trialyard.agents.conversation import Chat
from trialyard.client.client import Client, session_of
from trialyard.client.results import ActorResult, TrialResult
from trialyard.client.spending import was_stopped
from trialyard.datasets.chat import first_moves_of_fork
from trialyard.datasets.decisions import read_trials
from trialyard.datasets.model_turns import ModelTurn, model_turns
from trialyard.datasets.rows import group_of, origin
from trialyard.datasets.selection import Selection
from trialyard.evaluation.comparison import Part
from trialyard.evaluation.scores import is_outage
from trialyard.replay.replayer import Replayer
from trialyard.values import EndReason, Outcome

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
        return Part(self.trial, self.trial.actors, [self.actor]).fault is not None

    @property
    def merit(self) -> tuple[float, float, float]:
        """A forfeit comes last, though it may have earned more than a loss does."""
        points = {Outcome.WIN: 1, Outcome.LOSS: -1}
        return -self.forfeited, points.get(self.actor.outcome or Outcome.DRAW, 0), self.actor.total_reward


async def _rollouts_by_trial(
    client: Client, selection: Selection, replayer: Replayer | None = None
) -> AsyncGenerator[tuple[str, list[Rollout]], None]:
    """With each trial's id. One that an outage or a client ended has none, since its return is no result.

    With a `replayer`, a fork's first moves count whoever made them.
    """

    async def read(trial: TrialResult, actors: list[ActorResult]) -> AsyncGenerator[tuple[str, list[Rollout]], None]:
        players = [actor.name for actor in trial.actors if not actor.observer]
        is_played = trial.end.reason != EndReason.TERMINATED and not (is_outage(trial, players) or was_stopped(trial))
        turns = await model_turns(session_of(client).record(trial.id), trial, actors) if is_played else {}
        if replayer and trial.parent and is_played:
            for name, first in (await first_moves_of_fork(client, replayer, trial, actors)).items():
                turns[name] = [first, *turns.get(name, ())]
        yield trial.id, [Rollout(trial, actor, turns[actor.name]) for actor in actors if actor.name in turns]

    async with aclosing(read_trials(client, replace(selection, with_no_ticks=True), read)) as found:
        async for one in found:
            yield one


async def rollout_rows(client: Client, selection: Selection) -> AsyncGenerator[Row, None]:
    best_forfeit, worst_other, without_ids = float("-inf"), float("inf"), 0
    async with aclosing(_rollouts_by_trial(client, selection)) as trials:
        async for _, rollouts in trials:
            for rollout in rollouts:
                yield (row := _as_row(rollout))
                without_ids += row["sequences"] is None
                if rollout.forfeited:
                    best_forfeit = max(best_forfeit, row["reward"])
                else:
                    worst_other = min(worst_other, row["reward"])
    if without_ids:
        log.warning("No token ids in %d of the episodes. vLLM gives them with extra.return_token_ids=true", without_ids)
    if best_forfeit > worst_other:
        log.warning(
            "A forfeit earned %g, and a game that was played out %g, so a learner may learn to forfeit. "
            "Play with a --forfeit-reward, or use the column `forfeited`", best_forfeit, worst_other,
        )  # fmt: skip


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


async def preference_rows(
    client: Client, selection: Selection, replayer: Replayer, *, metadata: bool
) -> AsyncGenerator[Row, None]:
    """A group is held only until its last trial has been read. Forks join their parent's, whose move is a rival too."""
    group_by_id: dict[str, str] = {}
    async with aclosing(replace(selection, with_no_ticks=True).trials(client)) as listed:
        async for trial, _ in listed:
            group_by_id[trial.id] = group_by_id.get(trial.parent or "") or group_of(trial)
    groups, unread = defaultdict[str, list[Rollout]](list), Counter(group_by_id.values())
    async with aclosing(_rollouts_by_trial(client, selection, replayer)) as trials:
        async for trial_id, rollouts in trials:
            if (group := group_by_id.get(trial_id)) is None:  # it has ended since they were listed
                continue
            groups[group] += rollouts
            unread[group] -= 1
            for row in () if unread[group] else _pairs(groups.pop(group), metadata):
                yield row
    for rollouts in groups.values():
        for row in _pairs(rollouts, metadata):
            yield row


@dataclass
class _Reply:
    """One reply to a prompt, with all the rollouts in which it was given."""

    turn: ModelTurn
    rollouts: list[Rollout]

    @property
    def merit(self) -> tuple[float, ...]:
        return tuple(map(fmean, zip(*(rollout.merit for rollout in self.rollouts), strict=True)))


def _pairs(rollouts: list[Rollout], metadata: bool) -> Iterator[Row]:
    """For each prompt: the best accepted reply, and the worst that did something else and fared worse."""
    prompts = defaultdict[str, dict[str, _Reply]](dict)
    for rollout in rollouts:
        for turn in filter(lambda turn: turn.is_move, rollout.turns):
            replies = prompts[json.dumps([turn.completion.prompt, turn.completion.tools])]
            replies.setdefault(json.dumps([turn.message(), turn.is_accepted]), _Reply(turn, [])).rollouts.append(
                rollout
            )
    for replies in prompts.values():
        ranked = sorted(replies.values(), key=lambda reply: reply.merit)
        if best := next((reply for reply in reversed(ranked) if reply.turn.is_accepted), None):
            worse = (one for one in ranked if one.merit < best.merit and one.turn.effect != best.turn.effect)
            if worst := next(worse, None):
                yield _as_pair(best, worst, metadata)


def _as_pair(best: _Reply, worst: _Reply, metadata: bool) -> Row:
    completion = best.turn.completion
    row: Row = {"prompt": completion.prompt, "chosen": [best.turn.message()], "rejected": [worst.turn.message()]}
    if completion.tools:
        row["tools"] = completion.tools
    if metadata:
        row |= {"group": group_of(best.rollouts[0].trial), "tick": best.turn.tick, "seat": best.rollouts[0].actor.name}
        for side, reply in (("chosen", best), ("rejected", worst)):
            row[f"{side}_trials"] = [one.trial.id for one in reply.rollouts]
            row[f"{side}_outcomes"] = [one.actor.outcome for one in reply.rollouts]
            row[f"{side}_return"] = fmean(one.actor.total_reward for one in reply.rollouts)
    return row
