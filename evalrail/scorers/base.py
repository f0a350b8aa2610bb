"""What every scorer is."""

from abc import abstractmethod

import polars as pl

from evalrail.schemas.settings import Settings


class Scorer(Settings):
    """A rule whose fields are its settings and whose `score` is a Polars expression."""

    type: str
    name: str | None = None
    final: bool = False

    @abstractmethod
    def score(self, answer: pl.Expr, expected: pl.Expr) -> pl.Expr:
        """Score a reply's text against one acceptable answer, as a truth value or from 0 to 1."""
