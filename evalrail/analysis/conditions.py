"""Applying a gate. To add a condition, give Gate its key and list its function in CONDITIONS."""

from collections.abc import Callable, Iterator, Sequence

import polars as pl

from evalrail.analysis.correction import corrected_finding
from evalrail.analysis.drops import drops
from evalrail.analysis.evidence import Evidence, Scope
from evalrail.analysis.gate import Gate
from evalrail.analysis.rates import OPEN, rate_of
from evalrail.analysis.robustness import robustness_rulings
from evalrail.files.problems import counted
from evalrail.schemas.change import Finding
from evalrail.schemas.record import Verdict

Found = Iterator[tuple[Verdict, str]]

_WORST_FIRST: list[Verdict] = ["fail", "inconclusive", "pass"]


def findings(gate: Gate, models: Sequence[Evidence]) -> list[list[Finding]]:
    """Return what every condition finds of each model."""
    floor = gate.min_pass_rate if gate.rate == "corrected" else None
    return [
        ([] if floor is None else [corrected_finding(model.model, floor)])
        + [
            Finding(verdict=verdict, reason=reason)
            for found in (against_baseline, *(condition(gate, model) for condition in CONDITIONS))
            for verdict, reason in found
        ]
        for model, against_baseline in zip(models, drops(gate, models), strict=True)
    ]


def worst(found: Sequence[Finding]) -> Finding | None:
    """Return the finding that decides the gate, or None if it has no condition."""
    return min(found, key=lambda finding: _WORST_FIRST.index(finding.verdict), default=None)


def _pass_rates(gate: Gate, model: Evidence) -> Found:
    parts = (*model.slices, *model.variants)
    for scope in parts if gate.rate == "corrected" else (model.whole, *parts):
        if (floor := scope.limits.min_pass_rate) is not None:
            yield _pass_rate(scope, floor, " by the rules alone" if gate.rate == "rules" else "")


def _pass_rate(scope: Scope, floor: float, basis: str) -> tuple[Verdict, str]:
    rate = rate_of(scope.scores)
    low, high = rate.pass_rate, rate.pass_rate_upper
    if low is None or high is None:
        mend = "add a scorer or a judge" if scope.scores.height else "no case fits that slice"
        return "inconclusive", f"{scope.subject} has no pass rate: {mend}."
    found = f"{scope.subject} passed {rate.passed:,} of {rate.graded:,} ({low:.1%}){basis}"
    if low >= floor:
        return "pass", f"{found}, which meets the minimum of {floor:.1%}."
    if high < floor:
        cut = int((scope.scores["outcome"] == "truncated").sum())
        why = f"; the token limit cut off {cut:,} of its replies" if cut else ""
        return "fail", f"{found}, below the minimum of {floor:.1%}{why}."
    unresolved = counted(rate.unresolved, "unresolved reply", "unresolved replies")
    return "inconclusive", f"{found}, and its {unresolved} could yet lift it to {floor:.1%}."


def _scorers(gate: Gate, model: Evidence) -> Found:
    for name, floor in gate.scorers.items():
        if (mean := model.model.scorers.get(name)) is None:
            yield "inconclusive", f'{model.model.name} has no score from the scorer "{name}".'
            continue
        marks = model.whole.scores.select("scorers", open=OPEN).explode("scorers").unnest("scorers")
        unknown = pl.col("open") & pl.col("score").is_null()
        room = marks.filter(pl.col("name") == name).select(unknown.mean()).item()
        found = f"{model.model.name} scored {mean:.3f} on {name}"
        # A mean of fractions carries rounding, which must not fail one that is at the floor.
        if round(mean, 9) >= floor:
            yield "pass", f"{found}, which meets the minimum of {floor:g}."
        elif round(mean + room, 9) < floor:
            yield "fail", f"{found}, below the minimum of {floor:g}."
        else:
            yield "inconclusive", f"{found}, and unresolved replies could yet lift it to {floor:g}."


def _latency(gate: Gate, model: Evidence) -> Found:
    if (most := gate.max_latency_p95) is None:
        return
    name, scores = model.model.name, model.whole.scores
    if (p95 := model.model.latency.p95) is None:
        yield "inconclusive", f"{name} has no latency on record, so max_latency_p95 cannot be held."
        return
    # A reply that never came could have taken any time.
    quickest, slowest = (
        scores.select(
            pl.when(outcome="error").then(seconds).otherwise("latency").quantile(0.95, "linear")
        ).item()
        for seconds in (0.0, 1e12)
    )
    yield _ceiling(
        f"{name} has a p95 latency of {p95:.3g} s", quickest, slowest, most, f"{most:g} s"
    )


def _cost(gate: Gate, model: Evidence) -> Found:
    """Reused replies count at what they cost when they were asked."""
    if (most := gate.max_cost_usd) is None:
        return
    name, scores = model.model.name, model.whole.scores
    cost = round(float(scores["cost_usd"].sum()), 10)
    if cost <= most and scores.filter(pl.col("outcome") != "error")["cost_usd"].has_nulls():
        yield "inconclusive", f"{name} has an unknown cost: give it a `price`."
        return
    upper = float("inf") if model.model.outcomes.error else cost
    yield _ceiling(f"{name} cost ${cost:,.4g}", cost, upper, most, f"${most:,g}")


def _ceiling(found: str, low: float, high: float, most: float, shown: str) -> tuple[Verdict, str]:
    if high <= most:
        return "pass", f"{found}, within the limit of {shown}."
    if low > most:
        return "fail", f"{found}, above the limit of {shown}."
    return "inconclusive", f"{found}, and its missing replies decide whether it is within {shown}."


CONDITIONS: list[Callable[[Gate, Evidence], Found]] = [
    _pass_rates,
    _scorers,
    _latency,
    _cost,
    robustness_rulings,
]
