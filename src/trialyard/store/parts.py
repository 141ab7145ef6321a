"""Compresses a record's parts, and merges a trial's small ones. A part is the entries that were committed together.

A reader's place is the id of the last part that it has read. A merged part takes the id of the last one that it
replaces, and notes the id and length of each, so that every place stays valid.

A language model's notes repeat their history in each prompt, which would make a record quadratic in size. So the long
parts of such a trial form a chain, in which each is compressed with the ones before it as its dictionary.
"""

import struct
from collections import deque
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from itertools import compress
from typing import Any

import zstandard

_LEVEL = 3  # lower ones miss what a frame shares with the one before
_SHORTEST_COMPRESSED = 512
_SHORTEST_WHOLE_COMPRESSED = 1024  # a shorter record would save less than its trial's row takes, and cost as much time
_FULL_BYTES = 2**13  # a part that takes this much is left as it is, and smaller ones are merged up to it
_MOST_MERGED_BYTES = 2**22  # before compression
_MERGED = struct.Struct("<QQ")  # how far a part's id is below that of the merged one, and its length
# The size of a chain's dictionary. Stored parts can be read only with these same two values.
_MOST_REMEMBERED_PARTS = 16
_MOST_REMEMBERED_BYTES = 2**21
_LONGEST_CHAIN = 2**27  # in bytes before compression: what a reader must go through to start in the middle

# The values of the column `compressed`, beside 0 for a plain part and 1 for one that is compressed by itself.
STARTS_CHAIN = 2
CONTINUES_CHAIN = 3


class Chain:
    """Compresses or decompresses one trial's chained parts, in order, with the latest ones as the dictionary."""

    def __init__(self) -> None:
        self.length = 0
        self._latest = deque[bytes](maxlen=_MOST_REMEMBERED_PARTS)

    def compress(self, raw: bytes) -> tuple[bytes, int]:
        """Returns the chain's next part compressed, and whether it starts the chain or continues it."""
        if self.length > _LONGEST_CHAIN:
            self._restart()
        kind = CONTINUES_CHAIN if self.length else STARTS_CHAIN
        data = zstandard.ZstdCompressor(_LEVEL, dict_data=self._dictionary(), write_checksum=True).compress(raw)
        self._remember(raw)
        return data, kind

    def decompress(self, data: bytes, kind: int) -> bytes:
        if kind == STARTS_CHAIN:
            self._restart()
        raw = zstandard.ZstdDecompressor(dict_data=self._dictionary()).decompress(data)
        self._remember(raw)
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
    """The small parts at the end of one record, which will be merged into one."""

    trial: int
    parts: list[tuple[int, int, bytes, bool]] = field(default_factory=list)
    """Each part's id, its length before compression, its stored bytes, and whether those are compressed."""
    length: int = 0
    """The sum of their lengths before compression."""
    stored: int = 0
    """The sum of their lengths as they are stored."""


