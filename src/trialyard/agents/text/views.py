"""Describes a turn in words, for people and language models."""

import json
from collections.abc import Callable
from typing import Any

import trialyard as ty

MOST_LISTED = 400


def is_text(space: ty.Space) -> bool:
    """Returns whether a space's values are strings, as in a text game."""
    return space.name == "string"


def tools_of(seat: ty.Seat) -> list[dict[str, Any]] | None:
    """Returns the tools of a seat that holds a conversation, or None for a seat of any other kind."""
    return seat.action_space.tools if seat.action_space else None


def is_simulated(seat: ty.Seat) -> bool:
    """Returns whether a seat is part of the task, as a simulated user is."""
    return seat.spec.actor_classes[seat.actor_class].simulated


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
    if space.tools is not None:
        return _describe_calls(space.tools)
    if not turn.legal_actions and is_text(space):
        return "An action is plain text."
    if not turn.legal_actions:
        named = f"Actions with names: {_listed(space.names)}\n" if by_name and space.names else ""
        return f"{named}An action has this JSON Schema: {json.dumps(space.schema(), ensure_ascii=False)}"
    return f"Legal actions: {_listed(turn.legal_actions, lambda action: space.to_text(action, by_name=by_name))}"


def _describe_calls(tools: list[dict[str, Any]]) -> str:
    """Tells a person what may be typed in a conversation."""
    if not tools:
        return "Reply in plain text."
    lines = ['Reply in plain text, or call a tool, as in name(argument="value"):']
    for tool in tools:
        arguments = tool["parameters"].get("properties", {})
        listed = ", ".join(f"{name}: {_type_in_words(schema)}" for name, schema in arguments.items())
        summary = tool["description"].partition("\n\n")[0]
        lines.append(f"  {tool['name']}({listed})  {' '.join(summary.split())}".rstrip())
    return "\n".join(lines)


def _type_in_words(schema: Any) -> str:
    if not isinstance(schema, dict):
        return "any"
    if "enum" in schema:
        return " | ".join(json.dumps(value, ensure_ascii=False) for value in schema["enum"])
    if "anyOf" in schema:
        return " | ".join(map(_type_in_words, schema["anyOf"]))
    return str(schema.get("type", "JSON"))


def _listed(actions: list[Any], write: Callable[[Any], str] = str) -> str:
    """Writes actions with commas between them. Beyond MOST_LISTED, it says only how many more there are."""
    more = len(actions) - MOST_LISTED
    return ", ".join(map(write, actions[:MOST_LISTED])) + (f", and {more} more" if more > 0 else "")
