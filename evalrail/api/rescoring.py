"""Grading stored runs again."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from evalrail.api.running import Location, Overrides
from evalrail.flows.server import start_server

if TYPE_CHECKING:
    from evalrail.schemas.summary import Summary
    from evalrail.stages.progress import Progress
    from evalrail.suite import Grading


def rescore(
    runs: str | Sequence[str],
    suite: "str | Path | Grading",
    *,
    store: Location = None,
    overrides: Overrides = (),
    fresh: bool = False,
    progress: "Progress | None" = None,
) -> "list[Summary]":
    """Grade runs by a suite's scorers, judge, gate and corrected answers.

    Each gets a new current scoring and keeps its old ones. No model under test is called.
    """
    start_server()
    from evalrail.flows.launch import launch_rescoring
    from evalrail.stages.prepare import rescoring_job
    from evalrail.store import Store
    from evalrail.suite import Grading

    grading = suite if isinstance(suite, Grading) else Grading.load(suite, overrides)
    opened = Store(store)
    run_ids = [opened.runs.resolve(n).run_id for n in ([runs] if isinstance(runs, str) else runs)]
    return launch_rescoring(rescoring_job(grading, opened, fresh, progress), run_ids)
