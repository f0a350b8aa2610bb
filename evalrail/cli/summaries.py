"""A run's result in the terminal."""

from collections.abc import Callable, Iterator
from typing import Any

from evalrail.api.reading import Run
from evalrail.cli.console import plain, say, show_table, table
from evalrail.cli.figures import UNKNOWN, count, dollars, pass_rate, percent, seconds, span
from evalrail.cli.judged import Row, judged_notes, judged_rows
from evalrail.schemas.summary import ModelSummary, Outcomes, Summary

GATE_STYLES = {"pass": "green", "fail": "red", "inconclusive": "yellow"}


def show_run(run: Run, summary: Summary, failures: int = 3) -> None:
    """Print the figures, the first failures of each model, and then the verdict."""
    marks = [*summary.tags, *(["partial"] if summary.partial else [])]
    title = f"{summary.suite}: run {summary.run_id}, {run.manifest.cases.count:,} cases"
    say(f"{title} ({', '.join(marks)})" if marks else title, "bold")
    if summary.scoring_id is None:
        stored = run.replies(["error"])["error"].null_count()
        planned = sum(model.total for model in summary.models)
        say(f"It has {stored:,} of {planned:,} replies, and has not been graded.", "yellow")
        return
    say()
    _show_figures(summary.models)
    for failure in run.failures(failures).iter_rows(named=True):
        say()
        show_result(failure, longest=160)
    _show_closing(summary)


def show_verdict(summary: Summary) -> None:
    """Print what a summary says by itself, for a run in a store that is not at hand."""
    say(f"{summary.suite}: run {summary.run_id}\n", "bold")
    _show_figures(summary.models)
    _show_closing(summary)


def _show_closing(summary: Summary) -> None:
    if lines := list(_closing_lines(summary)):
        say()
    for line, style in lines:
        say(line, style)


def show_result(result: dict[str, Any], longest: int | None = None) -> None:
    """Print one row of a run's results, whole or with each text cut to a line."""
    repeat = f", repeat {result['repeat']}" if result["repeat"] else ""
    outcome = result["outcome"] or "not graded"
    title = f"{result['case_id']} ({result['model']}{repeat}): {outcome}"
    say(plain(title, 200), "green" if outcome == "pass" else "red")
    marks = [
        f"{mark['name']} {mark['score']:.3g}" + (f" ({mark['detail']})" if mark["detail"] else "")
        for mark in result["scorers"] or ()
        if mark["score"] is not None and not (longest and mark["passed"])
    ]
    lines = {
        "input": result["input"],
        "expected": " | ".join(result["expected"] or ()),
        "reference": None if longest else result["reference"],
        "metadata": None if longest else result["metadata"],
        "reasoning": None if longest else result["reasoning"],
        "reply": result["text"] or result["refusal"],
        "tool calls": result["tool_calls"],
        "scores": ", ".join(marks),
        "rubric": ", ".join(f"{s['name']} {s['score']:g}" for s in result["judge_scores"] or ()),
        "judge": result["judge_reason"],
        "error": result["error"],
    }
    grid = table("", "", left=2)
    grid.columns[0].style, grid.columns[0].no_wrap = "dim", True
    for name, text in lines.items():
        if text:
            grid.add_row(f"  {name}", plain(text, longest))
    show_table(grid)


def _show_figures(models: list[ModelSummary]) -> None:
    grid = table("", *(model.name for model in models))
    for name, cell in _rows(models):
        if any(cells := [cell(model) for model in models]):
            style = "bold" if name == "pass rate" else None
            grid.add_row(plain(name), *(str(text or UNKNOWN) for text in cells), style=style)
    show_table(grid)


def _rows(models: list[ModelSummary]) -> Iterator[Row]:
    """A row for which no model has a value is left out."""
    judged = any(model.judge for model in models)
    yield "pass rate", pass_rate
    yield "95% interval", lambda m: m.interval and span(*m.interval)
    yield "passed", lambda m: f"{m.passed:,} of {m.graded:,}" if m.graded else None
    yield "  by rules", lambda m: count(m.passed_by_rules) if judged else None
    yield "  by judge", lambda m: count(m.passed_by_judge) if judged else None
    for outcome in list(Outcomes.model_fields)[1:]:
        if any(getattr(model.outcomes, outcome) for model in models):
            yield outcome, lambda m, o=outcome: count(getattr(m.outcomes, o))  # type: ignore[misc]
    yield from judged_rows(models)
    for scorer in dict.fromkeys(name for model in models for name in model.scorers):
        yield f"mean {scorer}", lambda m, s=scorer: _mean(m.scorers.get(s))  # type: ignore[misc]
        yield f"corpus {scorer}", lambda m, s=scorer: _mean(m.corpus.get(s))  # type: ignore[misc]
    yield "weighted score", lambda m: _mean(m.score)
    if (first := models[0].consistency) and first.pass_at_k:
        k = first.repeats
        yield f"pass@{k}", lambda m: m.consistency and percent(m.consistency.pass_at_k[k])
        yield f"pass^{k}", lambda m: m.consistency and percent(m.consistency.pass_hat_k[k])
    yield "replies differ", lambda m: m.consistency and percent(m.consistency.varying)
    yield "latency p50, p95", lambda m: _pair(seconds, m.latency.p50, m.latency.p95)
    yield "tokens in, out", lambda m: _pair(count, m.tokens.input, m.tokens.output)
    yield "  by o200k_base", lambda m: _pair(count, m.tokens.common_input, m.tokens.common_output)
    yield "reused", lambda m: count(m.reused) if m.reused else None
    yield "cost", lambda m: dollars(m.cost_usd)
    yield "judge's cost", lambda m: m.judge and dollars(m.judge.cost_usd)


def _mean(value: float | None) -> str | None:
    return None if value is None else f"{value:.3f}"


def _pair(show: Callable[[Any], str], first: float | None, second: float | None) -> str | None:
    return None if first is None and second is None else f"{show(first)}, {show(second)}"


def _closing_lines(summary: Summary) -> Iterator[tuple[str, str]]:
    judged = [note for model in summary.models for note in judged_notes(model)]
    for line in (*summary.notes, *judged, *summary.stopped):
        yield line, "yellow"
    if summary.gate:
        yield f"Gate: {summary.gate}. {summary.gate_reason}", f"bold {GATE_STYLES[summary.gate]}"
