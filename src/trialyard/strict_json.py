"""JSON that any parser reads."""

import json
import re

_STRING_OR_NOT_FINITE = re.compile(r'"(?:[^"\\]|\\.)*"|(NaN|-?Infinity)')
_encode_finite = json.JSONEncoder(allow_nan=False).encode  # `dumps` would make an encoder for each call


def strict_json(value: object) -> str:
    """JSON has no infinity or NaN, so they are written as strings, as protobuf's JSON does."""
    try:
        return _encode_finite(value)
    except ValueError:
        return _STRING_OR_NOT_FINITE.sub(lambda found: f'"{found[1]}"' if found[1] else found[0], json.dumps(value))
