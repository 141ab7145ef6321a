"""Reads a field's descriptor in the same way with every version of protobuf.

protobuf 5 has only `label`, and protobuf 7 only the attributes that replaced it.
"""

from typing import Any

from google.protobuf.descriptor import FieldDescriptor

_HAS_ATTRIBUTES = hasattr(FieldDescriptor, "is_repeated")


def is_repeated(field: Any) -> bool:
    """Returns whether a field is a list or a map."""
    return bool(field.is_repeated if _HAS_ATTRIBUTES else field.label == field.LABEL_REPEATED)


def is_required(field: Any) -> bool:
    """Returns whether protobuf itself requires a field, as with `required` in proto2."""
    return bool(field.is_required if _HAS_ATTRIBUTES else field.label == field.LABEL_REQUIRED)
