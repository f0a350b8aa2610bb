"""The commands that take data out of a store."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from evalrail.cli import options
from evalrail.cli.console import plain, print_json, say, show_table, table

if TYPE_CHECKING:
    import polars as pl

_FILE = "A .csv, .jsonl, .parquet or .xlsx file."
_ROWS_SHOWN = 100


def sql(
    query: Annotated[str, Argument(metavar="QUERY", help="DuckDB's SQL, or - to read it in.")],
    run: Annotated[
        list[str] | None, Option("--run", metavar="RUN", help="Only this run. May be repeated.")
    ] = None,
    output: Annotated[Path | None, Option("--output", "-o", metavar="FILE", help=_FILE)] = None,
    store: options.Store = None,
    as_json: options.Json = False,
) -> None:
    """Query the store with SQL.

    The views are runs, models, cases, replies, scores, results (those three joined), variants and
    payments.
    """
    from evalrail.api import querying
    from evalrail.files.writing import write_table

    rows = querying.sql(sys.stdin.read() if query == "-" else query, runs=run or (), store=store)
    if output:
        _written(write_table(rows, output), output, as_json)
    elif as_json:
        import polars as pl

        print_json(rows.with_columns(pl.selectors.decimal().cast(pl.Float64)).to_dicts())
    elif rows.width:
        _show(rows)


def export(
    run: options.RunArgument,
    output: Annotated[Path, Option("--output", "-o", metavar="FILE", help=_FILE)],
    view: Annotated[
        str, Option("--view", metavar="VIEW", help="results, replies, scores, cases or models.")
    ] = "results",
    store: options.Store = None,
    as_json: options.Json = False,
) -> None:
    """Write a run's cases, replies and scores to a file."""
    from evalrail.api.reading import load_run

    _written(load_run(run, store=store).export(output, view), output, as_json)


def _written(rows: int, file: Path, as_json: bool) -> None:
    if as_json:
        print_json({"file": file, "rows": rows})
    else:
        say(f"Wrote {rows:,} row{'s' * (rows != 1)} to {file}.")


def _show(rows: "pl.DataFrame") -> None:
    grid = table(*rows.columns)
    for column, kind in zip(grid.columns, rows.dtypes, strict=True):
        column.justify = "right" if kind.is_numeric() else "left"
    for row in rows.head(_ROWS_SHOWN).iter_rows():
        grid.add_row(*map(_cell, row))
    show_table(grid)
    if rows.height > _ROWS_SHOWN:
        shown = f"These are the first {_ROWS_SHOWN} of {rows.height:,} rows."
        say(f"{shown} For all of them add --json or -o FILE.", "dim", stderr=True)


def _cell(value: Any) -> str:
    from evalrail.schemas.keys import to_json

    if value is None:
        return "NULL"
    if isinstance(value, float):
        return str(round(value, 6) if abs(value) >= 1 else float(f"{value:.6g}"))
    return plain(to_json(value) if isinstance(value, list | dict | bool) else value, 120)
