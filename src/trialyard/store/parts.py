"""How a record's parts are compressed, and how a trial's small ones are merged.

A reader's place is the id of the last part that it has read. A merged part takes the id of the last one that it
replaces, and notes the id and length of each, so that every place stays valid.

A language model's notes repeat their history in each prompt, which would make a record quadratic in size. So the long
parts of such a trial form a chain, in which each is compressed with the ones before it as its dictionary.
"""

import struct
from collections import deque
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import Any

import zstandard

_LEVEL = 3  # lower ones miss what a frame shares with the one before
_SHORTEST_COMPRESSED = 512
_FULL_BYTES = 2**13  # a part that takes this much is left as it is, and smaller ones are merged up to it
_MOST_MERGED_BYTES = 2**22  # before compression
_MERGED = struct.Struct("<QQ")  # how far a part's id is below that of the merged one, and its length
_MOST_REMEMBERED_PARTS, _MOST_REMEMBERED_BYTES = 16, 2**21  # of a chain. Stored parts depend on these two
_LONGEST_CHAIN = 2**27  # in bytes before compression: what a reader must go through to start in the middle

# The values of the column `compressed`, beside 0 and 1.
STARTS_CHAIN, CONTINUES_CHAIN = 2, 3


class Chain:
    """What the next part of a chain is compressed with."""

    def __init__(self) -> None:
        self.length = 0
        self._latest = deque[bytes](maxlen=_MOST_REMEMBERED_PARTS)

    def compress(self, raw: bytes) -> tuple[bytes, int]:
        if self.length > _LONGEST_CHAIN:
            self._restart()
        kind = CONTINUES_CHAIN if self.length else STARTS_CHAIN
        data = zstandard.ZstdCompressor(_LEVEL, dict_data=self._dictionary(), write_checksum=True).compress(raw)
        self._remember(raw)
        return data, kind

    def decompress(self, data: bytes, kind: int) -> bytes:
        if kind == STARTS_CHAIN:
            self._restart()
        self._remember(raw := zstandard.ZstdDecompressor(dict_data=self._dictionary()).decompress(data))
        return raw

    def _restart(self) -> None:
        self.length = 0
        self._latest.clear()

    def _dictionary(self) -> zstandard.ZstdCompressionDict | None:
        content = b"".join(self._latest)
        return zstandard.ZstdCompressionDict(content, zstandard.DICT_TYPE_RAWCONTENT) if content else None

    def _remember(self, raw: bytes) -> None:
        self.length += len(raw)
        self._latest.append(raw[-_MOST_REMEMBERED_BYTES:])
        while sum(map(len, self._latest)) > _MOST_REMEMBERED_BYTES:
            self._latest.popleft()


@dataclass(slots=True)
class _Tail:
    """The small parts at the end of one record: the id, length, stored bytes and compression of each."""

    trial: int
    parts: list[tuple[int, int, bytes, bool]] = field(default_factory=list)
    length: int = 0
    stored: int = 0


