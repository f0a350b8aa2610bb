"""Scorers that compare text."""

from typing import Literal

import polars as pl

from evalrail.scorers.base import Scorer


class Exact(Scorer):
    type: Literal["exact"] = "exact"

    def score(self, answer: pl.Expr, expected: pl.Expr) -> pl.Expr:
        return answer.str.strip_chars().str.to_lowercase() == expected.str.to_lowercase()


class Contains(Scorer):
    type: Literal["contains"] = "contains"

    def score(self, answer: pl.Expr, expected: pl.Expr) -> pl.Expr:
        return answer.str.to_lowercase().str.contains(expected.str.to_lowercase(), literal=True)
