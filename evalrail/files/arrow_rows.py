"""The rows of Parquet files and other Arrow tables, as values that JSON can hold."""

import base64
import math
from collections.abc import Iterable
from decimal import Decimal
from typing import IO, Any

import pyarrow as pa
import pyarrow.parquet as pq

from evalrail.errors import InputError
from evalrail.files import limits
from evalrail.files.grid import column_names
from evalrail.files.source import Rows, Source
from evalrail.schemas.settings import Written

BATCH = 4096

_PLAIN = (pa.types.is_string, pa.types.is_large_string, pa.types.is_integer, pa.types.is_boolean)


def parquet_rows(data: IO[bytes], source: Source) -> Rows:
    try:
        file = pq.ParquetFile(data)
        groups = map(file.metadata.row_group, range(file.num_row_groups))
        if sum(group.total_byte_size for group in groups) > limits.FILE_BYTES:
            raise InputError(f"{source.name}: {limits.TOO_BIG}")
        yield from arrow_rows(file.iter_batches(BATCH), source.name)
    except (pa.ArrowException, OSError) as error:
        problem = f"this is not a readable Parquet file ({str(error).strip()})"
        raise InputError(f"{source.name}: {problem}. Export it again.") from None


def arrow_rows(batches: Iterable[Any], name: str) -> Rows:
    line = 0
    for batch in batches:
        names = column_names(batch.schema.names, name)
        for values in zip(*map(_values, batch.columns), strict=True):
            line += 1
            yield line, dict(zip(names, values, strict=False))


def _values(column: Any) -> list[Any]:
    if any(test(column.type) for test in _PLAIN):
        return list(column.to_pylist())
    if pa.types.is_floating(column.type):
        # Arrow prints a 32-bit 0.1 as "0.1", where Python would print seventeen digits.
        printed = column.cast(pa.string()).to_pylist()
        return [None if text in (None, "nan") else Written(text) for text in printed]
    return [_plain(value) for value in column.to_pylist()]


def _plain(value: Any) -> Any:
    if value is None or isinstance(value, str | int):
        return value
    if isinstance(value, float | Decimal):
        return None if math.isnan(value) else Written(str(value))
    if isinstance(value, dict):
        # A struct has every key that any of its rows has.
        return {key: _plain(item) for key, item in value.items() if item is not None}
    if isinstance(value, list):
        is_map = bool(value) and isinstance(value[0], tuple)
        return _plain(dict(value)) if is_map else [_plain(item) for item in value]
    return base64.b64encode(value).decode() if isinstance(value, bytes) else str(value)
