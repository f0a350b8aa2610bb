"""A data file as rows, each with the line that it came from."""

import gzip
import zlib
from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path, PurePath
from typing import IO, cast

from evalrail.errors import InputError
from evalrail.files import limits
from evalrail.files.delimited import delimited_rows
from evalrail.files.documents import yaml_rows
from evalrail.files.json_rows import json_document, json_lines
from evalrail.files.source import Row, Rows, Source
from evalrail.files.text import decoding, open_file

__all__ = ["Row", "read_rows", "rows_of"]

_TEXT_READERS = {
    ".jsonl": json_lines,
    ".ndjson": json_lines,
    ".json": json_document,
    ".yaml": yaml_rows,
    ".yml": yaml_rows,
    ".csv": delimited_rows,
    ".tsv": delimited_rows,
}
_SUFFIXES = [*_TEXT_READERS, ".xlsx", ".parquet"]
_ENCODING = " Or give `dataset` its `encoding`, such as cp1252 or utf-16."


def read_rows(path: Path, likely: Sequence[str] = ()) -> Rows:
    """Yield each row of a file with its line number. `likely` are names that its columns may have.

    The cells of CSV, TSV and xlsx files are text, and an empty one is "".
    """
    return rows_of(Source(path.name, partial(open_file, path), likely))


def rows_of(source: Source) -> Rows:
    suffix = PurePath(source.name.lower().removesuffix(".gz")).suffix
    with ExitStack() as stack:
        data = stack.enter_context(source.open())
        if suffix not in _SUFFIXES:
            raise InputError(
                f"{source.name}: the name must end in one of {', '.join(_SUFFIXES)}, with .gz "
                "after it if the file is gzipped. Save it as one of those."
            )
        if source.name.lower().endswith(".gz"):
            data = stack.enter_context(_unzipped(data, source.name))
        # The libraries for these two are slow to import.
        if suffix == ".xlsx":
            from evalrail.files.workbook import workbook_rows

            yield from workbook_rows(data, source)
        elif suffix == ".parquet":
            from evalrail.files.arrow_rows import parquet_rows

            yield from parquet_rows(data, source)
        else:
            with decoding(data, source.name, source.encoding, _ENCODING * source.settable) as text:
                yield from _TEXT_READERS[suffix](text, source)


def _unzipped(data: IO[bytes], name: str) -> IO[bytes]:
    """Open gzipped bytes, having measured them without holding them in memory."""
    unzipped = gzip.GzipFile(fileobj=data, mode="rb")
    try:
        while unzipped.read(1 << 20):
            if unzipped.tell() > limits.FILE_BYTES:
                raise InputError(f"{name}: {limits.TOO_BIG}")
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(
            f"{name}: this is not a whole gzip file ({error}). Copy it again."
        ) from None
    unzipped.seek(0)
    return cast(IO[bytes], unzipped)
