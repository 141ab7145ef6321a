"""What a field's descriptor says. protobuf 5 has only `label`, and protobuf 7 only the attributes that replaced it."""

from typing import Any

from google.protobuf.descriptor import FieldDescriptor

_HAS_ATTRIBUTES = hasattr(FieldDescriptor, "is_repeated")


def is_repeated(field: Any) -> bool:
    return bool(field.is_repeated if _HAS_ATTRIBUTES else field.label == field.LABEL_REPEATED)


def is_required(field: Any) -> bool:
    return bool(field.is_required if _HAS_ATTRIBUTES else field.label == field.LABEL_REQUIRED)
