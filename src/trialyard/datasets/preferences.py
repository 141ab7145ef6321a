"""Finds pairs of a better and a worse reply to one prompt, in rollouts and in forks."""

import hashlib
import json
import logging
from collections import Counter, defaultdict
from collections.abc import AsyncGenerator, Iterator
from contextlib import aclosing
from dataclasses import dataclass, replace
from statistics import fmean
from typing import Any

from trialyard.agents.backends.completion import GATEWAY
from trialyard.agents.text.conversation import Chat
from trialyard.client.client import Client
from trialyard.datasets.chat import IN_OUR_WORDS, other_moves
from trialyard.datasets.histories import gist
from trialyard.datasets.rollouts import Rollout, Row, is_played_out, rollouts_by_trial
from trialyard.datasets.rows import group_of
from trialyard.datasets.selection import Selection
from trialyard.datasets.turns import ModelTurn
from trialyard.errors import Error, StoreError
from trialyard.replay.replayer import Replayer

log = logging.getLogger("trialyard.datasets")


async def preference_rows(
    client: Client, selection: Selection, replayer: Replayer, *, metadata: bool
) -> AsyncGenerator[Row, None]:
    """Yields a row for each pair of replies, which are compared within each group of trials.

    A fork joins its parent's group, since the parent's move is a rival of the fork's. A group is held in memory only
    until its last trial has been read.
    """
    group_by_id, forked_at = await _list_groups(client, selection)
    groups = defaultdict[str, list[Rollout]](list)
    unread = Counter(group_by_id.values())  # the number of trials that each group still waits for
    left_out: list[str] = []
    async with aclosing(rollouts_by_trial(client, selection)) as trials:
        async for trial, actors, rollouts in trials:
            group = group_by_id.get(trial.id)
            if group is None:  # the trial has ended since they were listed
                continue
            ticks = forked_at.pop(trial.id, None)
            if ticks and is_played_out(trial):
                try:
                    moves = await other_moves(client, replayer, trial, actors, ticks=ticks)
                except StoreError:
                    raise
                except Error as error:  # as when the trial cannot be replayed for its text views
                    left_out.append(str(error))
                else:
                    rollouts += [Rollout(trial, trial.actor(name), [turn]) for name, turn in moves]
            groups[group] += rollouts
            unread[group] -= 1
            if not unread[group]:
                for row in _pairs(groups.pop(group), metadata):
                    yield row
    for rollouts in groups.values():  # these waited for a trial that never came, such as a damaged one
        for row in _pairs(rollouts, metadata):
            yield row
    if left_out:
        log.warning("In %d trials, moves that no model made are in no pair. The first: %s", len(left_out), left_out[0])


async def _list_groups(client: Client, selection: Selection) -> tuple[dict[str, str], dict[str, set[int]]]:
    """Returns each trial's group, and the ticks at which each trial forks or was forked, both by the trial's id."""
    group_by_id: dict[str, str] = {}
    forked_at = defaultdict[str, set[int]](set)
    async with aclosing(replace(selection, with_no_ticks=True).trials(client)) as listed:
        async for trial, _ in listed:
            group_by_id[trial.id] = group_by_id.get(trial.parent or "") or group_of(trial)
            if trial.parent:
                forked_at[trial.id].add(trial.fork_tick or 0)
                forked_at[trial.parent].add(trial.fork_tick or 0)
    return group_by_id, forked_at


def _position(rollout: Rollout, turn: ModelTurn) -> tuple[str, int, str]:
    """Returns the trial, tick and seat at which a move was made. A fork's first move is made in its parent."""
    trial = rollout.trial
    trial_id = trial.parent if trial.parent and turn.tick == trial.fork_tick else trial.id
    return trial_id, turn.tick, rollout.actor.name


