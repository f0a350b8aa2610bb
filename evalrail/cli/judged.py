"""The judge's and people's figures in the terminal."""

from evalrail.analysis.wording import chance
from evalrail.cli.console import plain, say, show_table, table
from evalrail.files.problems import counted
from evalrail.report.figures import count, dollars, percent, span
from evalrail.report.judged import false_fails, false_passes, kappa, share
from evalrail.schemas.labels import Imported, Ranking
from evalrail.schemas.pairwise import Pairwise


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
            kappa(found),
            false_passes(found),
            false_fails(found),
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
        "order changed the verdict": share(result.order_changed, twice),
        "judge's cost": dollars(result.cost_usd),
    }.items():
        if value:
            grid.add_row(name, value)
    show_table(grid)
    for loss in result.first_losses:
        say(plain(f"Lost {loss.case_id} (as reply B): {loss.reason or 'no reason given'}", 200))
    for line in result.stopped:
        say(line, "yellow")