class Packer:
    def __init__(self) -> None:
        self._tails: dict[int, _Tail] = {}
        self._chains: dict[int, Chain] = {}
        self._compressor = zstandard.ZstdCompressor(_LEVEL, write_checksum=True)
        self._decompressor = zstandard.ZstdDecompressor()

    def pack(
        self, records: Sequence[tuple[int, bytes]], ended: Collection[int], repetitive: Collection[int], first_id: int
    ) -> tuple[list[tuple[Any, ...]], list[tuple[int]]]:
        """Takes new parts by trial. Returns the rows to write, and the ids of the rows to delete first."""
        tails, full, rows = self._tails, list[_Tail](), dict[int, tuple[Any, ...]]()
        chained = {trial for trial, raw in records if trial in repetitive and self._is_chained(trial, raw, ended)}
        chosen = [
            trial not in chained and (len(raw) >= _SHORTEST_COMPRESSED or (trial in ended and trial not in tails))
            for trial, raw in records
        ]
        packed = iter(self._compress([raw for (_, raw), is_chosen in zip(records, chosen, strict=True) if is_chosen]))
        for number, ((trial, raw), is_compressed) in enumerate(zip(records, chosen, strict=True), first_id):
            if trial in chained:
                rows[number] = number, trial, *self._chains.setdefault(trial, Chain()).compress(raw), None
                full += [tails.pop(trial)] if trial in tails else ()
                continue
            data = next(packed) if is_compressed else raw
            rows[number] = number, trial, data, is_compressed, None
            if len(data) >= _FULL_BYTES or len(raw) >= _MOST_MERGED_BYTES:
                full += [tails.pop(trial)] if trial in tails else ()
            elif trial in tails or trial not in ended:
                tail = tails.get(trial) or tails.setdefault(trial, _Tail(trial))
                tail.parts.append((number, len(raw), bytes(data), is_compressed))
                tail.length, tail.stored = tail.length + len(raw), tail.stored + len(data)
                if tail.stored >= _FULL_BYTES or tail.length >= _MOST_MERGED_BYTES:
                    full.append(tails.pop(trial))
        for trial in ended if self._chains else ():
            self._chains.pop(trial, None)
        full += [tails.pop(trial) for trial in ended if trial in tails]
        full = [tail for tail in full if len(tail.parts) > 1 or not tail.parts[0][3]]
        replaced = [(part[0],) for tail in full for part in tail.parts if not rows.pop(part[0], None)]
        return [*rows.values(), *self._merge(full)], replaced

    def compressed_size(self, records: Collection[bytes]) -> int:
        return sum(map(len, self._compress(list(records))))

    def forget(self) -> None:
        """After a failed write. The parts that were stored stay as they are."""
        self._tails.clear()
        self._chains.clear()

    def _is_chained(self, trial: int, raw: bytes, ended: Collection[int]) -> bool:
        return len(raw) >= _SHORTEST_COMPRESSED and (trial in self._chains or trial not in ended)

    def _merge(self, tails: list[_Tail]) -> list[tuple[Any, ...]]:
        packed: Any = [data for tail in tails for _, _, data, is_compressed in tail.parts if is_compressed]
        unpacked = iter(_items(self._decompressor.multi_decompress_to_buffer(packed)) if packed else ())
        plain = []
        for tail in tails:
            last = tail.parts[-1][0]
            plain.append(b"".join([next(unpacked) if part[3] else part[2] for part in tail.parts]))
            plain.append(b"".join([_MERGED.pack(last - part[0], part[1]) for part in tail.parts]))
        both = iter(self._compress(plain))
        return [(tail.parts[-1][0], tail.trial, next(both), True, next(both)) for tail in tails]

    def _compress(self, pieces: Any) -> list[memoryview]:
        # In one call: each call gives the GIL up, and must wait for a busy event loop to hand it back.
        return _items(self._compressor.multi_compress_to_buffer(pieces)) if pieces else []


def _items(buffers: Any) -> list[memoryview]:
    return [memoryview(buffers[index]) for index in range(len(buffers))]


def unpack(number: int, data: bytes, kind: int, merged: bytes | None, after: int, chain: Chain | None) -> bytes:
    """What a row holds after the place `after`. Raises ValueError if it is damaged, or needs a chain and has none."""
    try:
        if kind in (STARTS_CHAIN, CONTINUES_CHAIN):
            if chain is None:
                raise ValueError("it is part of a chain")
            return chain.decompress(data, kind)
        record = zstandard.decompress(data) if kind else data
        pieces = _MERGED.iter_unpack(zstandard.decompress(merged)) if merged and after else ()
        return record[sum(length for below, length in pieces if number - below <= after) :]
    except (zstandard.ZstdError, struct.error, MemoryError, OverflowError) as error:  # a damaged size may be huge
        raise ValueError(str(error)) from None
