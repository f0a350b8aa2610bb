"""SQL over a store. DuckDB runs the query and the store reads, so S3 needs no extension."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import duckdb
import polars as pl
from polars.io.plugins import register_io_source

from evalrail.api.reading import Run
from evalrail.api.views import VIEWS, View
from evalrail.errors import EvalrailError, InputError
from evalrail.store import Store
from evalrail.store.codec import side_by_side

_SETTINGS: dict[str, Any] = {
    "autoinstall_known_extensions": False,
    # Otherwise a misspelt view could name one of this module's variables.
    "python_enable_replacements": False,
}

# How many pieces of a view are in memory at once.
_AT_ONCE = 8


def sql(
    query: str,
    params: Sequence[Any] | Mapping[str, Any] | None = None,
    *,
    runs: str | Sequence[str] = (),
    store: str | Path | None = None,
) -> pl.DataFrame:
    """Run DuckDB's SQL over the views runs, models, cases, replies, scores and results.

    `params` fill the query's `?` or `$name`. With `runs`, the views hold only those runs, each
    named as for `load_run`. No query can change a view or what it was read from.
    """
    reader = _Reader(Store(store), [runs] if isinstance(runs, str) else runs)
    with duckdb.connect(config=_SETTINGS) as database:
        database.execute("SET TimeZone = 'UTC'; SET enable_progress_bar = false")
        for name, view in VIEWS.items():
            rows = register_io_source(partial(reader.scan, view), schema=view.columns)
            database.register(name, rows)
        try:
            result = database.sql(query, params=params)
            return pl.DataFrame() if result is None else _frame(result)
        except duckdb.Error as error:
            raise reader.failure or _explained(error) from None
        except pl.exceptions.ComputeError:
            raise InputError("A column's type cannot be shown. Cast it to VARCHAR.") from None


def _frame(result: duckdb.DuckDBPyRelation) -> pl.DataFrame:
    """Return a result in the types that people expect, where Polars has none like DuckDB's."""
    columns = []
    for number, kind in enumerate(result.types, 1):
        plain = f"epoch(#{number})" if kind.id == "interval" else f"#{number}"
        columns.append(duckdb.SQLExpression(plain).alias(result.columns[number - 1]))
    frame: pl.DataFrame = (
        result.select(*columns) if "INTERVAL" in map(str, result.types) else result
    ).pl()
    # A sum of whole numbers arrives as a decimal.
    whole = (column for column in frame if column.dtype == pl.Decimal(38, 0))
    narrowed = [(c, c.cast(pl.Int64, strict=False)) for c in whole]
    return frame.with_columns(n for c, n in narrowed if n.null_count() == c.null_count())


def _explained(error: duckdb.Error) -> InputError:
    views = f"\nThe views are {', '.join(VIEWS)}. `DESCRIBE results` lists the columns of one."
    unknown = isinstance(error, duckdb.CatalogException | duckdb.BinderException)
    return InputError(f"{error}{views * unknown}")


class _Reader:
    """Reads what one query needs: only its columns, and only the runs that it could match."""

    def __init__(self, store: Store, names: Sequence[str]) -> None:
        store.check_readable()
        self._store, self._narrowed = store, bool(names)
        self._runs: dict[str, Run] = {}
        for name in names:
            run = Run(store, *store.find(name))
            if (same := self._runs.get(run.manifest.run_id)) and same.scoring != run.scoring:
                raise InputError(f"{name}: a query sees one scoring of a run. Name the run once.")
            self._runs[run.manifest.run_id] = run
        # DuckDB passes on only the text of an error.
        self.failure: EvalrailError | None = None

    def scan(
        self, view: View, columns: list[str] | None, predicate: pl.Expr | None, *_: Any
    ) -> Iterator[pl.DataFrame]:
        conditions = [] if predicate is None else list(_conditions(predicate))
        tested = (name for condition in conditions for name in condition.meta.root_names())
        needed = columns and list(dict.fromkeys([*columns, *tested]))
        try:
            ids = [self._ids[n] for n in _possible([{"run_id": i} for i in self._ids], conditions)]
            runs = filter(None, side_by_side(self._run, ids))
            pieces = [piece for run in runs for piece in view.pieces(run)]
            pieces = [pieces[n] for n in _possible([p.known for p in pieces], conditions)]
            for start in range(0, len(pieces), _AT_ONCE):
                some = pieces[start : start + _AT_ONCE]
                rows = pl.concat(side_by_side(lambda piece: view.read(piece, needed), some))
                yield rows.filter(True, *conditions).select(columns or pl.all())
        except EvalrailError as error:
            self.failure = error
            raise

    @cached_property
    def _ids(self) -> list[str]:
        return list(self._runs if self._narrowed else self._store.runs.ids())

    def _run(self, run_id: str) -> Run | None:
        """Load a run once, so that all of a query's views show it under the same scoring."""
        if run_id not in self._runs and (found := self._store.runs.find(run_id)):
            scoring = self._store.scorings.current(run_id)
            self._runs.setdefault(run_id, Run(self._store, found, scoring))
        return self._runs.get(run_id)


def _conditions(predicate: pl.Expr) -> Iterator[pl.Expr]:
    """Yield the conditions that a predicate joins with AND."""
    parts = predicate.meta.pop()
    if len(parts) == 2 and (parts[1] & parts[0]).meta.eq(predicate):
        for part in parts:
            yield from _conditions(part)
    else:
        yield predicate


def _possible(known: list[dict[str, Any]], conditions: list[pl.Expr]) -> Sequence[int]:
    """Return the positions of those that no condition on their known values rules out."""
    decided = [c for c in conditions if known and known[0].keys() >= set(c.meta.root_names())]
    if not decided:
        return range(len(known))
    return pl.DataFrame(known).with_row_index().filter(*decided)["index"].to_list()
