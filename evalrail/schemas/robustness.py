"""How a model fared on one kind of variant, against the same cases as they were written."""

from pydantic import Field

from evalrail.schemas.record import Interval, Record

# What `weights` can name beside scorers: the pass rate, and the passes that variants keep.
WHOLE_RUN = ("success", "robustness")


class Robustness(Record):
    """A positive `drop` is a loss. Cases with an `unresolved` reply on either side are left out."""

    drop: float | None = None
    interval: Interval | None = None
    p_value: float | None = None
    paired: int = 0
    before: float | None = None
    after: float | None = None
    regressed: int = 0
    improved: int = 0
    unresolved: int = 0
    # The first of the cases that did worse, by their originals' ids.
    broke: list[str] = Field(default_factory=list)
    # What the variants cost, which is no part of the model's own figures.
    cost_usd: float | None = None
    judge_cost_usd: float | None = None
