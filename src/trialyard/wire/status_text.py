"""Fits a text into a gRPC status, which travels percent-encoded in a trailer."""

from collections.abc import Iterable

# By default a peer refuses some calls whose metadata is over 8 KiB, and all whose metadata is over 16 KiB.
_MOST_BYTES = 4000
_GAP = " ... "


def status_text(text: str) -> str:
    """Returns the text, without its middle if it is too long: the cause often follows the value that it quotes."""
    text = text.encode(errors="backslashreplace").decode()  # UTF-8 cannot hold a lone surrogate
    if _count_fitting(text, _MOST_BYTES) == len(text):
        return text
    half = (_MOST_BYTES - len(_GAP)) // 2
    head = text[: _count_fitting(text, half)]
    tail = text[-_count_fitting(reversed(text), half) :]
    return head + _GAP + tail


def _count_fitting(characters: Iterable[str], room: int) -> int:
    """Counts how many of the first characters fit in so many bytes."""
    count = 0
    for character in characters:
        is_plain = " " <= character <= "~" and character != "%"
        room -= 1 if is_plain else 3 * len(character.encode())
        if room < 0:
            break
        count += 1
    return count
