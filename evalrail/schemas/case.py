"""A case as templates and users' functions see it."""

import json
from collections.abc import Iterator
from typing import Any

import polars as pl

from evalrail.schemas.keys import to_json
from evalrail.schemas.settings import Written
from evalrail.schemas.tables import CASES

# The columns that say how a case is graded. The model under test never sees them.
ANSWER_KEY = ["expected", "reference", "criteria", "scorers", "expect_refusal"]

_decode = json.JSONDecoder(parse_float=Written).decode


class Case(dict[str, Any]):
    """One dataset row. Fields and metadata read as `case.topic` or `case["topic"]`.

    `expected` is one answer, or a list where several will do; `answers` is always the list.
    """

    def __getattr__(self, name: str) -> Any:
        try:
            return self[name]
        except KeyError:
            raise AttributeError(f'the case has no "{name}"') from None


def each_case(frame: pl.DataFrame) -> Iterator[Case]:
    """Yield the cases of a frame, with whichever of the case columns it has."""
    for row in frame.select(name for name in CASES.polars if name in frame).iter_rows(named=True):
        for name in ("messages", "history", "scorers"):
            if row.get(name):
                row[name] = _decode(row[name])
        if "expected" in row:
            answers = row["answers"] = row["expected"] or []
            row["expected"] = answers[0] if len(answers) == 1 else answers or None
        row["metadata"] = _decode(row["metadata"]) if row.get("metadata") else {}
        yield Case(row["metadata"], **row)


def field(name: str) -> pl.Expr:
    """Return a case's field or metadata value as text, or null where the case has none."""
    if name in CASES.polars:
        listed = CASES.polars[name] == pl.List(pl.String)
        return pl.col(name).list.join(", ") if listed else pl.col(name).cast(pl.String)
    return pl.col("metadata").str.json_path_match(f"$[{to_json(name)}]").alias(name)


def matching(where: dict[str, list[str]]) -> pl.Expr:
    """Select the cases in which every named field has one of its listed values."""
    tests = (field(name).is_in(values).fill_null(False) for name, values in where.items())
    return pl.all_horizontal(pl.lit(True), *tests)
