"""Reads the rows of a Parquet file as plain values."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

from trialyard._util.imports import require
from trialyard.errors import InputError
from trialyard.limits import TASK_FILE_MIB

_MOST_ROWS_AT_ONCE = 1024


def parquet_rows(data: bytes) -> Iterator[dict[str, Any]]:
    """Yields each row's cells. Raises InputError if the file is damaged, or is over the limit when it is unpacked."""
    require("pyarrow", "parquet")
    import pyarrow as pa
    import pyarrow.parquet as pq

    try:
        file = pq.ParquetFile(pa.BufferReader(data))
        schema = file.schema_arrow
        for name, count in Counter(schema.names).items():
            if count > 1:
                raise InputError(f"there are two columns '{name}'")
        kinds = {field.name: field.type for field in schema if "map<" in str(field.type)}
        for batch in _batches(file):
            for cells in batch.to_pylist():
                yield cells | {name: _with_maps(name, cells[name], kind) for name, kind in kinds.items()}
    except InputError:
        raise
    except (pa.ArrowException, OSError, ValueError, OverflowError) as error:
        raise InputError(f"it cannot be read as Parquet: {error}") from None


def _batches(file: Any) -> Iterator[Any]:
    """Yields a file's rows in batches, until they are over the limit."""
    largest = TASK_FILE_MIB.value * 2**20
    too_large = InputError(f"is larger than {TASK_FILE_MIB.name()} when it is unpacked")
    groups = [file.metadata.row_group(index) for index in range(file.num_row_groups)]
    chunks = [group.column(index) for group in groups for index in range(group.num_columns)]
    if sum(max(chunk.total_uncompressed_size, chunk.num_values) for chunk in chunks) > largest:
        raise too_large
    # The file keeps a repeated value only once, so each row of a group may be as large as the group.
    widest = max((group.total_byte_size for group in groups), default=0)
    size = 0
    for batch in file.iter_batches(batch_size=min(largest // (widest + 1) + 1, _MOST_ROWS_AT_ONCE)):
        size += batch.nbytes
        if size > largest:
            raise too_large
        yield batch


def _with_maps(column: str, value: Any, kind: Any) -> Any:
    """Returns a value with each map in it as a dictionary. Arrow gives a map as a list of pairs."""
    import pyarrow as pa

    if isinstance(value, dict) and pa.types.is_struct(kind):
        return {field.name: _with_maps(column, value[field.name], field.type) for field in kind}
    if not isinstance(value, list):
        return value
    if not pa.types.is_map(kind):
        return [_with_maps(column, member, kind.value_type) for member in value]
    if pa.types.is_nested(kind.key_type) or len(dict(value)) < len(value):
        raise InputError(f"a map in the column '{column}' has a key that is repeated, or is no single value")
    return {key: _with_maps(column, member, kind.item_type) for key, member in value}
