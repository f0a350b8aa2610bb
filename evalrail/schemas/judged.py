"""What a model's summary says of its judge, and of the labels that people gave its replies."""

from typing import Literal

from evalrail.schemas.record import Interval, Record

Stratum = Literal["rules", "judge", "failed", "unscored", "unanswered"]


class Audit(Record):
    """The rule passes that the judge gave a verdict on, and those of them that it fails."""

    replies: int
    unanswered: int
    overturned: int
    # Of the share that it would overturn.
    interval: Interval | None
    cases: list[str]


class RubricMeans(Record):
    """Mean scores, on the rubric's scale, over the replies that the judge scored."""

    replies: int
    score: float
    criteria: dict[str, float]


class Corrected(Record):
    """The pass rate that people would give. It is a lower bound if some replies never came."""

    pass_rate: float
    pass_rate_upper: float
    interval: Interval
    labels: int


class Agreement(Record):
    """Verdicts against labels. False passes are a share of `labelled_fail`, and the reverse."""

    labels: int
    agreement: float | None
    interval: Interval | None
    kappa: float | None
    labelled_fail: int
    false_passes: int
    false_pass_rate: float | None
    false_pass_interval: Interval | None
    labelled_pass: int
    false_fails: int
    false_fail_rate: float | None
    false_fail_interval: Interval | None
    # The first cases with each kind of error.
    wrongly_passed: list[str]
    wrongly_failed: list[str]


class Consensus(Record):
    """How often two people who labelled the same reply agree."""

    replies: int
    agreement: float
    kappa: float | None


class Rating(Record):
    mean: float
    replies: int


class Labelled(Record):
    """`drawn` of the labelled replies are in the random sample, and only they correct the rate."""

    replies: int
    drawn: int
    # The sample's strata that have no label yet.
    lacking: list[Stratum]
    # Replies whose labellers are evenly split.
    disputed: int
    labellers: list[str]
    people: Consensus | None
    # The outcomes, from the rules and the judge together.
    grading: Agreement | None
    ratings: dict[str, Rating]
