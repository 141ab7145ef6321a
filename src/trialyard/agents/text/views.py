"""Describes a turn in words, for people and language models."""

import json
from collections.abc import Callable
from typing import Any

import trialyard as ty

MOST_LISTED = 400


def is_text(space: ty.Space) -> bool:
    """Returns whether a space's values are strings, as in a text game."""
    return space.name == "string"


def describe_observation(turn: ty.Turn) -> str:
    """Returns the turn's text view, or failing that its decoded observation as text or JSON."""
    if turn.text is not None:
        return turn.text
    if is_text(turn.seat.observation_space):
        return str(turn.observation)
    return json.dumps(turn.seat.observation_space.to_json(turn.observation), ensure_ascii=False)


def describe_choices(turn: ty.Turn, *, by_name: bool = True) -> str:
    """Describes the legal actions, or failing that what an action looks like."""
    space = turn.seat.action_space
    assert space
    if not turn.legal_actions and is_text(space):
        return "An action is plain text."
    if not turn.legal_actions:
        named = f"Actions with names: {_listed(space.names)}\n" if by_name and space.names else ""
        return f"{named}An action has this JSON Schema: {json.dumps(space.schema(), ensure_ascii=False)}"
    return f"Legal actions: {_listed(turn.legal_actions, lambda action: space.to_text(action, by_name=by_name))}"


def _listed(actions: list[Any], write: Callable[[Any], str] = str) -> str:
    """Writes actions with commas between them. Beyond MOST_LISTED, it says only how many more there are."""
    more = len(actions) - MOST_LISTED
    return ", ".join(map(write, actions[:MOST_LISTED])) + (f", and {more} more" if more > 0 else "")
