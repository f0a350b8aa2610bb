"""A suite's `report` key: the bands of the verdict, and the user's own cause rules."""

from typing import Annotated, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from evalrail.schemas.settings import Settings, Share, Text, Texts, as_list

Shortfall = Literal["fail", "error", "refused", "truncated", "empty", "grading_error"]


def _compiles(pattern: str) -> str:
    import polars as pl

    try:
        pl.Series([""]).str.contains(f"(?i){pattern}")
    except pl.exceptions.PolarsError as error:
        why = str(error).rpartition("error: ")[2].partition("\n")[0]
        raise ValueError(f"this is not a pattern that can be used: {why}. Mend it.") from None
    return pattern


Pattern = Annotated[Text, Field(min_length=1), AfterValidator(_compiles)]


class CauseRule(Settings):
    """Names the cause of a failure that meets all of its conditions. Patterns ignore case."""

    name: Annotated[Text, Field(min_length=1, max_length=80)]
    """What reports call the cause."""
    next_step: Annotated[Text, Field(min_length=1, max_length=1000)]
    """What reports advise."""
    outcome: Annotated[list[Shortfall], BeforeValidator(as_list)] = Field(default_factory=list)
    """Outcomes, of which the reply has one."""
    scorer: Texts = Field(default_factory=list)
    """Names or types of scorers, any of which failed the reply."""
    reply: Pattern | None = None
    """A pattern in the reply."""
    error: Pattern | None = None
    """A pattern in the reply's error."""
    detail: Pattern | None = None
    """A pattern in what a scorer that failed the reply said of it."""
    reason: Pattern | None = None
    """A pattern in the judge's reason."""
    tools: Literal["failed", "misused", "none"] | None = None
    """A tool failed, a tool was misused, or none was called."""
    where: dict[Text, Texts] = Field(default_factory=dict)
    """Values of the case's columns."""


class Reporting(Settings):
    """`green` and `amber` are the least pass rates for those colours."""

    green: Share | None = None
    """The lowest pass rate that is green. Default: 0.9 if there is no gate."""
    amber: Share | None = None
    """The lowest pass rate that is amber. Default: 0.7 if there is no gate."""
    causes: Annotated[list[CauseRule], BeforeValidator(as_list)] = Field(default_factory=list)
    """Your own causes of failure, tried before the built-in ones."""

    @model_validator(mode="after")
    def _in_order(self) -> Self:
        if self.green is not None and self.amber is not None and self.amber > self.green:
            raise ValueError(
                "`amber` is above `green`. Each is the least pass rate for its colour."
            )
        return self
