"""Pairs of a better and a worse reply to one prompt, from rollouts and from forks."""

import json
import logging
from collections import Counter, defaultdict
from collections.abc import AsyncGenerator, Iterator
from contextlib import aclosing
from dataclasses import dataclass, replace
from statistics import fmean

from trialyard.client.client import Client
from trialyard.datasets.chat import IN_OUR_WORDS, other_moves
from trialyard.datasets.model_turns import ModelTurn
from trialyard.datasets.rollouts import Rollout, Row, is_played_out, rollouts_by_trial
from trialyard.datasets.rows import group_of
from trialyard.datasets.selection import Selection
from trialyard.errors import Error, StoreError
from trialyard.replay.replayer import Replayer

log = logging.getLogger("trialyard.datasets")


async def preference_rows(
    client: Client, selection: Selection, replayer: Replayer, *, metadata: bool
) -> AsyncGenerator[Row, None]:
    """A group is held only until its last trial has been read. Forks join their parent's, whose move is a rival too."""
    group_by_id, forked_at = dict[str, str](), defaultdict[str, set[int]](set)
    async with aclosing(replace(selection, with_no_ticks=True).trials(client)) as listed:
        async for trial, _ in listed:
            group_by_id[trial.id] = group_by_id.get(trial.parent or "") or group_of(trial)
            for trial_id in (trial.id, trial.parent) if trial.parent else ():
                forked_at[trial_id].add(trial.fork_tick or 0)
    groups, unread, left_out = defaultdict[str, list[Rollout]](list), Counter(group_by_id.values()), list[str]()
    async with aclosing(rollouts_by_trial(client, selection)) as trials:
        async for trial, actors, rollouts in trials:
            if (group := group_by_id.get(trial.id)) is None:  # it has ended since they were listed
                continue
            if (ticks := forked_at.pop(trial.id, None)) and is_played_out(trial):
                try:
                    moves = await other_moves(client, replayer, trial, actors, ticks)
                except StoreError:
                    raise
                except Error as error:
                    left_out.append(str(error))
                else:
                    rollouts += [Rollout(trial, trial.actor(name), [turn]) for name, turn in moves]
            groups[group] += rollouts
            unread[group] -= 1
            for row in () if unread[group] else _pairs(groups.pop(group), metadata):
                yield row
    for rollouts in groups.values():
        for row in _pairs(rollouts, metadata):
            yield row
    if left_out:
        log.warning("In %d trials, moves that no model made are in no pair. The first: %s", len(left_out), left_out[0])


def _position(rollout: Rollout, turn: ModelTurn) -> tuple[str, int, str]:
    """A fork's first move is made in its parent's position."""
    trial = rollout.trial
    return trial.parent if trial.parent and turn.tick == trial.fork_tick else trial.id, turn.tick, rollout.actor.name


def _moves(rollouts: list[Rollout]) -> Iterator[tuple[Rollout, ModelTurn]]:
    """One that no model made takes the prompt that a model had in that position, if any, with its history."""
    moves = [(rollout, turn) for rollout in rollouts for turn in rollout.turns if turn.is_move]
    prompts = {_position(*move): move[1].completion.prompt for move in moves[::-1] if move[1].completion.form == "text"}
    forked = {(_position(one, turn), str(turn.effect)) for one, turn in moves if turn.tick == one.trial.fork_tick}
    for rollout, turn in moves:
        if turn.completion.form == IN_OUR_WORDS:
            # Forks that play the parent's move again measure it better, as they go on like their rivals.
            if turn.tick != rollout.trial.fork_tick and (_position(rollout, turn), str(turn.effect)) in forked:
                continue
            turn.completion.prompt = prompts.get(_position(rollout, turn), turn.completion.prompt)
        yield rollout, turn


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
    for rollout, turn in _moves(rollouts):
        replies = prompts[json.dumps([turn.completion.prompt, turn.completion.tools])]
        replies.setdefault(json.dumps([turn.message(), turn.is_accepted]), _Reply(turn, [])).rollouts.append(rollout)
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
