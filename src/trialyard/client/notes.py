"""Tells apart the notes that are recorded of an agent that makes its own requests. Any actor may write any note."""

from typing import Any

from trialyard.client.history import Note, Tick, recorded_of

_PACKED = "packed_replies"
_STANDARD_ERROR = "stderr"


def is_gateway_note(note: Any) -> bool:
    """Returns whether a note is that of one call through the gateway, with each of its tries."""
    if not (isinstance(note, dict) and "model" in note):
        return False
    lists: list[Any] = [note.get("failed_requests", []), note.get("requests")]
    if not (all(isinstance(tries, list) for tries in lists) and any(lists)):
        return False
    return all(isinstance(one, dict) and one.get("form") == "gateway" for tries in lists for one in tries)


def is_harness_note(note: Any) -> bool:
    """Returns whether a note is that of a harness's answer. Its calls have notes of their own."""
    return isinstance(note, dict) and note.keys() >= {"model", "harness"} and note.get("requests") == []


def readable(note: Any) -> Any:
    """Returns a note without the packed replies from which a harness is restored."""
    return {key: value for key, value in note.items() if key != _PACKED} if is_harness_note(note) else note


def calls_by_attempt(tick: Tick) -> dict[str, dict[int, list[dict[str, Any]]]]:
    """Returns the notes of a tick's calls through the gateway, by seat and by the answers that it had given before."""
    calls: dict[str, dict[int, list[dict[str, Any]]]] = {}
    for other, attempt in zip(tick.other_notes, recorded_of(tick).attempts_of_notes(), strict=True):
        if is_gateway_note(other.note):
            calls.setdefault(other.actor, {}).setdefault(attempt, []).append(other.note)
    return calls


def standard_errors(tick: Tick) -> dict[str, str]:
    """Returns all that each seat's program wrote to its standard error during a tick. A note may end within a word."""
    pieces: dict[str, list[str]] = {}
    for other in tick.other_notes:
        if _is_standard_error(other.note):
            pieces.setdefault(other.actor, []).append(other.note[_STANDARD_ERROR])
    return {name: "".join(texts) for name, texts in pieces.items()}


def remaining_notes(tick: Tick) -> list[Note]:
    """Returns the notes that came with no answer, other than the gateway's and those of a standard error."""
    return [other for other in tick.other_notes if not (is_gateway_note(other.note) or _is_standard_error(other.note))]


def _is_standard_error(note: Any) -> bool:
    return isinstance(note, dict) and len(note) == 1 and isinstance(note.get(_STANDARD_ERROR), str)