class Packer:
    """Turns the new parts of each commit into rows of the table `parts`.

    It remembers each running trial's tail and chain from one commit to the next.
    """

    def __init__(self) -> None:
        self._tails: dict[int, _Tail] = {}
        self._chains: dict[int, Chain] = {}
        self._compressor = zstandard.ZstdCompressor(_LEVEL, write_checksum=True)
        self._decompressor = zstandard.ZstdDecompressor()

    def pack(
        self, records: Sequence[tuple[int, bytes]], ended: Collection[int], repetitive: Collection[int], first_id: int
    ) -> tuple[list[tuple[Any, ...]], list[tuple[int]]]:
        """Compresses the new parts of one commit, and merges the tails that are complete.

        Args:
            records: Each trial's number, with its new part.
            ended: The numbers of the trials that end with this commit.
            repetitive: The numbers of the trials whose long parts should be chained.
            first_id: The id of the first new part. The others count up from it.

        Returns:
            The rows to write, as (id, trial, record, compressed, merged), and the ids of the rows to delete first.
        """
        tails = self._tails
        complete: list[_Tail] = []  # the tails that will not grow any more
        rows: dict[int, tuple[Any, ...]] = {}
        chained = {trial for trial, raw in records if trial in repetitive and self._is_chained(trial, raw, ended)}
        # A short part is compressed when it is merged. If its trial ends with no tail, that will never happen.
        chosen = [
            trial not in chained and (len(raw) >= _SHORTEST_COMPRESSED or (trial in ended and trial not in tails))
            for trial, raw in records
        ]
        packed = iter(self._compress([raw for (_, raw), is_chosen in zip(records, chosen, strict=True) if is_chosen]))
        for number, ((trial, raw), is_compressed) in enumerate(zip(records, chosen, strict=True), first_id):
            if trial in chained:
                chained_data, kind = self._chains.setdefault(trial, Chain()).compress(raw)
                rows[number] = number, trial, chained_data, kind, None
                if trial in tails:  # only neighbours can be merged, so the tail ends here
                    complete.append(tails.pop(trial))
                continue
            data = next(packed) if is_compressed else raw
            rows[number] = number, trial, data, is_compressed, None
            if len(data) >= _FULL_BYTES or len(raw) >= _MOST_MERGED_BYTES:
                if trial in tails:
                    complete.append(tails.pop(trial))
            elif trial in tails or trial not in ended:
                tail = tails.get(trial) or tails.setdefault(trial, _Tail(trial))
                tail.parts.append((number, len(raw), bytes(data), is_compressed))
                tail.length += len(raw)
                tail.stored += len(data)
                if tail.stored >= _FULL_BYTES or tail.length >= _MOST_MERGED_BYTES:
                    complete.append(tails.pop(trial))
        if self._chains:
            for trial in ended:
                self._chains.pop(trial, None)
        complete += [tails.pop(trial) for trial in ended if trial in tails]
        # A tail of one part that is compressed already has nothing to gain.
        to_merge = [tail for tail in complete if len(tail.parts) > 1 or not tail.parts[0][3]]
        replaced = []
        for tail in to_merge:
            for number, _, _, _ in tail.parts:
                if not rows.pop(number, None):  # a part of this commit is never written, and an earlier one is deleted
                    replaced.append((number,))
        return [*rows.values(), *self._merge(to_merge)], replaced

    def pack_whole(self, records: list[bytes]) -> tuple[list[Any], list[bool]]:
        """Returns whole records as they are to be stored, a part for each, and whether each is compressed."""
        chosen = [len(raw) >= _SHORTEST_WHOLE_COMPRESSED for raw in records]
        packed = iter(self._compress(list(compress(records, chosen))))
        return [next(packed) if is_chosen else raw for raw, is_chosen in zip(records, chosen, strict=True)], chosen

    def compressed_size(self, records: Collection[bytes]) -> int:
        """Returns how many bytes these parts take if each is compressed by itself."""
        return sum(map(len, self._compress(list(records))))

    def forget(self) -> None:
        """Forgets all tails and chains, after a failed write. The parts that were stored stay as they are."""
        self._tails.clear()
        self._chains.clear()

    def _is_chained(self, trial: int, raw: bytes, ended: Collection[int]) -> bool:
        """Returns whether a repetitive trial's part joins its chain. A trial that is ending starts none."""
        return len(raw) >= _SHORTEST_COMPRESSED and (trial in self._chains or trial not in ended)

    def _merge(self, tails: list[_Tail]) -> list[tuple[Any, ...]]:
        """Returns one row for each tail, with its parts joined and with the list of the parts that it replaces."""
        packed: Any = [data for tail in tails for _, _, data, is_compressed in tail.parts if is_compressed]
        unpacked = iter(_items(self._decompressor.multi_decompress_to_buffer(packed)) if packed else ())
        plain = []  # two pieces for each tail: its columns `record` and `merged`
        for tail in tails:
            last = tail.parts[-1][0]
            pieces = [next(unpacked) if is_compressed else data for _, _, data, is_compressed in tail.parts]
            plain.append(b"".join(pieces))
            plain.append(b"".join([_MERGED.pack(last - number, length) for number, length, _, _ in tail.parts]))
        columns = iter(self._compress(plain))
        return [(tail.parts[-1][0], tail.trial, next(columns), True, next(columns)) for tail in tails]

    def _compress(self, pieces: Any) -> list[memoryview]:
        """Compresses all the pieces in one call, since each call gives up the GIL and must wait to get it back."""
        return _items(self._compressor.multi_compress_to_buffer(pieces)) if pieces else []


def _items(buffers: Any) -> list[memoryview]:
    return [memoryview(buffers[index]) for index in range(len(buffers))]


def unpack(number: int, data: bytes, kind: int, merged: bytes | None, after: int, chain: Chain | None) -> bytes:
    """Returns the serialised entries that a row of `parts` holds after the place `after`.

    `number`, `data`, `kind` and `merged` are the row's columns `id`, `record`, `compressed` and `merged`. Raises
    ValueError if the row is damaged, or is part of a chain and `chain` is None.
    """
    try:
        if kind in (STARTS_CHAIN, CONTINUES_CHAIN):
            if chain is None:
                raise ValueError("it is part of a chain")
            return chain.decompress(data, kind)
        record = zstandard.decompress(data) if kind else data
        pieces = _MERGED.iter_unpack(zstandard.decompress(merged)) if merged and after else ()
        already_read = sum(length for below, length in pieces if number - below <= after)
        return record[already_read:]
    except (zstandard.ZstdError, struct.error, MemoryError, OverflowError) as error:  # a damaged size may be huge
        raise ValueError(str(error)) from None
