"""People's labels, the draws that chose which replies they saw, and what labelling reports."""

from datetime import datetime

import pyarrow as pa

from evalrail.schemas.judged import Agreement, Stratum
from evalrail.schemas.record import Record
from evalrail.schemas.summary import Summary
from evalrail.schemas.tables import TEXT, TIME, Table

LABELS = Table(
    model=TEXT,
    case_id=TEXT,
    repeat=pa.int32(),
    labeller=TEXT,
    passed=pa.bool_(),
    ratings=pa.large_list(pa.struct({"name": TEXT, "value": pa.float64()})),
    note=TEXT,
    at=TIME,
)


class Draw(Record):
    """One model's replies, drawn at random from each stratum of a scoring."""

    model: str
    scoring_id: str
    seed: int
    drawn_at: datetime
    # How many cases the strata cover, and how many replies each holds.
    cases: int
    sizes: dict[Stratum, int]
    # Each drawn reply's case id and repeat.
    replies: dict[Stratum, list[tuple[str, int]]]


class Sample(Record):
    """What `label sample` wrote."""

    run_id: str
    file: str
    rows: int
    models: dict[str, int]
    # The rows that have a verdict of the judge's, and so can measure it.
    judged: int


class Imported(Record):
    """What `label import` took in, and the run's summary with it."""

    labels: int
    labellers: list[str]
    blank: int
    # Labels that took the place of a different one by the same labeller.
    changed: int
    ratings: list[str]
    ignored_columns: list[str]
    summary: Summary


class Ranked(Record):
    """How well one way of grading agrees with the labels."""

    name: str
    # Whether it is the grading of the run's current scoring.
    current: bool
    scorers: list[str]
    judge: str | None
    grading: Agreement
    judge_agreement: Agreement | None
    # Exact two-sided McNemar against the first. Null for the first itself.
    p_value: float | None


class Ranking(Record):
    """Gradings on the same labelled replies, best first."""

    run_id: str
    labels: int
    # Labelled replies that some grading could not decide. They are left out for all.
    left_out: int
    gradings: list[Ranked]
    stopped: list[str]
