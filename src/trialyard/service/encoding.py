"""Users' text and JSON values, as the wire takes them."""

import json
from typing import Any

from trialyard.errors import ContractError


def _plain(value: Any) -> Any:
    if hasattr(value, "tolist"):  # NumPy's and PyTorch's values
        return value.tolist()
    raise TypeError(f"it holds a {type(value).__name__}")


_encode_json = json.JSONEncoder(allow_nan=False, default=_plain).encode


def to_json(value: Any, what: str) -> str:
    try:
        return _encode_json(value)
    except (TypeError, ValueError) as error:
        raise ContractError(f"{what} cannot be written as JSON: {error}") from None


def wire_text(text: object) -> str:
    """Protobuf refuses the lone surrogates that a Python string may hold."""
    return text if type(text) is str and text.isascii() else str(text).encode(errors="backslashreplace").decode()
