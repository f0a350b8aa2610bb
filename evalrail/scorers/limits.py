"""Limits on a reply's length, latency and cost."""

from typing import ClassVar, Literal, Self

import polars as pl
from pydantic import NonNegativeFloat, NonNegativeInt, model_validator

from evalrail.scorers.base import Scorer
from evalrail.scorers.words import UNSPACED


class Limit(Scorer):
    """Passes a reply whose measure is within bounds. An unknown measure is an error."""

    max: NonNegativeFloat | None = None
    final: bool = True

    unknown: ClassVar[str]

    def measure(self) -> pl.Expr:
        raise NotImplementedError

    def within(self, measure: pl.Expr) -> pl.Expr:
        return measure <= self.max

    def answers(self) -> None:
        return None

    def marks(self, replies: pl.DataFrame) -> pl.DataFrame:
        measure = pl.col("measure")
        return replies.select(measure=self.measure()).select(
            score=self.within(measure).cast(pl.Float64),
            detail=measure.cast(pl.String),
            error=pl.when(measure.is_null()).then(pl.lit(self.unknown)),
        )


class Length(Limit):
    """Passes a reply of `min` to `max` units. Each Han or kana character counts as a word."""

    type: Literal["length"] = "length"
    min: NonNegativeInt = 0
    """The least length."""
    max: NonNegativeInt | None = None
    """The greatest length."""
    unit: Literal["characters", "words", "lines", "tokens"] = "characters"
    """What is counted."""

    unknown: ClassVar[str] = "the provider did not count this reply's tokens. Use another `unit`."

    @model_validator(mode="after")
    def _has_bounds(self) -> Self:
        if self.max is None and not self.min:
            raise ValueError("give `min`, `max` or both.")
        if self.max is not None and self.min > self.max:
            raise ValueError("`min` is above `max`, so no reply could pass. Change one.")
        return self

    def measure(self) -> pl.Expr:
        text = pl.col("answer").str.strip_chars()
        letter, rest = rf"[\p{{L}}\p{{N}}--[{UNSPACED}]]", rf"[^\s{UNSPACED}]"
        return {
            "characters": text.str.len_chars(),
            "words": text.str.count_matches(f"[{UNSPACED}]|{letter}{rest}*"),
            "lines": text.str.count_matches(r"\S.*"),
            "tokens": pl.col("output_tokens"),
        }[self.unit]

    def within(self, measure: pl.Expr) -> pl.Expr:
        return measure.is_between(self.min, measure if self.max is None else self.max)


class Latency(Limit):
    """Passes a reply that took at most `max` seconds."""

    type: Literal["latency"] = "latency"
    max: NonNegativeFloat
    """The most seconds."""

    unknown: ClassVar[str] = "this reply's latency is not known."

    def measure(self) -> pl.Expr:
        return pl.col("latency")


class Cost(Limit):
    """Passes a reply that cost at most `max` US dollars."""

    type: Literal["cost"] = "cost"
    max: NonNegativeFloat
    """The most US dollars."""

    unknown: ClassVar[str] = "this reply's cost is not known. Give the model a `price`."

    def measure(self) -> pl.Expr:
        return pl.col("cost_usd")
