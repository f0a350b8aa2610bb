"""The judge's and people's figures in the terminal."""

from collections.abc import Callable, Iterator

from evalrail.analysis.wording import chance, counted
from evalrail.cli.console import plain, say, show_table, table
from evalrail.cli.figures import UNKNOWN, count, dollars, percent, span
from evalrail.schemas.judged import Agreement, Consensus, Rating
from evalrail.schemas.labels import Imported, Ranking
from evalrail.schemas.pairwise import Pairwise
from evalrail.schemas.summary import ModelSummary

Row = tuple[str, Callable[[ModelSummary], object]]

# How many of the cases that an audit would overturn are named.
NAMED = 10

_STRATA = {
    "rules": "passed by the rules",
    "judge": "passed by the judge",
    "failed": "that failed",
    "unscored": "with no grading",
}


def judged_rows(models: list[ModelSummary]) -> Iterator[Row]:
    """Yield the rows that follow the pass rate and its outcomes."""
    yield "rule-only rate", lambda m: m.judge and m.scorers and percent(m.rules_pass_rate)
    yield "corrected rate", _of("corrected", lambda c: span(c.pass_rate, c.pass_rate_upper))
    yield "  95% interval", _of("corrected", lambda c: span(*c.interval))
    yield "  from labels", _of("corrected", lambda c: count(c.labels))
    yield "judge agrees", _of("judge_agreement", _agrees)
    yield "  kappa", _of("judge_agreement", _kappa)
    yield "  false passes", _of("judge_agreement", _false_passes)
    yield "  false fails", _of("judge_agreement", _false_fails)
    yield "outcomes agree", _of("labels", lambda given: given.grading and _agrees(given.grading))
    yield "people agree", _of("labels", lambda given: given.people and _people(given.people))
    for name in dict.fromkeys(name for m in models if m.labels for name in m.labels.ratings):
        yield f"mean {name}", _of("labels", lambda given, n=name: _rating(given.ratings.get(n)))
    yield "rubric score", _of("rubric", lambda r: f"{r.score:.2f} (n = {r.replies:,})")
    for name in dict.fromkeys(name for m in models if m.rubric for name in m.rubric.criteria):
        yield f"  {name}", _of("rubric", lambda rubric, n=name: f"{rubric.criteria[n]:.2f}")
    yield "rule passes in doubt", _of("audit", lambda a: _share(a.overturned, a.replies))


def judged_notes(model: ModelSummary) -> Iterator[str]:
    if (audit := model.audit) and audit.cases:
        cases = ", ".join(audit.cases[:NAMED]) + ", ..." * (len(audit.cases) > NAMED)
        yield f"{model.name}: the judge fails these rule passes: {cases}"
    if audit and audit.unanswered:
        left = counted(audit.unanswered, "rule pass", "rule passes")
        yield f"{model.name}: the judge gave no verdict on {left}. `evalrail resume` asks again."
    if not (labels := model.labels):
        return
    if labels.lacking:
        kinds = " or ".join(_STRATA[name] for name in labels.lacking)
        yield f"{model.name} has no corrected rate yet: no reply {kinds} has a label. Label more."
    if undrawn := labels.replies - labels.drawn:
        yield (
            f"{model.name}: {counted(undrawn, 'label')} from outside the random sample can "
            "measure agreement, but cannot correct the rate. `evalrail label sample` draws one."
        )


def show_imported(imported: Imported) -> None:
    blank = f", and passed over {counted(imported.blank, 'empty row')}" if imported.blank else ""
    say(f"Imported {counted(imported.labels, 'label')} by {', '.join(imported.labellers)}{blank}.")
    if imported.changed:
        say(
            f"This changes {counted(imported.changed, 'earlier label')} under the same name. If "
            "those were another person's, import each file again with its own --by NAME.",
            "yellow",
        )
    if ignored := ", ".join(imported.ignored_columns):
        say(f"These columns hold no ratings, so they were passed over: {ignored}", "yellow")
    say()


def show_ranking(ranking: Ranking) -> None:
    say(f"Run {ranking.run_id}, on {counted(ranking.labels, 'label')}, best first", "bold")
    figures = "agrees", "95% interval", "kappa", "false passes", "false fails", "against the first"
    grid = table("grading", "judge", *figures, left=2)
    for entry in ranking.gradings:
        found = entry.grading
        grid.add_row(
            plain(entry.name, 40),
            plain(entry.judge or "none", 40),
            percent(found.agreement),
            span(*found.interval or (None, None)),
            _kappa(found),
            _false_passes(found),
            _false_fails(found),
            "" if entry.p_value is None else chance(entry.p_value),
        )
    show_table(grid)
    if ranking.left_out:
        say(f"Left out: {counted(ranking.left_out, 'label')} that one could not decide.", "yellow")
    for line in ranking.stopped:
        say(line, "yellow")


def show_pairwise(result: Pairwise) -> None:
    say()
    say(f"The judge, on {counted(result.pairs, 'pair')} in both orders", "bold")
    twice = result.pairs - result.identical - result.unresolved
    grid = table("", "")
    for name, value in {
        "candidate wins": count(result.wins),
        "candidate loses": count(result.losses),
        "ties": count(result.ties),
        "  the same reply": result.identical and count(result.identical),
        "unresolved": result.unresolved and count(result.unresolved),
        "win rate, a tie as half": percent(result.win_rate),
        "95% interval": span(*result.interval),
        "order changed the verdict": _share(result.order_changed, twice),
        "judge's cost": dollars(result.cost_usd),
    }.items():
        if value:
            grid.add_row(name, value)
    show_table(grid)
    for loss in result.first_losses:
        say(plain(f"Lost {loss.case_id} (as reply B): {loss.reason or 'no reason given'}", 200))
    for line in result.stopped:
        say(line, "yellow")


def _of(part: str, show: Callable[..., object]) -> Callable[[ModelSummary], object]:
    """Show a part of a summary, for the models that have it."""
    return lambda model: (found := getattr(model, part)) and show(found)


def _share(some: int, of: int) -> str:
    return f"{some:,} of {of:,} ({percent(some / of)})" if of else UNKNOWN


def _agrees(found: Agreement) -> str:
    return _share(found.labels - found.false_passes - found.false_fails, found.labels)


def _false_passes(found: Agreement) -> str:
    return _share(found.false_passes, found.labelled_fail)


def _false_fails(found: Agreement) -> str:
    return _share(found.false_fails, found.labelled_pass)


def _kappa(found: Agreement | Consensus) -> str:
    return UNKNOWN if found.kappa is None else f"{found.kappa:.2f}"


def _people(found: Consensus) -> str:
    return f"{percent(found.agreement)} of {found.replies:,}, kappa {_kappa(found)}"


def _rating(rating: Rating | None) -> str | None:
    return f"{rating.mean:.2f} (n = {rating.replies:,})" if rating else None
