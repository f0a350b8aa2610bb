"""Writing a table as CSV, JSON Lines, Parquet or a workbook. Text stays text in each."""

import re
import secrets
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from typing import IO, Any

import polars as pl

from evalrail.errors import InputError

Frames = Iterator[pl.DataFrame]

# What a spreadsheet would take for a formula. Text that only looks guarded is guarded again, so
# that `unguarded` can tell the two apart.
_FORMULA = r"^'*(\s*[=+\-@＝＋－＠]|[\t\r])"
_NUMBER = r"^[-+]?[0-9]+(\.[0-9]+)?$"

# Excel's limits. It counts a cell's length in UTF-16 units.
_SHEET_ROWS = 1_048_575
_CELL_UNITS = 32_767
CUT = " [cut: too long for a cell]"
# The Text format. In any other, a spreadsheet turns a typed 007 into 7 and 1/2 into a date.
_AS_TYPED = "@"
_NOT_XML = re.compile("[\x00-\x08\x0b-\x1f\ufffe\uffff]|_(?=x[0-9A-Fa-f]{4}_)")


def write_table(rows: pl.DataFrame | Iterable[pl.DataFrame], path: str | Path) -> int:
    """Write a frame, or one or more with the same columns, and return the number of rows.

    The file's ending chooses the format. The file appears whole or not at all.
    """
    path, heights = Path(path), []
    if not (write := _WRITERS.get(path.suffix.lower())):
        raise InputError(f"{path}: the name must end in one of {', '.join(_WRITERS)}.")

    def counted() -> Frames:
        for frame in [rows] if isinstance(rows, pl.DataFrame) else rows:
            heights.append(frame.height)
            yield frame

    with replacing(path) as file:
        write(counted(), file)
    return sum(heights)


@contextmanager
def replacing(path: Path) -> Iterator[IO[bytes]]:
    """Open a file that takes the place of `path` once it has been written to its end."""
    path = path.expanduser()
    draft = path.with_name(f".{secrets.token_hex(8)}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with draft.open("wb") as file:
                yield file
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        cause = error.strerror or error
        raise InputError(f"{path} cannot be written: {cause}. Name another file.") from None


def unguarded(cell: str) -> str:
    """Return a CSV cell less the apostrophe that kept it from being a formula."""
    return cell[1:] if cell.startswith("'") and re.match(_FORMULA, cell) else cell


def flattened(frame: pl.DataFrame) -> pl.DataFrame:
    """Return a frame of text, numbers and truth values. Lists and records become JSON."""

    def flat(name: str, kind: pl.DataType) -> pl.Expr:
        # By position, because Polars takes some names for patterns.
        column = pl.nth(frame.get_column_index(name))
        if kind.is_nested():
            json = pl.struct(v=column).struct.json_encode().str.slice(len('{"v":')).str.head(-1)
            return pl.when(column.is_not_null()).then(json).alias(name)
        return column.dt.to_string("iso:strict") if kind.is_temporal() else column

    return frame.select(flat(name, kind) for name, kind in frame.schema.items())


def _guarded(text: pl.Expr) -> pl.Expr:
    risky = text.str.contains(_FORMULA) & ~text.str.contains(_NUMBER)
    return pl.when(risky).then("'" + text).otherwise(text).name.keep()


def _csv(frames: Frames, file: IO[bytes]) -> None:
    for number, frame in enumerate(map(flattened, frames)):
        frame = frame.with_columns(_guarded(pl.col(pl.String)))
        frame.columns = pl.DataFrame({"n": frame.columns}).select(_guarded(pl.all()))["n"].to_list()
        # Without the byte-order mark, Excel reads the file in the machine's own code page.
        frame.write_csv(file, include_bom=not number, include_header=not number)


def _json_lines(frames: Frames, file: IO[bytes]) -> None:
    for frame in frames:
        frame.write_ndjson(file)


def _parquet(frames: Frames, file: IO[bytes]) -> None:
    import pyarrow.parquet as pq

    first = next(frames).to_arrow()
    with pq.ParquetWriter(file, first.schema, compression="zstd") as writer:
        for table in chain([first], (frame.to_arrow() for frame in frames)):
            writer.write_table(table)


def _workbook(frames: Frames, file: IO[bytes]) -> None:
    from openpyxl import Workbook
    from openpyxl.cell import WriteOnlyCell
    from openpyxl.styles import Alignment
    from openpyxl.utils import get_column_letter

    frame = flattened(pl.concat(frames))
    if frame.height > _SHEET_ROWS:
        raise InputError(f"A workbook holds at most {_SHEET_ROWS:,} rows. Write .csv or .parquet.")
    book = Workbook(write_only=True)
    sheet, wrapped = book.create_sheet(), Alignment(wrap_text=True, vertical="top")
    sheet.freeze_panes = "A2"
    for number, column in enumerate(frame, 1):
        longest = max(map(len, map(str, [column.name, *column.head(100)])))
        style = sheet.column_dimensions[get_column_letter(number)]
        style.width = min(max(longest + 2, 12), 60)
        if column.dtype == pl.String:
            style.number_format, style.alignment = _AS_TYPED, wrapped

    def cell(value: Any) -> Any:
        if not isinstance(value, str):
            return value
        made = WriteOnlyCell(sheet, _fitted(value))
        # openpyxl would store "=2+3" as a formula, and "#N/A" as an error.
        made.data_type, made.number_format, made.alignment = "s", _AS_TYPED, wrapped
        return made

    for row in chain([frame.columns], frame.iter_rows()):
        sheet.append(list(map(cell, row)))
    book.save(file)


def _fitted(text: str) -> str:
    text = _NOT_XML.sub(lambda found: f"_x{ord(found[0]):04X}_", text)
    if len(units := text.encode("utf-16-le")) <= 2 * _CELL_UNITS:
        return text
    return units[: 2 * (_CELL_UNITS - len(CUT))].decode("utf-16-le", "ignore") + CUT


_WRITERS: dict[str, Callable[[Frames, IO[bytes]], None]] = {
    ".csv": _csv,
    ".jsonl": _json_lines,
    ".parquet": _parquet,
    ".xlsx": _workbook,
}
