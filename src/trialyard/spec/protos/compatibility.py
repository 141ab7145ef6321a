"""Tells whether two specs mean the same messages. Comments, file names and the order of fields do not count."""

from typing import Any

from google.protobuf.descriptor import FieldDescriptor

from trialyard.spec.protos.fields import is_repeated

_TYPE_NAMES = {
    getattr(FieldDescriptor, name): name.removeprefix("TYPE_").lower()
    for name in dir(FieldDescriptor)
    if name.startswith("TYPE_")
}


def difference(ours: Any, theirs: Any, seen: set[str] | None = None) -> str | None:
    """Describes the first way in which two message descriptors differ, ours first, or returns None.

    `seen` has the messages that have been reached already, since a message may contain itself.
    """
    if ours.full_name != theirs.full_name:
        return f"{ours.full_name} against {theirs.full_name}"
    seen = set() if seen is None else seen
    if ours.full_name in seen:
        return None
    seen.add(ours.full_name)
    for number in sorted({*ours.fields_by_number, *theirs.fields_by_number}):
        our_field = ours.fields_by_number.get(number)
        their_field = theirs.fields_by_number.get(number)
        if _declaration(our_field) != _declaration(their_field):
            return (
                f"field {number} of {ours.full_name} is {_declaration(our_field)} against {_declaration(their_field)}"
            )
        if not our_field.message_type:
            continue
        if nested := difference(our_field.message_type, their_field.message_type, seen):
            return nested
    return None


def _declaration(field: Any) -> str:
    """Returns a field as a .proto file would declare it, with an enum's values. Fields are compared by this."""
    if field is None:
        return "nothing"
    kind = field.message_type.full_name if field.message_type else _TYPE_NAMES[field.type]
    if field.enum_type:
        values = sorted((value.number, value.name) for value in field.enum_type.values)
        kind = f"{field.enum_type.full_name} ({', '.join(f'{name} = {number}' for number, name in values)})"
    return f"'{'repeated ' if is_repeated(field) else ''}{kind} {field.name}'"
