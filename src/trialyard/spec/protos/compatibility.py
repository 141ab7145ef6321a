"""Whether two specs mean the same messages. Comments, file names and the order of fields do not count."""

from typing import Any

from google.protobuf.descriptor import FieldDescriptor

from trialyard.spec.protos.fields import is_repeated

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


def _declaration(field: Any) -> str:
    if field is None:
        return "nothing"
    kind = field.message_type.full_name if field.message_type else _TYPE_NAMES[field.type]
    if field.enum_type:
        values = sorted((value.number, value.name) for value in field.enum_type.values)
        kind = f"{field.enum_type.full_name} ({', '.join(f'{name} = {number}' for number, name in values)})"
    return f"'{'repeated ' if is_repeated(field) else ''}{kind} {field.name}'"
