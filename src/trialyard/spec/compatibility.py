"""Whether two specs mean the same messages. Comments, file names and the order of fields do not count."""

from typing import Any

from google.protobuf.descriptor import FieldDescriptor

from trialyard import pb
from trialyard.spec.fields import is_repeated
from trialyard.spec.json_space import space_for

_TYPE_NAMES = {getattr(FieldDescriptor, n): n[5:].lower() for n in dir(FieldDescriptor) if n.startswith("TYPE_")}


def difference(ours: Any, theirs: Any, seen: set[str] | None = None) -> str | None:
    """The first way in which two message descriptors differ, ours first."""
    if ours.full_name != theirs.full_name:
        return f"{ours.full_name} against {theirs.full_name}"
    seen = set() if seen is None else seen
    if ours.full_name in seen:
        return None
    seen.add(ours.full_name)
    for number in sorted({*ours.fields_by_number, *theirs.fields_by_number}):
        our_field, their_field = ours.fields_by_number.get(number), theirs.fields_by_number.get(number)
        if _declaration(our_field) != _declaration(their_field):
            return (
                f"field {number} of {ours.full_name} is {_declaration(our_field)} against {_declaration(their_field)}"
            )
        if our_field.message_type and (found := difference(our_field.message_type, their_field.message_type, seen)):
            return found
    return None


def have_same_values(ours: pb.ActorClass, theirs: pb.ActorClass) -> bool:
    """Says whether two classes' observations and actions have the same shapes and bounds."""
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
    return space.kind, space.low, space.high, set(space.characters), list(space.keys), members


def _declaration(field: Any) -> str:
    if field is None:
        return "nothing"
    kind = field.message_type.full_name if field.message_type else _TYPE_NAMES[field.type]
    if field.enum_type:
        values = sorted((value.number, value.name) for value in field.enum_type.values)
        kind = f"{field.enum_type.full_name} ({', '.join(f'{name} = {number}' for number, name in values)})"
    return f"'{'repeated ' if is_repeated(field) else ''}{kind} {field.name}'"