def _moves(rollouts: list[Rollout]) -> Iterator[tuple[Rollout, ModelTurn]]:
    """Yields the moves to compare, and all of an agent's own calls, each with its rollout.

    A move that no model made takes the prompt that a model had in that position, if any did, with its history.
    """
    moves = [(rollout, turn) for rollout in rollouts for turn in rollout.turns if turn.is_move or turn.is_agents_own]
    asked: dict[tuple[str, int, str], ModelTurn] = {}  # a model's first move in each position
    forked = set()  # the position and effect of each fork's first move
    for rollout, turn in moves:
        if turn.takes_our_words:
            asked.setdefault(_position(rollout, turn), turn)
        if turn.tick == rollout.trial.fork_tick:
            forked.add((_position(rollout, turn), str(turn.effect)))
    for rollout, turn in moves:
        if turn.completion.form == IN_OUR_WORDS:
            position = _position(rollout, turn)
            # Forks that play the parent's move again measure it better, as they go on like their rivals.
            if turn.tick != rollout.trial.fork_tick and (position, str(turn.effect)) in forked:
                continue
            request = asked.get(position, turn).completion
            turn.completion.prompt = request.prompt
            if request.form == GATEWAY:  # an agent describes the game's tools in its own way, and may have others
                turn.completion.tools = request.tools
        yield rollout, turn


@dataclass
class _Reply:
    """A reply to a prompt, with all the rollouts in which it was given."""

    turn: ModelTurn
    rollouts: list[Rollout]

    @property
    def merit(self) -> tuple[float, ...]:
        """The mean of each part of its rollouts' merits."""
        merits = [rollout.merit for rollout in self.rollouts]
        return tuple(fmean(part) for part in zip(*merits, strict=True))


def _pairs(rollouts: list[Rollout], metadata: bool) -> Iterator[Row]:
    """Yields a row for each prompt: the best accepted reply, and the worst that did something else and fared worse."""
    by_prompt = defaultdict[bytes, dict[str, _Reply]](dict)
    for rollout, turn in _moves(rollouts):
        request = json.dumps([_in_words(turn.completion.prompt), turn.completion.tools])
        replies = by_prompt[hashlib.sha256(request.encode()).digest()]  # a long game's prompts would fill the memory
        reply = replies.setdefault(json.dumps([turn.message(), turn.is_accepted]), _Reply(turn, []))
        reply.rollouts.append(rollout)
    for replies in by_prompt.values():
        ranked = sorted(replies.values(), key=lambda reply: reply.merit)  # the worst first
        accepted = [reply for reply in ranked if reply.turn.is_accepted]
        if not accepted:
            continue
        best = accepted[-1]
        for rival in ranked:
            if rival.merit < best.merit and _differ(rival.turn, best.turn):
                yield _as_pair(best, rival, metadata)
                break


def _differ(one: ModelTurn, other: ModelTurn) -> bool:
    """Returns whether two replies did different things. Unless both made moves, all that they did is what they say."""
    if one.is_move and other.is_move:
        return bool(one.effect != other.effect)
    return gist(one.message()) != gist(other.message())


def _in_words(prompt: Chat) -> list[Any]:
    """Returns what a prompt says, without the ids and signatures that a server makes anew for each call."""
    return [
        [
            message["role"],
            message["content"],
            message.get("reasoning_content"),
            [call["function"] for call in message.get("tool_calls", ())],
        ]
        for message in prompt
    ]


def _as_pair(best: _Reply, worst: _Reply, metadata: bool) -> Row:
    completion = best.turn.completion
    row: Row = {"prompt": completion.prompt, "chosen": [best.turn.message()], "rejected": [worst.turn.message()]}
    if completion.tools:
        row["tools"] = completion.tools
    if metadata:
        row |= {"group": group_of(best.rollouts[0].trial), "tick": best.turn.tick, "seat": best.rollouts[0].actor.name}
        for side, reply in (("chosen", best), ("rejected", worst)):
            row[f"{side}_trials"] = [rollout.trial.id for rollout in reply.rollouts]
            row[f"{side}_outcomes"] = [rollout.actor.outcome for rollout in reply.rollouts]
            row[f"{side}_return"] = fmean(rollout.actor.total_reward for rollout in reply.rollouts)
    return row
