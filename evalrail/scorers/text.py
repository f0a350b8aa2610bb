"""Scorers that compare a reply's words with the expected ones."""

from typing import Annotated, ClassVar, Literal, Self

import polars as pl
from pydantic import Field, model_validator

from evalrail.schemas.settings import Share, Texts
from evalrail.scorers.base import Scorer
from evalrail.scorers.overlap import f_measure, shared_words, words_of
from evalrail.scorers.patterns import Pattern, checked, found
from evalrail.scorers.words import fold, has_words, spaced, squad

Values = Annotated[Texts, Field(min_length=1)]


class Comparison(Scorer):
    """Compares a reply with the case's `expected`, or with `values` that hold for every case."""

    values: Values | None = None
    """Answers for every case, in place of its `expected`."""

    def answers(self) -> pl.Expr | None:
        return pl.lit(self.values, pl.List(pl.String)) if self.values else pl.col("expected")

    def apart(self) -> tuple[Self, list[str] | None]:
        return self.model_copy(update={"values": None}), self.values

    @model_validator(mode="after")
    def _values_are_usable(self) -> Self:
        if self.values:
            read = self.read_expected(pl.Series(self.values, dtype=pl.String))
            for value, usable in zip(self.values, read, strict=True):
                if not (usable and usable.strip()):
                    raise ValueError(f'"{value}" in `values` is not {self.wants}. Change it.')
        return self


class Wording(Comparison):
    """Compares text, ignoring spacing, Unicode spelling and, by default, letter case."""

    case_sensitive: bool = False
    """Letter case counts."""
    normalize: Literal["basic", "squad"] = "basic"
    """`squad` also drops punctuation and English articles."""

    wants: ClassVar[str] = "text that is left after normalising"

    def normalise(self, texts: pl.Series) -> pl.Series:
        return (squad if self.normalize == "squad" else fold)(texts, self.case_sensitive)


class Exact(Wording):
    """Passes a reply that is the expected text and nothing more. Punctuation counts."""

    type: Literal["exact"] = "exact"

    def score(self, answer: pl.Expr, expected: pl.Expr) -> pl.Expr:
        return answer == expected


class Contains(Wording):
    """Passes a reply that holds the expected text as whole words: "12" does not contain "2"."""

    type: Literal["contains"] = "contains"
    whole_words: bool = True
    """A part of a longer word is no match."""

    def score(self, answer: pl.Expr, expected: pl.Expr) -> pl.Expr:
        if self.whole_words:
            return has_words(answer, expected)
        return answer.str.contains(expected, literal=True)


class Keywords(Contains):
    """Scores the share of the keywords that a reply contains, or with `match: any` just one."""

    type: Literal["keywords"] = "keywords"  # type: ignore[assignment]
    match: Literal["all", "any"] = "all"
    """Whether all keywords are needed, or any one."""
    threshold: Share = 1.0

    misses: ClassVar[str] = "missing: "

    def combine(self, scores: pl.Expr) -> pl.Expr:
        return scores.mean() if self.match == "all" else scores.max()


class NotContains(Contains):
    """Passes a reply that contains none of `values`."""

    type: Literal["not_contains"] = "not_contains"  # type: ignore[assignment]
    values: Values
    """What a reply must not hold."""
    final: bool = True

    misses: ClassVar[str] = "found: "

    def score(self, answer: pl.Expr, expected: pl.Expr) -> pl.Expr:
        return ~super().score(answer, expected)

    def combine(self, scores: pl.Expr) -> pl.Expr:
        return scores.min()


class Regex(Scorer):
    """Passes a reply in which `pattern` matches anywhere. With none, `expected` is the pattern."""

    type: Literal["regex"] = "regex"
    pattern: Pattern | None = None
    """The pattern. Default: the case's `expected`."""
    case_sensitive: bool = False
    """Letter case counts."""

    wants: ClassVar[str] = "a regular expression"

    def answers(self) -> pl.Expr | None:
        return None if self.pattern else pl.col("expected")

    def apart(self) -> tuple[Self, list[str] | None]:
        # The empty group keeps a pattern of spaces from being taken for a blank answer.
        return self.model_copy(update={"pattern": None}), [
            f"{self.pattern}(?:)"
        ] if self.pattern else None

    def normalise(self, texts: pl.Series) -> pl.Series:
        return texts.str.strip_chars()

    def read_expected(self, texts: pl.Series) -> pl.Series:
        invalid = []
        for pattern in texts.unique():
            try:
                checked(pattern)
            except ValueError:
                invalid.append(pattern)
        return texts.set(texts.is_in(invalid), None) if invalid else texts

    def compare(self, pairs: pl.DataFrame) -> pl.Series:
        flags = "" if self.case_sensitive else "(?i)"
        if self.pattern:
            return found(pairs["answer"], flags + self.pattern)
        hits = pl.repeat(False, len(pairs), eager=True)
        numbered = pairs.select("answer", "expected").with_row_index("row")
        for (pattern,), some in numbered.group_by("expected"):
            hits.scatter(some["row"], found(some["answer"], flags + pattern))
        return hits


class F1(Wording):
    """Scores the overlap of words, as SQuAD does. Each Han or kana character counts as a word."""

    type: Literal["f1"] = "f1"
    normalize: Literal["basic", "squad"] = "squad"

    def normalise(self, texts: pl.Series) -> pl.Series:
        folded = super().normalise(texts)
        return folded if self.normalize == "squad" else fold(spaced(folded), case_sensitive=True)

    def compare(self, pairs: pl.DataFrame) -> pl.Series:
        sides = words_of(pairs)
        return f_measure(shared_words(*sides), *sides)
