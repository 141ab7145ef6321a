"""Takes values out of JSON that a server or an agent has written, and that may have any form."""

from typing import Any

_LARGEST_NUMBER = 1e15


class MalformedBodyError(ValueError):
    """The body of a request or a reply does not have its API's form."""


def expect(value: Any, kind: type) -> Any:
    """Returns a value that has the expected type, and otherwise raises MalformedBodyError."""
    if not isinstance(value, kind):
        raise MalformedBodyError
    return value


def optional(table: dict[str, Any], name: str, kind: type) -> Any:
    """Returns a field if it has the expected type, and otherwise the empty value of that type."""
    value = table.get(name)
    return value if isinstance(value, kind) else kind()


def is_amount(value: Any) -> bool:
    """Returns whether a value is a number that could be a count or a cost."""
    return type(value) in (int, float) and 0 <= value < _LARGEST_NUMBER


def count(table: dict[str, Any], name: str) -> int:
    """Returns a count of tokens, or 0 if it is missing or makes no sense."""
    return int(table[name]) if is_amount(table.get(name)) else 0


def token_ids(value: Any) -> list[int]:
    """Returns a list of token ids, or an empty list if the value is anything else."""
    return value if isinstance(value, list) and all(type(token) is int for token in value) else []


def cost_in(usage: dict[str, Any]) -> float | None:
    """Returns what the server says that a request cost, if it says."""
    # With the user's own provider key, OpenRouter's `cost` is only its fee, so the provider's charge is added.
    # Without such a key, `upstream_inference_cost` may only repeat `cost`.
    parts = [usage.get("cost")]
    if usage.get("is_byok") is True:
        parts = [usage.get("cost") or 0, optional(usage, "cost_details", dict).get("upstream_inference_cost")]
    return sum(part or 0 for part in parts) if all(map(is_amount, parts)) else None
