"""A dataset's rows as cases."""

from collections.abc import Collection
from typing import Any

import polars as pl

from evalrail.cases.dataset import Cases, Dataset
from evalrail.errors import NotFoundError
from evalrail.files.rows import read_rows
from evalrail.schemas.case import matching
from evalrail.schemas.keys import digests, to_json
from evalrail.schemas.settings import as_list, as_text
from evalrail.schemas.tables import CASES


def read_cases(dataset: Dataset, templated: Collection[str] = ()) -> Cases:
    """Read a dataset. Raises NotFoundError if its source is absent."""
    if not dataset.path.exists():
        raise NotFoundError(f"{dataset.path}: there is no such file. Check `dataset`.")
    columns: dict[str, list[Any]] = {name: [] for name in CASES.polars}
    lines = []
    for line, row in read_rows(dataset.path):
        lines.append(line)
        if isinstance(row.get("input"), list):
            row["messages"], row["input"] = row["input"], row["input"][-1]["content"]
        for name in ("id", "input", "reference", "criteria"):
            columns[name].append(as_text(row.pop(name, None)))
        for name in ("expected", "context"):
            value = row.pop(name, None)
            columns[name].append(None if value is None else list(map(as_text, as_list(value))))
        for name in ("messages", "history", "scorers"):
            columns[name].append(to_json(value) if (value := row.pop(name, None)) else None)
        columns["expect_refusal"].append(bool(row.pop("expect_refusal", False)))
        columns["metadata"].append(to_json(row) if row else None)
    frame = CASES.frame(columns).with_columns(
        source=pl.lit(dataset.path.name), line=pl.Series(lines, dtype=pl.Int64)
    )
    if frame["id"].has_nulls():
        asked = frame.select(pl.coalesce("messages", "input", pl.lit(""))).to_series()
        frame = frame.with_columns(hash=pl.Series(digests(asked)).str.head(12))
        made = pl.format("{}-{}", "hash", pl.int_range(1, pl.len() + 1).over("hash"))
        frame = frame.with_columns(pl.col("id").fill_null(made)).drop("hash")
    return Cases(dataset.path.name, frame.filter(matching(dataset.where)))
