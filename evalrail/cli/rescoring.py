"""The command that grades stored runs again."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from evalrail.api import rescoring as api
from evalrail.cli import options
from evalrail.cli.console import print_json


def rescore(
    runs: Annotated[list[str], Argument(metavar="RUN...", help="The runs to grade again.")],
    suite: Annotated[
        Path, Option("--with", metavar="SUITE", help="The suite whose grading is applied.")
    ],
    overrides: options.Overrides = None,
    fresh: options.Fresh = False,
    store: options.Store = None,
    as_json: options.Json = False,
) -> None:
    """Grade stored runs again, with no new inference."""
    from evalrail.cli.progress import watching

    with watching() as progress:
        summaries = api.rescore(
            runs, suite, store=store, overrides=overrides or (), fresh=fresh, progress=progress
        )
    if as_json:
        print_json(summaries)
    else:
        from evalrail.api.reading import load_run
        from evalrail.cli.summaries import show_run

        for summary in summaries:
            show_run(load_run(summary.run_id, store=store), summary)
    codes = {summary.exit_code for summary in summaries}
    raise Exit(min(codes - {0}, default=0))
