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
    next_step: Annotated[Text, Field(min_length=1, max_length=1000)]
    outcome: Annotated[list[Shortfall], BeforeValidator(as_list)] = Field(default_factory=list)
    # Names or types of scorers, any of which failed the reply.
    scorer: Texts = Field(default_factory=list)
    reply: Pattern | None = None
    error: Pattern | None = None
    # What a scorer that failed the reply said of it, and what the judge said.
    detail: Pattern | None = None
    reason: Pattern | None = None
    tools: Literal["failed", "misused", "none"] | None = None
    where: dict[Text, Texts] = Field(default_factory=dict)


class Reporting(Settings):
    """`green` and `amber` are the least pass rates for those colours."""

    green: Share | None = None
    amber: Share | None = None
    causes: Annotated[list[CauseRule], BeforeValidator(as_list)] = Field(default_factory=list)

    @model_validator(mode="after")
    def _in_order(self) -> Self:
        if self.green is not None and self.amber is not None and self.amber > self.green:
            raise ValueError(
                "`amber` is above `green`. Each is the least pass rate for its colour."
            )
        return self
