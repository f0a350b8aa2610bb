"""A suite's scorers, applied together."""

from typing import Annotated, Literal

import polars as pl
from pydantic import Field

from evalrail.schemas.keys import digest
from evalrail.schemas.settings import Settings
from evalrail.scorers.text import Contains, Exact

# Raise this when a change to any scorer could change a score: it is part of every cache key.
VERSION = 1


class Rules(Settings):
    """The keys of a suite that say how rules grade a reply."""

    scorers: list[Annotated[Exact | Contains, Field(discriminator="type")]] = Field(
        default_factory=list
    )
    pass_when: Literal["all", "any"] = "all"

    def rules_key(self, cases: pl.DataFrame | None = None) -> str:
        """Hash all that can change a score, with what the given cases' own scorers add."""
        return digest(VERSION, self.scorers, self.pass_when)

    def prepare(self, cases: pl.DataFrame) -> None:
        """Raise now, before anything is paid for, if these cases' scorers could not run."""

    def lacking(self, cases: pl.DataFrame) -> pl.Series:
        """Say for each case why its scorers cannot grade it, or null if they can."""
        absent = pl.col("expected").is_null() & ~pl.col("expect_refusal") & bool(self.scorers)
        return cases.select(pl.when(absent).then(pl.lit('it has no "expected".'))).to_series()

    def has_rule(self) -> pl.Expr:
        """Select the cases for which some scorer gives a verdict."""
        return pl.col("expected").is_not_null() & bool(self.scorers)

    def grade(self, replies: pl.DataFrame) -> pl.DataFrame:
        """Grade replies that are joined to their cases. The reply's `context` is `retrieved`.

        Returns, row for row: `passed` (null with no rule), `final` (a final scorer failed it),
        `score` (the weighted composite), `scorers` (as stored) and `error` (a scorer raised).
        """
        marks = [
            s.score(pl.col("text"), pl.col("expected").list.first()).fill_null(False)
            for s in self.scorers
        ]
        combine = pl.all_horizontal if self.pass_when == "all" else pl.any_horizontal
        listed = [
            pl.struct(
                name=pl.lit(s.name or s.type),
                score=mark.cast(pl.Float64),
                passed=mark,
                detail=pl.lit(None, pl.String),
            )
            for s, mark in zip(self.scorers, marks, strict=True)
        ]
        return replies.with_columns(
            passed=pl.when(self.has_rule()).then(combine(marks or [False])),
            final=False,
            score=pl.lit(None, pl.Float64),
            scorers=pl.concat_list(listed) if listed else None,
            error=pl.lit(None, pl.String),
        ).select("passed", "final", "score", "scorers", "error")
