"""The rows of CSV and TSV files. Every cell is text."""

import csv
from collections import deque
from contextlib import suppress
from itertools import islice
from typing import IO, Any

from evalrail.errors import InputError
from evalrail.files import limits
from evalrail.files.grid import TOP, Cells, Grid, find_header, grid_rows, trimmed
from evalrail.files.source import Rows, Source


def delimited_rows(text: IO[str], source: Source) -> Rows:
    return grid_rows(grid_of(text, source, dialect_of(text, source)), source)


def dialect_of(text: IO[str], source: Source) -> dict[str, Any]:
    csv.field_size_limit(max(csv.field_size_limit(), limits.CELL_BYTES))
    usual = "\t,;|" if ".tsv" in source.name.lower() else ",;\t|"
    separator = max(usual, key=lambda separator: _fit(text, source, separator))
    return _dialect(text, separator)


def _fit(text: IO[str], source: Source, separator: str) -> tuple[int, int]:
    """Say how well a separator fits: the names that it finds, then the rows that it lines up."""
    top: list[Cells] = []
    with suppress(InputError):
        for _, cells in islice(grid_of(text, source, {"delimiter": separator}), TOP):
            top.append(cells)
    if not top:
        return 0, 0
    header = source.columns or top[find_header(top, source)]
    return source.recognises(header), sum(len(cells) == len(header) > 1 for cells in top)


def _dialect(text: IO[str], separator: str) -> dict[str, Any]:
    dialect = {"delimiter": separator, "strict": True}
    if separator == "\t":
        # Spreadsheets quote a TSV file's cells, and most other programs do not.
        text.seek(0)
        try:
            deque(csv.reader(text, delimiter=separator, strict=True), maxlen=0)
        except csv.Error:
            dialect["quoting"] = csv.QUOTE_NONE
    return dialect


def grid_of(text: IO[str], source: Source, dialect: dict[str, Any]) -> Grid:
    text.seek(0)
    reader = csv.reader(text, skipinitialspace=dialect["delimiter"] != "\t", **dialect)
    line = 1
    try:
        for cells in reader:
            end = reader.line_num
            cells = list(map(str.strip, cells)) if end == line else trimmed(cells)
            if any(cells):
                yield line, cells
            line = end + 1
    except csv.Error as error:
        problem = 'a quote is out of place. Put the whole cell in quotes, with "" for each inside.'
        if "limit" in str(error):
            problem = limits.TOO_LONG
        raise InputError(f"{source.name}, line {line}: {problem}") from None
