"""Frames bytes as a field of a protobuf message, where building the message would copy them several times."""

import functools

_LENGTH_DELIMITED = 2  # a wire type


@functools.lru_cache(maxsize=8192)
def opening(field: int, length: int) -> bytes:
    """Returns the tag and the length that come before a message, for a field whose number is below 16."""
    start = bytearray([field << 3 | _LENGTH_DELIMITED])
    while length >= 0x80:
        start.append(length & 0x7F | 0x80)
        length >>= 7
    return bytes([*start, length])
