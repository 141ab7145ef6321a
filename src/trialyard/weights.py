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
_REFERENCE = re.compile(rf"({NAME})@({LATEST}|[1-9][0-9]{{0,17}})")
_RANGE = re.compile(rf"({NAME})@([0-9]{{1,18}})\.\.({LATEST}|[0-9]{{1,18}})(?::([1-9][0-9]{{0,17}}))?")


@dataclass(frozen=True, eq=False)
class WeightsInfo:
    """One published version. As text it is `NAME@VERSION`."""

    name: str
    version: int
    sha256: str
    size: int
    properties: Mapping[str, str]
    published_at: datetime

    def __str__(self) -> str:
        return f"{self.name}@{self.version}"

    def to_json(self) -> dict[str, Any]:
        fields = {name: getattr(self, name) for name in ("name", "version", "sha256", "size", "properties")}
        return {**fields, "published_at": self.published_at.isoformat()}


@dataclass(frozen=True, eq=False)
class Weights(WeightsInfo):
    """A version with its bytes, which Trialyard never looks into."""

    data: bytes = field(repr=False)
    model: Any = field(default=None, repr=False)
    """In a seat: what the actor's `load_weights` made of them."""


def read_info(wire: pb.WeightsVersion) -> WeightsInfo:
    published_at = datetime.fromtimestamp(wire.published_at, UTC)
    return WeightsInfo(wire.name, wire.version, wire.sha256, wire.size, dict(wire.properties), published_at)


def with_data(wire: pb.WeightsVersion, data: bytes, model: Any = None) -> Weights:
    return Weights(**vars(read_info(wire)), data=data, model=model)


def reference_to(wire: pb.WeightsVersion) -> str:
    return f"{wire.name}@{wire.version}"


def is_reference(text: object) -> bool:
    return isinstance(text, str) and bool(_REFERENCE.fullmatch(text))


def read_reference(text: object) -> tuple[str, int]:
    """The name, and the version or 0 for the latest."""
    if not (found := isinstance(text, str) and _REFERENCE.fullmatch(text)):
        raise InputError(f"{text!r} names no version of some weights: write NAME@7 or NAME@{LATEST}")
    return found[1], 0 if found[2] == LATEST else int(found[2])


def is_range(text: object) -> bool:
    return isinstance(text, str) and bool(_RANGE.fullmatch(text))


def select(text: str, numbers: Sequence[int]) -> list[int]:
    """Which of a name's versions `NAME@FIRST..LAST[:STEP]` or a reference means. A range keeps both of its ends."""
    if not (found := _RANGE.fullmatch(text)):
        return [read_reference(text)[1] or numbers[-1]]
    first, last = int(found[2]), numbers[-1] if found[3] == LATEST else int(found[3])
    if not (within := [number for number in numbers if first <= number <= last]) or last > numbers[-1]:
        raise NotFoundError(f"there is no {text}; '{found[1]}' has {in_ranges(numbers)}")
    return sorted({*within[:: int(found[4] or 1)], within[-1]})


def in_ranges(numbers: Sequence[int]) -> str:
    known = set(numbers)
    firsts, lasts = ([number for number in numbers if number + step not in known] for step in (-1, 1))
    ranges = [f"{first}..{last}" if first < last else str(first) for first, last in zip(firsts, lasts, strict=True)]
    return "..., " * (len(ranges) > _MOST_NAMED) + ", ".join(ranges[-_MOST_NAMED:])


def check_weights_name(name: object) -> None:
    if not (isinstance(name, str) and re.fullmatch(NAME, name)):
        raise InputError(f"{name!r} cannot be a name of weights: use up to 100 letters, digits and _ . / -")


async def write_checked(version: pb.WeightsVersion, chunks: AsyncIterable[Any], file: IO[bytes]) -> None:
    digest = hashlib.sha256()
    async for chunk in chunks:
        digest.update(data := chunk.data)
        file.write(data)
        if file.tell() > version.size:
            break
    check_hash(version, digest.hexdigest())


def check_hash(version: pb.WeightsVersion, found: str) -> None:
    if found != version.sha256:
        raise damaged(version, "their hash is not the one that was published")


async def read_checked(version: pb.WeightsVersion, chunks: AsyncIterable[Any]) -> bytes:
    await write_checked(version, chunks, gathered := io.BytesIO())
    return gathered.getvalue()  # which makes no copy


def damaged(version: pb.WeightsVersion, why: str) -> StoreError:
    return StoreError(f"the weights {reference_to(version)} are damaged: {why}. Publish them again")
