"""What a gate's conditions go by."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import polars as pl

from evalrail.analysis.gate import Gate, Limits
from evalrail.analysis.pairs import change_of, pair, regressions
from evalrail.analysis.rates import OPEN, PASSED, on_basis
from evalrail.analysis.sides import Side
from evalrail.schemas.case import matching
from evalrail.schemas.change import Against, Regression
from evalrail.schemas.summary import ModelSummary

WORST = 5
EXCERPT = 300


@dataclass(frozen=True)
class Scope:
    """All of a model's cases, or a slice that the gate names."""

    subject: str
    limits: Limits
    scores: pl.DataFrame
    pairs: pl.DataFrame | None = None


@dataclass(frozen=True)
class Baseline:
    side: Side
    regraded: bool


class Baselines(NamedTuple):
    """The gate's baseline or a sentence on why there is none, and beside `previous` the pin."""

    baseline: Baseline | str | None = None
    since_pin: Baseline | None = None


@dataclass(frozen=True)
class Evidence:
    """One model's summary and scores. `absent` says why it has no baseline, if it should."""

    model: ModelSummary
    whole: Scope
    slices: list[Scope]
    is_baseline: bool = False
    absent: str | None = None
    # The kinds of variant that the gate limits. Their pairs are with the original cases.
    variants: Sequence[Scope] = ()


def gather(
    gate: Gate, model: ModelSummary, side: Side, scores: pl.DataFrame, baselines: Baselines
) -> Evidence:
    """`scores` are the side's, with their clusters."""
    (baseline, pinned), pairs, found = baselines, None, {}
    if isinstance(baseline, Baseline):
        pairs = pair(baseline.side, side, gate.basis).pairs
        found["baseline"] = against(baseline, side, pairs)
    if pinned:
        found["since_pin"] = against(pinned, side, pair(pinned.side, side, gate.basis).pairs)
    scores, slices = on_basis(scores, gate.basis), []
    for part in gate.slices:
        ids = side.cases.filter(matching(part.where))["id"]
        # A partial run leaves cases out on purpose.
        if len(ids) or not side.run.partial:
            inside = pl.col("case_id").is_in(ids.implode())
            some = None if pairs is None else pairs.filter(inside)
            slices.append(Scope(f"{model.name} on {part.label}", part, scores.filter(inside), some))
    return Evidence(
        model.model_copy(update=found),
        Scope(model.name, gate, scores, pairs),
        slices,
        is_baseline=isinstance(baseline, Baseline) and baseline.side.graded == side.graded,
        absent=baseline if isinstance(baseline, str) else None,
    )


def against(baseline: Baseline, candidate: Side, pairs: pl.DataFrame) -> Against:
    worst = regressions(pairs).head(WORST).with_columns(pl.col("input").str.head(EXCERPT))
    rest = candidate.scores.select("case_id", "graded", failed=~PASSED & ~OPEN).filter("graded")
    rest = rest.join(pairs, "case_id", "anti")
    return Against(
        **dict(change_of(pairs)),
        run_id=baseline.side.graded.run_id,
        model=baseline.side.graded.model,
        regraded=baseline.regraded,
        unpaired=rest["case_id"].n_unique(),
        unpaired_failing=rest.filter("failed")["case_id"].n_unique(),
        worst=[Regression(**row) for row in worst.iter_rows(named=True)],
    )
