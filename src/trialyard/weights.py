"""Versioned weights: how they are named, what is known of one version, and how its bytes are checked."""

import hashlib
import io
import re
from collections.abc import AsyncIterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import IO, Any

from trialyard import pb
from trialyard.errors import InputError, NotFoundError, StoreError

CHUNK_BYTES = 2**20
LATEST = "latest"
_MOST_NAMED = 20
NAME = r"\w[\w./-]{0,99}"
# NAME@7 or NAME@latest
_REFERENCE = re.compile(rf"({NAME})@({LATEST}|[1-9][0-9]{{0,17}})")
# NAME@FIRST..LAST or NAME@FIRST..LAST:STEP, where LAST may be "latest"
_RANGE = re.compile(rf"({NAME})@([0-9]{{1,18}})\.\.({LATEST}|[0-9]{{1,18}})(?::([1-9][0-9]{{0,17}}))?")


@dataclass(frozen=True, eq=False)
class WeightsInfo:
    """A description of one published version of some weights, without its bytes. As text it is `NAME@VERSION`.

    Attributes:
        name: The name that the weights were published under.
        version: The version's number. Numbers count up from 1, and are never used again.
        sha256: The hash of the bytes, in hexadecimal.
        size: The number of bytes.
        properties: The properties that it was published with, as text.
        published_at: When it was published, in UTC.
    """

    name: str
    version: int
    sha256: str
    size: int
    properties: Mapping[str, str]
    published_at: datetime

    def __str__(self) -> str:
        return f"{self.name}@{self.version}"

    def to_json(self) -> dict[str, Any]:
        """Returns the description as a dictionary of JSON values, with the time in ISO 8601."""
        return {
            "name": self.name,
            "version": self.version,
            "sha256": self.sha256,
            "size": self.size,
            "properties": self.properties,
            "published_at": self.published_at.isoformat(),
        }


@dataclass(frozen=True, eq=False)
class Weights(WeightsInfo):
    """A published version of some weights with its bytes, which Trialyard never looks into.

    It also has the attributes of a `WeightsInfo`: `name`, `version`, `sha256`, `size`, `properties` and `published_at`.

    Attributes:
        data: The bytes that were published.
        model: In `seat.weights`, what the actor's `load_weights` made of the bytes. Otherwise None.
    """

    data: bytes = field(repr=False)
    model: Any = field(default=None, repr=False)


def read_info(wire: pb.WeightsVersion) -> WeightsInfo:
    """Converts a version's description from its wire form."""
    return WeightsInfo(
        name=wire.name,
        version=wire.version,
        sha256=wire.sha256,
        size=wire.size,
        properties=dict(wire.properties),
        published_at=datetime.fromtimestamp(wire.published_at, UTC),
    )


def with_data(wire: pb.WeightsVersion, data: bytes, model: Any = None) -> Weights:
    """Returns the `Weights` that join a version's description with its bytes and the model made of them."""
    return Weights(**vars(read_info(wire)), data=data, model=model)


def reference_to(wire: pb.WeightsVersion) -> str:
    """Returns the reference that names a version, such as `policy@7`."""
    return f"{wire.name}@{wire.version}"


def is_reference(text: object) -> bool:
    """Returns whether a value is a text of the form `NAME@7` or `NAME@latest`."""
    return isinstance(text, str) and bool(_REFERENCE.fullmatch(text))


def read_reference(text: object) -> tuple[str, int]:
    """Returns a reference's name, and its version or 0 for the latest. Raises InputError if it is no reference."""
    match = _REFERENCE.fullmatch(text) if isinstance(text, str) else None
    if not match:
        raise InputError(f"{text!r} names no version of some weights: write NAME@7 or NAME@{LATEST}")
    name, version = match.groups()
    return name, 0 if version == LATEST else int(version)


def is_range(text: object) -> bool:
    """Returns whether a value is a text of the form `NAME@FIRST..LAST[:STEP]`."""
    return isinstance(text, str) and bool(_RANGE.fullmatch(text))


def select(text: str, numbers: Sequence[int]) -> list[int]:
    """Returns the versions that a reference or a range `NAME@FIRST..LAST[:STEP]` means.

    `numbers` are the name's versions, in order. A range keeps both of its ends, whatever its step.
    """
    match = _RANGE.fullmatch(text)
    if not match:
        _, version = read_reference(text)
        return [version or numbers[-1]]
    name, first_text, last_text, step_text = match.groups()
    first = int(first_text)
    last = numbers[-1] if last_text == LATEST else int(last_text)
    within = [number for number in numbers if first <= number <= last]
    if not within or last > numbers[-1]:
        raise NotFoundError(f"there is no {text}; '{name}' has {in_ranges(numbers)}")
    step = int(step_text or 1)
    return sorted({*within[::step], within[-1]})


def in_ranges(numbers: Sequence[int]) -> str:
    """Writes sorted version numbers briefly, as in "1..5, 8". Of a long list, it writes only the last ranges."""
    known = set(numbers)
    firsts = [number for number in numbers if number - 1 not in known]
    lasts = [number for number in numbers if number + 1 not in known]
    ranges = [f"{first}..{last}" if first < last else str(first) for first, last in zip(firsts, lasts, strict=True)]
    if len(ranges) > _MOST_NAMED:
        ranges = ["...", *ranges[-_MOST_NAMED:]]
    return ", ".join(ranges)


def check_weights_name(name: object) -> None:
    """Raises InputError unless weights can be published under this name."""
    if not (isinstance(name, str) and re.fullmatch(NAME, name)):
        raise InputError(f"{name!r} cannot be a name of weights: use up to 100 letters, digits and _ . / -")


async def write_checked(version: pb.WeightsVersion, chunks: AsyncIterable[Any], file: IO[bytes]) -> None:
    """Writes a version's chunks to a file, and raises StoreError if they do not have the published hash."""
    digest = hashlib.sha256()
    async for chunk in chunks:
        data = chunk.data
        digest.update(data)
        file.write(data)
        if file.tell() > version.size:  # the hash cannot match now, and the sender might never stop
            break
    check_hash(version, digest.hexdigest())


def check_hash(version: pb.WeightsVersion, found: str) -> None:
    """Raises StoreError unless the hash that was `found` is the one that the version was published with."""
    if found != version.sha256:
        raise damaged(version, "their hash is not the one that was published")


async def read_checked(version: pb.WeightsVersion, chunks: AsyncIterable[Any]) -> bytes:
    """Returns a version's chunks joined, or raises StoreError if they do not have the published hash."""
    gathered = io.BytesIO()
    await write_checked(version, chunks, gathered)
    return gathered.getvalue()  # which makes no copy


def damaged(version: pb.WeightsVersion, why: str) -> StoreError:
    """Returns the error that says a version is damaged, and how to mend it."""
    return StoreError(f"the weights {reference_to(version)} are damaged: {why}. Publish them again")
