"""A turn in words, for people and language models."""

import json

import trialyard as ty

MOST_LISTED = 400


def is_text(space: ty.Space) -> bool:
    """Its values are strings, as in a text game."""
    return space.name == "string"


def describe_observation(turn: ty.Turn) -> str:
    """The text view, or failing that the decoded observation."""
    if turn.text is not None:
        return turn.text
    if is_text(turn.seat.observation_space):
        return str(turn.observation)
    return json.dumps(turn.seat.observation_space.to_json(turn.observation), ensure_ascii=False)


def describe_choices(turn: ty.Turn) -> str:
    """The legal actions, or failing that what an action looks like."""
    space = turn.seat.action_space
    assert space
    if not turn.legal_actions and is_text(space):
        return "An action is plain text."
    if not turn.legal_actions:
        return f"An action has this JSON Schema: {json.dumps(space.schema(), ensure_ascii=False)}"
    listed = ", ".join(space.to_text(action) for action in turn.legal_actions[:MOST_LISTED])
    more = len(turn.legal_actions) - MOST_LISTED
    return f"Legal actions: {listed}" + (f", and {more} more" if more > 0 else "")
