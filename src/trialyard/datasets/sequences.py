"""Joins the tokens of a seat's turns into sequences, in the form that TRL takes."""

import hashlib
from array import array
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from trialyard.datasets.turns import ModelTurn

Row = dict[str, Any]


@dataclass(eq=False)
class _End:
    """The end of a sequence, from which a later prompt may go on."""

    number: int
    model: str
    length: int
    digest: bytes
    """A digest of all its tokens, so that a prompt is read once, however many sequences there are."""


def token_sequences(turns: Sequence[ModelTurn]) -> tuple[list[Row], list[int | None]]:
    """Returns the sequences, and for each turn the number of the one that has its tokens, or None.

    A turn goes on in an earlier sequence only if its prompt begins with those very tokens. An agent may ask several
    servers, so its turns without token ids are left out. Any other seat has the sequences of all its turns, or none.
    """
    numbers: list[int | None] = [None] * len(turns)
    tokens = list(map(_has_tokens, turns))
    if not all(has_tokens or turn.is_agents_own for turn, has_tokens in zip(turns, tokens, strict=True)):
        return [], numbers
    sequences: list[Row] = []
    ends: list[_End] = []
    for place, turn in enumerate(turns):
        if not tokens[place]:
            continue
        prompt = turn.completion.prompt_token_ids
        packed = array("q", prompt + turn.completion.token_ids)
        end = _continued([end for end in ends if end.model == turn.model and end.length <= len(prompt)], packed)
        if end is None:
            end = _End(len(sequences), turn.model, len(prompt), b"")
            ends.append(end)
            sequences.append(
                {"prompt_ids": prompt, "completion_ids": [], "logprobs": [], "env_mask": [], "accepted_mask": []}
            )
        _extend(sequences[end.number], prompt[end.length :], turn)
        end.length = len(packed)
        end.digest = hashlib.sha256(packed).digest()
        numbers[place] = end.number
    return sequences, numbers


def _has_tokens(turn: ModelTurn) -> bool:
    """Returns whether a turn has the ids of its prompt and of its reply, and they are such as a tensor can hold."""
    both = turn.completion.prompt_token_ids, turn.completion.token_ids
    return all(ids and min(ids) >= -(2**63) and max(ids) < 2**63 for ids in both)


def _continued(ends: list[_End], tokens: "array[int]") -> _End | None:
    """Returns the end of the longest sequence that these tokens begin with, or None."""
    longest = None
    so_far = hashlib.sha256()
    read = 0
    for end in sorted(ends, key=lambda end: end.length):
        so_far.update(tokens[read : end.length])
        read = end.length
        if so_far.digest() == end.digest:
            longest = end
    return longest


def _extend(sequence: Row, context: list[int], turn: ModelTurn) -> None:
    """Adds a reply's tokens to a sequence, after the `context` since the last reply, which the model did not sample."""
    sampled = turn.completion.token_ids
    sequence["completion_ids"] += context + sampled
    sequence["env_mask"] += [0] * len(context) + [1] * len(sampled)
    sequence["accepted_mask"] += [0] * len(context) + [int(not turn.any_problem)] * len(sampled)
    logprobs = [entry.get("logprob") for entry in turn.completion.logprobs if isinstance(entry, dict)]
    are_numbers = len(logprobs) == len(sampled) and all(type(logprob) in (int, float) for logprob in logprobs)
    if are_numbers and sequence["logprobs"] is not None:
        sequence["logprobs"] += [0.0] * len(context) + logprobs
    else:  # a sequence has the log-probabilities of all its turns, or of none
        sequence["logprobs"] = None
