"""Compares the spaces of two actor classes."""

from typing import Any

from trialyard import pb
from trialyard.spec.spaces.json_space import space_for


def have_same_values(ours: pb.ActorClass, theirs: pb.ActorClass) -> bool:
    """Returns whether two classes' observations and actions have the same shapes and bounds."""
    return (
        _unordered(ours.observation_values) == _unordered(theirs.observation_values)
        and _unordered(ours.action_values) == _unordered(theirs.action_values)
        and _mean_the_same(ours.observation_schema, theirs.observation_schema)
        and _mean_the_same(ours.action_schema, theirs.action_schema)
    )


def _mean_the_same(ours: str, theirs: str) -> bool:
    """Compares two JSON Schemas in their simplest form, since a record may have one that was simplified less."""
    return ours == theirs or bool(ours and theirs and space_for(ours).schema() == space_for(theirs).schema())


def _unordered(space: pb.ValueSpace) -> tuple[Any, ...]:
    """Returns a space without the order of its characters, since a text travels as itself."""
    members = [_unordered(member) for member in space.members]
    return space.kind, space.low, space.high, set(space.characters), space.any_text, list(space.keys), members
